"""`predict`: a row of CSV for each photo."""

import sys
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from codebooklearn.cli.loading import open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import note_skipped, watching
from codebooklearn.core.checks import check_integer, check_number
from codebooklearn.core.errors import InputError
from codebooklearn.data.datasets import read_photos
from codebooklearn.data.tables import write_table
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.models.localizer import TagLocalizer


def predict(
    *,
    model: Text,
    data: Text,
    top: int | None = None,
    known_share: float | None = None,
    threshold: float | None = None,
    device: str = "auto",
) -> None:
    if top is not None:
        check_integer("top", top)
    photos, loaded = read_photos(data), open_model(model, (ImageClassifier, TagLocalizer), device)
    if isinstance(loaded, ImageClassifier) and threshold is None:
        _print_labels(loaded, photos, top or 1, known_share)
    elif isinstance(loaded, TagLocalizer) and known_share is None:
        _print_tags(loaded, photos, top or 0, loaded.threshold if threshold is None else threshold)
    else:
        raise InputError("known_share= is for a classifier, and threshold= for a model of tags")


def _print_tags(localizer: TagLocalizer, photos: list[Path], top: int, threshold: float) -> None:
    check_number("threshold", threshold, 0.01, 1)
    problems: dict[int, str] = {}
    with watching(quiet=True):
        all_chances = localizer._probabilities(photos, problems)
    note_skipped(problems)
    ranks = range(1, min(top, len(localizer.tags_)) + 1)
    header = ["path", "tags", "probabilities", "problem"]
    header += [f"{name}_{rank}" for rank in ranks for name in ("tag", "probability")]

    def row_of(number: int, photo: Path) -> list[Any]:
        if number in problems:
            return [photo, None, None, problems[number], *[None] * 2 * len(ranks)]
        chances = all_chances[number]
        ranked = [
            (localizer.tags_[tag], f"{chances[tag]:.4f}")
            for tag in np.argsort(-chances, kind="stable")
        ]
        found = ranked[: (chances >= threshold).sum()]
        joined = [";".join(pair[part] for pair in found) for part in (0, 1)]
        return [photo, *joined, None, *chain.from_iterable(ranked[: len(ranks)])]

    write_table(sys.stdout, header, map(row_of, range(len(photos)), photos))


def _print_labels(
    classifier: ImageClassifier, photos: list[Path], top: int, known_share: float | None
) -> None:
    if known_share is not None:
        classifier.known_share = known_share
    with watching(quiet=True):
        answers = classifier.classify(photos)
    note_skipped(answers.problems)

    header = ["path", "label", "score", "problem", "probability", "is_known"]
    ranks = range(2, min(top, len(classifier.classes_)) + 1)
    header += [f"{name}_{rank}" for rank in ranks for name in ("label", "probability")]

    def row_of(number: int, photo: Path) -> list[Any]:
        if number in answers.problems:
            return [photo, None, None, answers.problems[number], *[None] * (len(header) - 4)]
        scores, label = answers.scores[number], answers.labels[number]
        order = np.lexsort((-scores, classifier.classes_ != label))[: 1 + len(ranks)]
        chances = [
            None if np.isnan(each) else round(each, 4)
            for each in answers.probabilities[number, order]
        ]
        others = [
            cell for pair in zip(classifier.classes_[order], chances, strict=True) for cell in pair
        ][2:]
        is_known = "yes" if answers.is_known[number] else "no"
        return [photo, label, round(scores.max(), 4), None, chances[0], is_known, *others]

    write_table(sys.stdout, header, map(row_of, range(len(photos)), photos))
