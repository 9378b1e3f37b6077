"""The sections of a report on a search, and those that every report has."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codebooklearn.codebooks.base import Codebook
from codebooklearn.models.search import ImageSearch
from codebooklearn.report import drawing, plots
from codebooklearn.report.drawing import Canvas
from codebooklearn.report.page import Picture, Section, Table, spread_over

MOST_ROWS = 40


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
    return [Section("Search", text, headlines, strips=strips), *supervision(model.codebook_)]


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
    return [Section("Skipped photos", text, tables=[Table(["reason"], skipped[:MOST_ROWS])]), run]


def supervision(codebook: Codebook | None) -> list[Section]:
    if not (history := getattr(codebook, "history_", None)):
        return []
    if "loss" in history[0]:
        losses = (range(1, len(history) + 1), [entry["loss"] for entry in history])
        figure = plots.curves({"": losses}, "tenth of the steps", "contrastive loss")
        return [Section("Supervision", plots=[Picture.of_plot(figure, "Training on the tags.")])]
    caption = "Each round gives tags to patches, learns a metric from them, and quantises again."
    return [Section("Supervision", plots=[Picture.of_plot(plots.em_rounds(history), caption)])]
