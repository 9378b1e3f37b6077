"""The sections of a run's report, for each task."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codebooklearn.codebooks.base import Codebook
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.models.search import ImageSearch
from codebooklearn.report import drawing, plots
from codebooklearn.report.drawing import Canvas
from codebooklearn.report.page import Picture, Section, Table, spread_over
from codebooklearn.report.words import word_gallery
from codebooklearn.supervision.wordnet import describe_sense
from codebooklearn.weights.learning import CodewordWeights

_MOST_ROWS = 40


class Judged(NamedTuple):
    """A photo that the classifier had not seen, and by how much its guess led the true label."""

    photo: Path
    label: Any
    guess: Any
    lead: float


def judge(
    photos: Sequence[Path], labels: Sequence[Any], scores: NDArray[Any], classes: NDArray[Any]
) -> list[Judged]:
    """Skipped photos, whose scores are NaN, are left out."""
    return [
        Judged(photo, label, classes[row.argmax()].item(), row.max() - row[classes == label].sum())
        for photo, label, row in zip(photos, labels, scores, strict=True)
        if not np.isnan(row).any()
    ]


def recalls(judged: Sequence[Judged]) -> dict[Any, float]:
    """Return the share of each true class that was labelled correctly."""
    counts = Counter(row.label for row in judged)
    right = Counter(row.label for row in judged if row.label == row.guess)
    return {label: right[label] / count for label, count in counts.items()}


def class_table(model: ImageClassifier, judged: Sequence[Judged]) -> tuple[list[str], list[Any]]:
    """Return the header and the rows of a table of the classes, with their counts and recalls."""
    found = recalls(judged)
    return ["class", "training photos", "recall"], [
        [label, size, f"{found[label]:.0%}" if label in found else ""]
        for label, size in zip(model.classes_.tolist(), model.class_sizes_, strict=True)
    ]


def classification(
    model: ImageClassifier,
    photos: Sequence[Path],
    labels: Sequence[Any],
    judged: Sequence[Judged],
    metrics: Mapping[str, Any],
) -> list[Section]:
    codebook, table = model.encoder_.codebook_, model.validation_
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
    text = "Each accuracy is the mean over the classes, so that small classes count equally."
    if rows:
        text += (
            " Each weighting and classifier was tried on training photos that it had not learnt "
            "from. The first is kept unless another is clearly better."
        )
    text = " ".join([text, *(f"Note: {problem}." for problem in metrics.get("test_problems", []))])
    sections = [
        Section("Classifier", text, headlines, tables),
        Section("Classes", tables=[Table(*class_table(model, judged))]),
    ]
    if judged:
        sections.append(_mistakes(judged, "test" if is_tested else "held-out training"))

    learnt = model.weights_  # weights that lost the comparison are not the model's
    if isinstance(learnt, CodewordWeights) and model.features_ is not None and codebook is not None:
        readable = [photo for photo in range(len(photos)) if photo not in model.skipped_]
        gallery = word_gallery(
            model.features_,
            codebook,
            learnt.weights_,
            [photos[i] for i in readable],
            [labels[i] for i in readable],
        )
        *words, weights = gallery or [Section("Weights")]
        sections += [*words, replace(weights, plots=[*weights.plots, _gap_plot(learnt)])]
    return sections + _supervision(codebook)


def search(model: ImageSearch, n_queries: int = 4) -> list[Section]:
    ids = model.index_.ids
    queries = [str(ids[place]) for place in spread_over(len(ids), n_queries)]
    hits = model.search(queries, k=4, exclude=[[query] for query in queries])
    strips = []
    for row, query in enumerate(queries):
        fields = (hits.scores[row], hits.matches[row], hits.is_match[row])
        found = list(zip(map(str, hits.ids[row]), *fields, strict=True))
        strip = [
            Picture.of_photo(
                Canvas(hit).photo,
                f"{Path(hit).name}: {score:.2f}, {len(points)} inliers",
                "good" * is_match,
            )
            for hit, score, points, is_match in found
        ]
        pair = drawing.matches(query, found[0][0], found[0][2]) if found else Canvas(query).photo
        strips.append(
            [Picture.of_photo(pair, f"{Path(query).name} and its best hit", "double"), *strip]
        )
    headlines = [("photos indexed", f"{len(ids):,}"), ("words", f"{model.codebook_.n_words_:,}")]
    text = (
        "Some of the photos as queries, each left out of its own answer. A green frame is a "
        "verified match."
    )
    return [Section("Search", text, headlines, strips=strips), *_supervision(model.codebook_)]


def localisation(
    model: TagLocalizer, photos: Sequence[Path], tags: Sequence[Sequence[str]]
) -> list[Section]:
    readable = [
        photo for photo in range(len(photos)) if photo not in model.skipped_ and tags[photo]
    ]
    several = [photo for photo in readable if len(tags[photo]) > 1] or readable
    pictures = []
    for photo in (several[place] for place in spread_over(len(several), 6)):
        strip = [Picture.of_photo(Canvas(photos[photo]).photo, photos[photo].name)]
        located = model.locate(photos[photo], among=tags[photo], max_side=320)
        strip += [
            Picture.of_photo(Canvas(photos[photo]).glow(located.mask(tag)).photo, tag)
            for tag in tags[photo][:5]
        ]
        pictures.append(strip)
    commonest = np.argsort(-model.tag_counts_, kind="stable")[:_MOST_ROWS]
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
            "Learnt from the photos' tags; each is shown among its photo's own.",
            headlines,
            strips=pictures,
        ),
        Section(
            "Tags",
            "The commonest, and the WordNet senses through which they support each other.",
            tables=[Table(["tag", "photos", "sense", "meaning"], rows)],
        ),
        *_supervision(model.codebook_),
    ]


def closing(metrics: Mapping[str, Any], settings: Mapping[str, Any]) -> list[Section]:
    """Skipped photos, the time of each stage, and the settings."""
    skipped = [[entry["reason"]] for entry in metrics.get("skipped", [])]
    text = f"{len(skipped):,} could not be read; metrics.json lists them all."
    seconds = {name: round(time, 2) for name, time in metrics["seconds"].items()}
    timing = Picture.of_plot(
        plots.bars(seconds, "seconds"), f"Time for each stage, on {metrics['device']}."
    )
    run = Section("Run", plots=[timing], code=json.dumps(settings, indent=2, ensure_ascii=False))
    if not skipped:
        return [run]
    return [Section("Skipped photos", text, tables=[Table(["reason"], skipped[:_MOST_ROWS])]), run]


def _mistakes(judged: Sequence[Judged], kind: str) -> Section:
    wrong = sorted((row for row in judged if row.label != row.guess), key=lambda row: -row.lead)
    matrix = plots.confusion([row.label for row in judged], [row.guess for row in judged])
    worst = [
        Picture.of_photo(Canvas(row.photo).photo, f"{row.label}, taken for {row.guess}", "bad")
        for row in wrong[:12]
    ]
    text = f"{len(wrong):,} of {len(judged):,} {kind} photos were mislabelled."
    if wrong:
        text += " The most confident mistakes are shown."
    plot = Picture.of_plot(matrix, "Per cent of each true class.")
    return Section("Mistakes", text, plots=[plot], strips=[worst])


def _gap_plot(learnt: CodewordWeights) -> Picture:
    caption = f"The weights' objective is certified to be within {learnt.gap_:.1e} of the optimum."
    return Picture.of_plot(plots.duality_gap(learnt.history_[-1]["gaps"]), caption)


def _supervision(codebook: Codebook) -> list[Section]:
    if not (history := getattr(codebook, "history_", None)):
        return []
    caption = "Each round gives tags to patches, learns a metric from them, and quantises again."
    return [Section("Supervision", plots=[Picture.of_plot(plots.em_rounds(history), caption)])]
