"""Scoring a classifier on test photos, and saying where those photos make the score misleading."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from codebooklearn.cli.terminal import note, note_skipped
from codebooklearn.core.outputs import is_output_folder
from codebooklearn.data.class_folders import split_folders, subfolders
from codebooklearn.data.datasets import read_labelled
from codebooklearn.data.folders import PathLike, existing_path
from codebooklearn.data.labels import as_known
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.report.classification import Judged, judge, recalls

Labelled = tuple[list[Path], list[str]]


def read_test_set(path: PathLike) -> Labelled:
    """List labelled photos. In a folder of splits, those are the photos of the test split."""
    return read_labelled(test_split(path) or path, letter_case="keep")


def read_test_split(data: PathLike) -> Labelled | None:
    return read_test_set(split) if (split := test_split(data)) else None


def note_splits(data: PathLike, is_scored: bool) -> None:
    """Say what is done with each folder, if the data are laid out as train/ and test/."""
    if not (splits := _splits_of(data)):
        return
    root, scored = existing_path(data), test_split(data) if is_scored else None
    note(f"training on {splits['train']}" + (f", and testing on {scored}" if scored else ""))
    used = {folder.relative_to(root).parts[0] for folder in (splits["train"], scored) if folder}
    for folder in subfolders(root):
        if folder.name not in used and not is_output_folder(folder):
            note(f"{folder} is not used")


def score_test_set(
    model: ImageClassifier, photos: list[Path], typed: list[str]
) -> tuple[list[Judged], dict[str, Any]]:
    """Classify the photos, print the accuracy and its caveats, and return those as metrics."""
    labels = as_known(typed, classes := model.classes_.tolist())
    answers = model.classify(photos)
    note_skipped(answers.problems)
    judged = judge(photos, labels, answers.scores, model.classes_, answers.labels)
    copies = {photo for photo, is_copy in zip(photos, answers.is_copy, strict=True) if is_copy}

    problems = []
    if unknown := Counter(label for label in labels if label not in classes):
        problems.append(
            f"{unknown.total():,} test photos are of classes that training lacks, and count as "
            f"wrong: {', '.join(map(repr, sorted(unknown, key=str)))}"
        )
    if copies:
        others = [row for row in judged if row.photo not in copies]
        problems.append(
            f"{len(copies):,} test photos are training photos or copies of them, such as "
            f"{min(copies)}, so the accuracy is too high"
            + (f": without them it is {_balanced_accuracy(others):.1%}" if others else "")
        )
    results = {
        "accuracy": sum(row.label == row.guess for row in judged) / max(len(judged), 1),
        "balanced_accuracy": _balanced_accuracy(judged),
        "known_share": float(
            np.delete(answers.is_known, list(answers.problems)).sum() / max(len(judged), 1)
        ),
        "n_copies": len(copies),
        "problems": problems,
        "skipped": list(answers.problems.values()),
    }
    print(
        f"test accuracy: {results['balanced_accuracy']:.1%} as the mean of classes; "
        f"{results['accuracy']:.1%} of {len(judged):,} photos"
    )
    for problem in problems:
        note(f"warning: {problem}")
    return judged, results


def _balanced_accuracy(judged: list[Judged]) -> float:
    return float(np.mean([*recalls(judged).values()])) if judged else 0.0


def _splits_of(data: PathLike) -> dict[str, Path]:
    return split_folders(root) if (root := existing_path(data)).is_dir() else {}


def test_split(data: PathLike) -> Path | None:
    splits = _splits_of(data)
    return splits.get("test", splits.get("validation"))
