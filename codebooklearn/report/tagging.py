"""The sections of a report on a model of tags."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.report.drawing import Canvas
from codebooklearn.report.page import Picture, Section, Table, spread_over
from codebooklearn.report.tasks import MOST_ROWS, supervision
from codebooklearn.supervision.wordnet import describe_sense

_SCORES = {"precision": "precision", "recall": "recall", "f1": "F1"}
_SCORES |= {"average_precision": "average precision", "iou": "IoU"}
_MEANS = {"mean_f1": "mean F1", "mean_average_precision": "mean AP", "mean_iou": "mean IoU"}


def results_table(scored: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    keys = [key for key in _SCORES if any(row[key] is not None for row in scored)]
    rows = [
        [
            row["tag"],
            row["photos"],
            *("" if row[key] is None else f"{row[key]:.1%}" for key in keys),
        ]
        for row in scored
    ]
    return ["tag", "test photos", *(_SCORES[key] for key in keys)], rows


def of_evaluation(model: TagLocalizer, results: Mapping[str, Any]) -> list[Section]:
    headlines = [(name, f"{results[key]:.1%}") for key, name in _MEANS.items() if key in results]
    commonest = sorted(results["tags_scored"], key=lambda row: -row["photos"])[:MOST_ROWS]
    shown = [Path(photo) for photo in results["examples"]]
    return [
        Section(
            "Test photos",
            "The commonest tags, and some photos with the masks of the tags that were predicted.",
            headlines,
            [Table(*results_table(commonest))],
            strips=[
                _masks(model, photo, own, False)
                for photo, own in zip(shown, model.predict(shown), strict=True)
            ],
        )
    ]


def of_training(
    model: TagLocalizer, photos: Sequence[Path], tags: Sequence[Sequence[str]]
) -> list[Section]:
    readable = [
        photo for photo in range(len(photos)) if photo not in model.skipped_ and tags[photo]
    ]
    several = [photo for photo in readable if len(tags[photo]) > 1] or readable
    shown = [several[place] for place in spread_over(len(several), 6)]
    commonest = np.argsort(-model.tag_counts_, kind="stable")[:MOST_ROWS]
    senses = [
        (model.tags_[tag], model.tag_counts_[tag], model.senses_.get(model.tags_[tag]))
        for tag in commonest
    ]
    rows = [
        [tag, count, sense or "none", describe_sense(sense) if sense else ""]
        for tag, count, sense in senses
    ]
    headlines = [("tags", f"{len(model.tags_):,}"), ("words", f"{model.codebook_.n_words_:,}")]
    return [
        Section(
            "Where the tags are",
            "Some training photos, with the masks that were learnt for their own tags.",
            headlines,
            strips=[_masks(model, photos[photo], list(tags[photo]), True) for photo in shown],
        ),
        Section(
            "Tags",
            "The commonest, and their WordNet senses. Tags with one sense share their masks.",
            tables=[Table(["tag", "photos", "sense", "meaning"], rows)],
        ),
        *supervision(model.codebook_),
    ]


def _masks(model: TagLocalizer, photo: Path, tags: list[str], are_present: bool) -> list[Picture]:
    strip = [Picture.of_photo(Canvas(photo).photo, photo.name + ": no tags" * (not tags))]
    if tags:
        located = model.locate(photo, tags, max_side=320, are_present=are_present)
        strip += [
            Picture.of_photo(Canvas(photo).glow(located.mask(tag)).photo, tag) for tag in tags[:5]
        ]
    return strip
