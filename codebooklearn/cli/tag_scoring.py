"""Scoring a model of tags by F1 and average precision and, where there are masks, by IoU."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.metrics import average_precision_score

from codebooklearn.cli.scoring import test_split
from codebooklearn.cli.terminal import note, note_skipped, print_table
from codebooklearn.core.distributed import map_blocks
from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.data.coco import EncodedMask
from codebooklearn.data.datasets import read_tagged
from codebooklearn.data.folders import PathLike, existing_path
from codebooklearn.data.label_maps import LabelMaps
from codebooklearn.data.labels import as_known
from codebooklearn.localization.overlap import Overlaps
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.report.page import spread_over
from codebooklearn.report.tagging import results_table


@dataclass(frozen=True)
class TaggedTestSet:
    photos: list[Path]
    tags: list[Any]
    label_maps: LabelMaps | None

    @classmethod
    def read(cls, path: PathLike) -> Self:
        source = test_split(path) or existing_path(path)
        label_maps = None if source.is_dir() else LabelMaps.inside(source.parent)
        return cls(*read_tagged(source, letter_case="keep"), label_maps)

    def masks_of(self, row: int) -> dict[str, Any] | None:
        """Return the mask of each tag of a photo, or None unless all of them are known."""
        if isinstance(own := self.tags[row], dict):
            return own if all(isinstance(mask, EncodedMask) for mask in own.values()) else None
        return self.label_maps.masks_of(self.photos[row]) if self.label_maps else None


def score_tags(model: TagLocalizer, tested: TaggedTestSet) -> dict[str, Any]:
    """Tag and segment the photos, print the scores, and return them as metrics."""
    problems: dict[int, str] = {}
    chances = model._probabilities(tested.photos, problems)
    note_skipped(problems)
    rows = [row for row in range(len(chances)) if row not in problems]
    truth = [set(as_known(tested.tags[row], model.tags_)) for row in rows]
    if not any(truth):
        raise InputError("no readable test photo has a tag, so there is nothing to score")
    overlaps = _overlaps(model, tested, rows)
    columns = dict(zip(model.tags_, chances[rows].T, strict=True))

    def result_of(tag: str) -> dict[str, Any]:
        has_tag, own = (
            np.array([tag in each for each in truth]),
            columns.get(tag, np.zeros(len(rows))),
        )
        is_found = own >= model.threshold
        n_true, n_found, n_right = (
            int(each.sum()) for each in (has_tag, is_found, has_tag & is_found)
        )
        return {
            "tag": tag,
            "photos": n_true,
            "precision": n_right / max(n_found, 1),
            "recall": n_right / n_true,
            "f1": 2 * n_right / (n_true + n_found),
            "average_precision": float(average_precision_score(has_tag, own)),
            "iou": overlaps.iou(tag) if overlaps.true[tag] else None,
        }

    scored = [result_of(tag) for tag in sorted(set().union(*truth))]
    results: dict[str, Any] = {
        "tags_scored": scored,
        "mean_f1": float(np.mean([row["f1"] for row in scored])),
        "mean_average_precision": float(np.mean([row["average_precision"] for row in scored])),
        "examples": [str(tested.photos[rows[place]]) for place in spread_over(len(rows), 6)],
        "skipped": list(problems.values()),
    }
    summary = f"mean F1 {results['mean_f1']:.1%}, "
    summary += f"mean average precision {results['mean_average_precision']:.1%}"
    if overlaps.true:
        results["mean_iou"] = overlaps.mean_iou(overlaps.true)
        results["mean_iou_without_void"] = overlaps.mean_iou(overlaps.true, ignore_void=True)
        summary += (
            f", mean IoU {results['mean_iou']:.1%} ({results['mean_iou_without_void']:.1%} without "
            "the unlabelled pixels)"
        )
    print_table(*results_table(scored))
    print(f"test on {len(rows):,} photos: {summary}")
    if unknown := [row["tag"] for row in scored if row["tag"] not in columns]:
        note(f"warning: training lacks these tags, so they count as missed: {unknown}")
    return results


def _overlaps(model: TagLocalizer, tested: TaggedTestSet, rows: list[int]) -> Overlaps:
    overlaps = Overlaps()
    if not any(tested.masks_of(row) for row in rows):
        return overlaps

    def of_block(block: slice) -> Iterator[Overlaps]:
        for row in rows[block]:
            own = Overlaps()
            if (masks := tested.masks_of(row)) is not None:
                labels = model.segment(photo := tested.photos[row])
                if any(mask.shape != labels.shape for mask in masks.values()):
                    raise InputError(
                        f"the masks of {photo} must have its upright shape, {labels.shape}"
                    )
                own.add(
                    labels,
                    model.tags_,
                    dict(zip(as_known(masks, model.tags_), masks.values(), strict=True)),
                )
            yield own

    with stage("segmenting", len(rows)) as advance:
        for own in map_blocks(of_block, len(rows)):
            overlaps.update(own)
            advance(1)
    return overlaps
