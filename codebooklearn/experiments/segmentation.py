"""Label maps of new photos whose tags are not given, scored against MSRC's masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from codebooklearn.bags import Bags
from codebooklearn.core.progress import stage
from codebooklearn.data.images import read_image
from codebooklearn.experiments.collages import Masked, Masks, aerial_views, small_objects
from codebooklearn.experiments.findings import Findings, Setup, features_named
from codebooklearn.experiments.msrc import read_msrc
from codebooklearn.localization.overlap import Overlaps
from codebooklearn.models.localizer import TagLocalizer

_UNSCORED = ("horse", "mountain")  # as usual for MSRC, which has too few of them
_WITH_VOID, _WITHOUT_VOID = "mean IoU, void as background", "mean IoU, void left out"
_REGION_EVERY = 4
_COMPOSERS, _N_COMPOSED = {"small objects": small_objects, "aerial views": aerial_views}, 100


def segmentation(
    setup: Setup, *, repeats: int = 1, features: str = "dense", composed: bool = True
) -> Findings:
    photos, _, masks = read_msrc(setup.data)
    extractor = features_named(features, TagLocalizer)
    findings = Findings(
        "Segmenting new photos, in per cent",
        "Neither paper scores masks. Training sees the tags of the even photos, counting from 0, "
        "and the odd ones are segmented. The composed sets take their parts from the same halves.",
    )
    bags = setup.describe(extractor, photos)
    sets = {"MSRC": [(bags[first::2], masks[first::2]) for first in (0, 1)]}
    sources = [Masked(read_image(photo), own) for photo, own in zip(photos, masks, strict=True)]
    for name, compose in _COMPOSERS.items() if composed else ():
        halves = [compose(sources[first::2], _N_COMPOSED, first) for first in (0, 1)]
        sets[name] = [
            (
                setup.describe(extractor, [each.pixels for each in half]),
                [each.masks for each in half],
            )
            for half in halves
        ]
    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            for name, (training, testing) in sets.items():
                model = setup.make(TagLocalizer(), seed).fit(training[0], [*map(list, training[1])])
                _score_maps(findings, f"{name}, %", model, *testing)
                _score_lone_tags(
                    findings, f"{name}, %", model, *testing, np.random.default_rng(seed)
                )
                if name == "MSRC":
                    _score_maps(
                        findings, "MSRC, true tags given, %", model, *testing, are_tags_given=True
                    )
                    _score_with_regions(findings, model, training, testing)
            advance(1)
    return findings


def _score_maps(
    findings: Findings,
    setting: str,
    model: TagLocalizer,
    bags: Bags,
    masks: Sequence[Masks],
    are_tags_given: bool = False,
) -> None:
    overlaps = Overlaps()
    for bag, own in zip(bags, masks, strict=True):
        given = [tag for tag in own if tag in model.tags_ and are_tags_given]
        overlaps.add(model.segment(bag, given or None, are_present=bool(given)), model.tags_, own)
    scored = [tag for tag in overlaps.true if tag not in _UNSCORED]
    findings.record(setting, _WITHOUT_VOID, 100 * overlaps.mean_iou(scored, ignore_void=True))
    findings.record(setting, _WITH_VOID, 100 * overlaps.mean_iou(scored))


def _score_lone_tags(
    findings: Findings,
    setting: str,
    model: TagLocalizer,
    bags: Bags,
    masks: Sequence[Masks],
    rng: np.random.Generator,
) -> None:
    """Ask for each tag of a photo alone, and for one that it lacks, drawn at random."""
    present: list[Any] = []
    absent: list[Any] = []
    for bag, own in zip(bags, masks, strict=True):
        lacking = [tag for tag in model.tags_ if tag not in own]
        asked = [tag for tag in own if tag in model.tags_] + rng.permutation(lacking).tolist()[:1]
        for tag in asked:
            (present if tag in own else absent).append((model.mask(bag, tag, [tag]) > 0.5).any())
    findings.record(setting, "present tags with a mask", 100 * np.mean(present))
    findings.record(setting, "absent tags with none", 100 * (1 - np.mean(absent or [0])))


def _score_with_regions(
    findings: Findings, model: TagLocalizer, training: Any, testing: Any
) -> None:
    """Train again, with the boxes or the masks of a quarter of the photos."""

    def box_of(mask: Any) -> tuple[int, ...]:
        ys, xs = mask.nonzero()
        return xs.min(), ys.min(), xs.max() + 1, ys.max() + 1

    bags, masks = training
    for name, region_of in (("boxes", box_of), ("masks", np.asarray)):
        tags = [
            {tag: None if photo % _REGION_EVERY else region_of(mask) for tag, mask in own.items()}
            for photo, own in enumerate(masks)
        ]
        again = clone(model).set_params(codebook=None if bags.are_tokens else model.codebook_)
        _score_maps(findings, f"MSRC, a quarter with {name}, %", again.fit(bags, tags), *testing)
