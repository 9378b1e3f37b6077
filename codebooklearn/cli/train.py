"""`train`: photos in, a run's folder out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from codebooklearn.cli.options import Settings, Text
from codebooklearn.cli.runs import Run
from codebooklearn.cli.schemas import build_model, store_schemas
from codebooklearn.cli.scoring import (
    note_splits,
    read_test_set,
    read_test_split,
    score_test_set,
    test_split,
)
from codebooklearn.cli.tag_scoring import TaggedTestSet, score_tags
from codebooklearn.cli.terminal import note, note_skipped, print_table, watching
from codebooklearn.core.checks import check_choice
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.distributed import on_rank_zero
from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.core.registry import registrations_in
from codebooklearn.data.datasets import read_labelled, read_optionally_tagged, read_tagged
from codebooklearn.data.folders import absolute
from codebooklearn.features.neural import NetworkFeatures
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.models.search import ImageSearch
from codebooklearn.report import classification, search, tagging, tasks
from codebooklearn.report.page import Section
from codebooklearn.storage.folders import save

_FEW_PHOTOS, _GOOD, _NEARLY_PERFECT = 50, 0.97, 0.995

Metrics = dict[str, Any]
Trained = tuple[list[Path], Metrics, Callable[[], list[Section]]]
"""The training photos, the task's own metrics, and what draws its part of the report."""


def register_schemas(chosen: dict[str, str]) -> None:
    """The task decides the defaults of its stages, so it cannot be swept."""
    store_schemas(check_choice("task", chosen.get("task", "classify"), registrations_in("task")))


def train(
    *,
    data: Text,
    output: Text = Text("run"),
    test: Text | None = None,
    cache: Text | None = None,
    overwrite: bool = False,
    report: bool = True,
    device: str = "auto",
    random_state: int = 0,
    plugins: Text | None = None,
    **node: Any,
) -> None:
    settings: Settings = {
        "data": data,
        "test": test,
        "device": device,
        "random_state": random_state,
        "plugins": plugins,
    } | node
    run = Run(output, overwrite, cache)
    model = build_model(
        node, device=device, random_state=random_state, cache=run.cache, skip_unreadable=True
    )
    model.check_settings()
    metrics: Metrics = {"model": type(model).__name__, "device": str(resolve_device(device))}
    if test and isinstance(model, ImageSearch):
        raise InputError("test= scores a classifier or a model of tags: leave it out for a search")
    with watching() as seconds:
        photos, results, draw = fit(model, data, test)
        note_skipped(model.skipped_)
        with stage("saving"):
            model.set_params(cache=None, skip_unreadable=False)
            on_rank_zero(lambda: save(model, run.folder / "model"))
        metrics |= {"n_photos": len(photos) - len(model.skipped_), **results, "seconds": seconds}
        metrics["skipped"] = [
            {"path": str(photos[photo]), "reason": why} for photo, why in model.skipped_.items()
        ]
        run.finish(metrics, settings)
        if report:
            with stage("report"):
                title = f"{metrics['model']} on {absolute(data).name}"
                run.report(title, lambda: [*draw(), *tasks.closing(metrics, settings)])
    note(f"wrote {run.folder}")


def fit(model: Any, data: str, test: str | None = None) -> Trained:
    if isinstance(model, ImageClassifier):
        return _fit_classifier(model, data, test)
    if isinstance(model, ImageSearch):
        return _fit_search(model, data)
    return _fit_localizer(model, data, test)


def _fit_classifier(model: ImageClassifier, data: str, test: str | None) -> Trained:
    photos, labels = read_labelled(data, model.letter_case)
    note_splits(data, is_scored=test is None)
    tested = read_test_set(test) if test else read_test_split(data)
    model.fit(photos, labels)
    metrics: Metrics = {
        "classes": model.classes_.tolist(),
        "class_sizes": model.class_sizes_.tolist(),
        "n_words": model.encoder_.n_words_,
        "validation": model.validation_,
    }
    held_out = [photos[row] for row in model.held_out_], [labels[row] for row in model.held_out_]
    judged = classification.judge(*held_out, model.held_out_scores_, model.classes_)
    _print_training(model, judged)
    suspects = classification.suspects_among(judged, model)
    metrics["suspects"] = [
        {"path": str(row.photo), "label": row.label, "looks_like": row.guess} for row in suspects
    ]
    if suspects:
        note(f"{len(suspects):,} training photos look mislabelled: metrics.json lists them")
    _suggest_features(model, judged)
    if tested:
        judged, results = score_test_set(model, *tested)
        metrics |= {f"test_{name}": value for name, value in results.items()}
    return (
        photos,
        metrics,
        lambda: classification.of_training(model, photos, labels, judged, suspects, metrics),
    )


def _print_training(model: ImageClassifier, judged: list[classification.Judged]) -> None:
    print_table(*classification.class_table(model, judged))
    if rows := [
        [row["weights"], row["classifier"], f"{row['accuracy']:.1%}", "kept" * row["chosen"]]
        for row in model.validation_
    ]:
        print()
        print_table(["weights", "classifier", "held-out accuracy (mean of classes)", ""], rows)


def _suggest_features(model: ImageClassifier, judged: list[classification.Judged]) -> None:
    """Say when the other kind of features is worth trying, since no choice matters more."""
    recalls = list(classification.recalls(judged).values())
    accuracy, has_few = np.mean(recalls or [0]), np.median(model.class_sizes_) < _FEW_PHOTOS
    if isinstance(model.features_, NetworkFeatures):
        if accuracy >= _NEARLY_PERFECT and not has_few:
            note("tip: features=dense may do as well on these photos, far sooner and offline")
    elif accuracy < _GOOD:
        note(
            "tip: try features=dinov2, a pretrained network, which is usually far more accurate"
            + ", above all with as few photos a class as these" * bool(has_few)
        )


def _fit_search(model: ImageSearch, data: str) -> Trained:
    photos, tags = read_optionally_tagged(data)
    photos = list(map(absolute, photos))
    model.fit(photos, tags)
    model.folder_ = str(absolute(data)) if absolute(data).is_dir() else None
    print(f"indexed {model.index_.n_photos:,} photos with {model.codebook_.n_words_:,} words")
    return photos, {"n_words": model.codebook_.n_words_}, lambda: search.of_training(model)


def _fit_localizer(model: TagLocalizer, data: str, test: str | None) -> Trained:
    photos, tags = read_tagged(data, model.letter_case)
    note_splits(data, is_scored=test is None)
    tested = TaggedTestSet.read(source) if (source := test or test_split(data)) else None
    model.fit(photos, tags)
    print_table(
        ["tag", "photos", "WordNet sense"],
        (
            [tag, count, model.senses_.get(tag) or ""]
            for tag, count in zip(model.tags_, model.tag_counts_, strict=True)
        ),
    )
    metrics = {"n_words": model.codebook_.n_words_, "tags": model.tags_, "senses": model.senses_}
    results = score_tags(model, tested) if tested else {}

    def draw() -> list[Section]:
        on_test = tagging.of_evaluation(model, results) if tested else []
        return [*on_test, *tagging.of_training(model, photos, tags)]

    return photos, metrics | {f"test_{name}": value for name, value in results.items()}, draw
