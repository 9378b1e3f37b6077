"""`info`: what a saved model is, what it knows, and how it was set up."""

import json
from collections.abc import Iterator
from typing import Any

from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import print_table
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.checks import check_choice
from codebooklearn.core.estimator import Estimator, is_fitted
from codebooklearn.matching.index import InvertedIndex
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.models.search import ImageSearch
from codebooklearn.storage.folders import outline

_STAGES = ("features", "codebook", "encoder", "weights", "classifier")
_MOST_LISTED = 20


def info(*, model: Text, format: str = "table") -> None:
    check_choice("format", format, ["table", "json"])
    loaded, version, n_bytes = outline(model)
    facts = {
        "model": type(loaded).__name__,
        "format": version,
        "megabytes": round(n_bytes / 1e6, 2),
    }
    if isinstance(loaded, Estimator):
        facts["fitted"] = is_fitted(loaded)
        facts |= _learnt_by(loaded) if is_fitted(loaded) else {}
        facts["settings"] = {
            name: value
            for name, value in loaded.get_params(deep=False).items()
            if isinstance(value, str | int | float) and name != "device"
        }
    if format == "json":
        print(json.dumps(facts))
    else:
        header, *rows = ([name, _as_text(value)] for name, value in facts.items())
        print_table(header, rows)


def _learnt_by(model: Any) -> Iterator[tuple[str, Any]]:
    for name in _STAGES:
        if (stage := getattr(model, f"{name}_", None)) is not None and hasattr(stage, "get_params"):
            yield name, _signature_of(stage)
    if isinstance(codebook := getattr(model, "codebook_", model), Codebook):
        yield "words", codebook.n_words_
    if isinstance(index := getattr(model, "index_", model), InvertedIndex):
        yield "photos", index.n_photos
    if isinstance(model, ImageSearch):
        yield "folder", model.folder_
        yield "objects", {name: len(known["examples"]) for name, known in model.objects_.items()}
        yield "searches by kind", model.kind_index_ is not None
        yield "tags", model.kind_index_.tags_ if model.kind_index_ else []
    if isinstance(model, ImageClassifier):
        classes, sizes = [*map(str, model.classes_)], model.class_sizes_
        yield (
            "classes",
            classes if sizes is None else dict(zip(classes, sizes.tolist(), strict=True)),
        )
        for row in (row for row in model.validation_ if row["chosen"]):
            yield "held-out accuracy", round(row["accuracy"], 3)
    if isinstance(model, TagLocalizer):
        yield "tags", dict(zip(model.tags_, map(int, model.tag_counts_), strict=True))


def _signature_of(stage: Any) -> str:
    """A stage's class and its plain settings. Its own stages have their own lines."""
    settings = [
        f"{name}={value!r}"
        for name, value in stage.get_params(deep=False).items()
        if isinstance(value, str | int | float | tuple | list)
        and name not in ("device", "random_state")
    ]
    return f"{type(stage).__name__}({', '.join(settings)})"


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}: {item}" for name, item in value.items()]
    if isinstance(value, list):
        rest = [f"and {len(value) - _MOST_LISTED:,} more"] * (len(value) > _MOST_LISTED)
        return ", ".join(value[:_MOST_LISTED] + rest) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
