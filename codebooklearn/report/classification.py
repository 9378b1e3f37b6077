"""The sections of a report on a classifier."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.report import plots
from codebooklearn.report.drawing import Canvas
from codebooklearn.report.page import Picture, Section, Table, spread_over
from codebooklearn.report.tasks import MOST_ROWS, supervision
from codebooklearn.report.words import word_gallery
from codebooklearn.weights.learning import CodewordWeights

_MOST_PHOTOS, _MOST_EXPLAINED = 12, 6
# A label is suspect if another class is this many times as likely: twice the number of classes,
# within these bounds. With more classes, some wrong one comes out ahead more often by chance.
_LEAST_ODDS, _MOST_ODDS = 5, 30
_BALANCED = "Each accuracy is the mean over the classes, so that small classes count equally."


class Judged(NamedTuple):
    """A photo that the classifier had not seen, and by how much its guess led the true label."""

    photo: Path
    label: Any
    guess: Any
    lead: float


def judge(
    photos: Sequence[Path],
    labels: Sequence[Any],
    scores: NDArray[Any],
    classes: NDArray[Any],
    guesses: NDArray[Any] | None = None,
) -> list[Judged]:
    """Guess the best-scoring class, unless `guesses` are given. Skipped photos are left out."""
    columns = {name: column for column, name in enumerate(classes.tolist())}
    guessed = (classes[scores.argmax(1)] if guesses is None else guesses).tolist()
    return [
        Judged(photo, label, guess, row.max() - (row[columns[label]] if label in columns else 0))
        for photo, label, guess, row in zip(photos, labels, guessed, scores, strict=True)
        if not np.isnan(row).any()
    ]


def suspects_among(judged: Sequence[Judged], model: ImageClassifier) -> list[Judged]:
    """Return the held-out photos whose label the model finds very unlikely, most suspect first."""
    assert model.calibration_ is not None
    odds = np.clip(2 * len(model.classes_), _LEAST_ODDS, _MOST_ODDS)
    least_lead = np.log(odds) / model.calibration_.sharpness
    return sorted((row for row in judged if row.lead > least_lead), key=lambda row: -row.lead)


def recalls(judged: Sequence[Judged]) -> dict[Any, float]:
    """Return the share of each true class that was labelled correctly."""
    return {row["class"]: row["recall"] for row in class_results(judged) if row["photos"]}


def class_results(judged: Sequence[Judged]) -> list[dict[str, Any]]:
    """Return each class's number of photos, precision and recall. One that is undefined is None."""
    true, guessed = Counter(row.label for row in judged), Counter(row.guess for row in judged)
    right = Counter(row.label for row in judged if row.label == row.guess)
    return [
        {
            "class": name,
            "photos": true[name],
            "precision": right[name] / guessed[name] if guessed[name] else None,
            "recall": right[name] / true[name] if true[name] else None,
        }
        for name in sorted(true | guessed, key=str)
    ]


def results_table(judged: Sequence[Judged]) -> tuple[list[str], list[Any]]:
    rows = [
        [row["class"], row["photos"], _per_cent(row["precision"]), _per_cent(row["recall"])]
        for row in class_results(judged)
    ]
    return ["class", "photos", "precision", "recall"], rows


def class_table(model: ImageClassifier, judged: Sequence[Judged]) -> tuple[list[str], list[Any]]:
    """Return the header and the rows of a table of the classes, with their counts and recalls."""
    found = recalls(judged)
    return ["class", "training photos", "recall"], [
        [label, size, _per_cent(found.get(label))]
        for label, size in zip(model.classes_.tolist(), model.class_sizes_, strict=True)
    ]


def of_training(
    model: ImageClassifier,
    photos: Sequence[Path],
    labels: Sequence[Any],
    judged: Sequence[Judged],
    suspects: Sequence[Judged],
    metrics: Mapping[str, Any],
) -> list[Section]:
    """`judged` are the test photos if there are any, and otherwise the held-out ones."""
    table = model.validation_
    headlines = [("held-out accuracy", f"{row['accuracy']:.1%}") for row in table if row["chosen"]]
    if is_tested := "test_accuracy" in metrics:
        headlines.insert(0, ("test accuracy", f"{metrics['test_balanced_accuracy']:.1%}"))
    headlines += [
        ("training photos", f"{len(photos) - len(model.skipped_):,}"),
        ("classes", f"{len(model.classes_):,}"),
        ("words", f"{model.encoder_.n_words_:,}"),
    ]
    rows = [[row["weights"], row["classifier"], f"{row['accuracy']:.1%}"] for row in table]
    header = ["weights", "classifier", "held-out accuracy"]
    tables = [Table(header, rows, best) for best, row in enumerate(table) if row["chosen"]]
    comparison = (
        "Each weighting and classifier was tried on training photos that it had not learnt from. "
        "The first is kept unless another is clearly better."
    )
    text = " ".join(
        [_BALANCED, *[comparison] * bool(rows), *_notes(metrics.get("test_problems", []))]
    )
    return [
        Section("Classifier", text, headlines, tables),
        Section("Classes", tables=[Table(*class_table(model, judged))]),
        *_mistakes(judged, "test" if is_tested else "held-out training"),
        *_suspects(suspects, are_shown_above=not is_tested),
        *_evidence(model, judged),
        *_learnt_weights(model, photos, labels),
        *supervision(model.codebook_),
    ]


def of_evaluation(
    model: ImageClassifier, judged: Sequence[Judged], metrics: Mapping[str, Any]
) -> list[Section]:
    headlines = [
        ("accuracy, mean of classes", f"{metrics['balanced_accuracy']:.1%}"),
        ("accuracy, share of photos", f"{metrics['accuracy']:.1%}"),
        ("passed as known", f"{metrics['known_share']:.1%}"),
        ("photos", f"{len(judged):,}"),
    ]
    text = " ".join(_notes(metrics["problems"]))
    return [
        Section("Results", text, headlines, [Table(*results_table(judged))]),
        *_mistakes(judged, "test"),
        *_evidence(model, judged),
    ]


def _notes(problems: Sequence[str]) -> list[str]:
    return [f"Note: {problem}." for problem in problems]


def _per_cent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _mistakes(judged: Sequence[Judged], kind: str) -> list[Section]:
    if not judged:
        return []
    wrong = sorted((row for row in judged if row.label != row.guess), key=lambda row: -row.lead)
    matrix = plots.confusion([row.label for row in judged], [row.guess for row in judged])
    worst = [
        Picture.of_photo(Canvas(row.photo).photo, f"{row.label}, taken for {row.guess}", "bad")
        for row in wrong[:_MOST_PHOTOS]
    ]
    text = f"{len(wrong):,} of {len(judged):,} {kind} photos were classified wrongly."
    if wrong:
        text += " The most confident mistakes are shown."
    plot = Picture.of_plot(matrix, "Per cent of each true class.")
    return [Section("Mistakes", text, plots=[plot], strips=[worst])]


def _suspects(suspects: Sequence[Judged], are_shown_above: bool) -> list[Section]:
    if not suspects:
        return []
    text = (
        f"When they were held out, {len(suspects):,} training photos were far more likely to be of "
        "another class than of their own. Check their labels."
    )
    rows = [[row.photo, row.label, row.guess] for row in suspects[:MOST_ROWS]]
    pictures = [
        Picture.of_photo(Canvas(row.photo).photo, f"{row.photo.name}: {row.label} or {row.guess}?")
        for row in suspects[: 0 if are_shown_above else _MOST_PHOTOS]
    ]
    table = Table(["photo", "label", "looks like"], rows)
    return [Section("Photos that look mislabelled", text, tables=[table], strips=[pictures])]


def _evidence(model: ImageClassifier, judged: Sequence[Judged]) -> list[Section]:
    right = sorted(
        (row for row in judged if row.label == row.guess), key=lambda row: str(row.label)
    )
    shown = [right[place] for place in spread_over(len(right), _MOST_EXPLAINED)]
    bags = model._extractor.transform([row.photo for row in shown])
    pictures = [
        Picture.of_photo(
            Canvas(row.photo).glow(model.explain(bag, row.label, max_side=320)).photo,
            str(row.label),
        )
        for row, bag in zip(shown, bags, strict=True)
        if bag.frames.shape[1]
    ]
    text = (
        "The bright regions are those without which the photo's class would lose most of its lead."
    )
    return [Section("What spoke for the class", text, strips=[pictures])] if pictures else []


def _learnt_weights(
    model: ImageClassifier, photos: Sequence[Path], labels: Sequence[Any]
) -> list[Section]:
    learnt = model.weights_  # weights that lost the comparison are not the model's
    if not isinstance(learnt, CodewordWeights) or model.codebook_ is None:
        return []
    readable = [photo for photo in range(len(photos)) if photo not in model.skipped_]
    gallery = word_gallery(
        model._extractor,
        model.codebook_,
        learnt.weights_,
        [photos[photo] for photo in readable],
        [labels[photo] for photo in readable],
    )
    *words, weights = gallery or [Section("Weights")]
    caption = f"The weights' objective is certified to be within {learnt.gap_:.1e} of the optimum."
    gaps = Picture.of_plot(plots.duality_gap(learnt.history_[-1]["gaps"]), caption)
    return [*words, replace(weights, plots=[*weights.plots, gaps])]
