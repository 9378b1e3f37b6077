"""The sections that the reports of several tasks share."""

import json
from collections.abc import Mapping
from typing import Any

from codebooklearn.codebooks.base import Codebook
from codebooklearn.report import plots
from codebooklearn.report.page import Picture, Section, Table

MOST_ROWS = 40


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
