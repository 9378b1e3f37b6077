"""`predict`: a row of CSV for each photo."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from codebooklearn.cli.loading import open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import note_skipped, watching
from codebooklearn.core.checks import check_integer
from codebooklearn.data.datasets import read_photos
from codebooklearn.data.tables import write_table
from codebooklearn.models.classifier import ImageClassifier


def predict(
    *, model: Text, data: Text, top: int = 1, known_share: float | None = None, device: str = "auto"
) -> None:
    check_integer("top", top)
    photos, classifier = read_photos(data), open_model(model, ImageClassifier, device)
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
