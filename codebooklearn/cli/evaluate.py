"""`evaluate`: how well a saved classifier labels photos whose classes are known."""

import io
from collections import Counter
from pathlib import Path
from typing import Any

from codebooklearn.cli.loading import open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.runs import CONFUSION, Run, read_metrics
from codebooklearn.cli.scoring import read_test_set, score_test_set
from codebooklearn.cli.terminal import note, print_table, watching
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.errors import InputError
from codebooklearn.core.outputs import run_folder
from codebooklearn.data.folders import absolute
from codebooklearn.data.tables import write_table
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.report import classification, tasks


def evaluate(
    *,
    model: Text,
    data: Text,
    output: Text = Text("evaluation"),
    overwrite: bool = False,
    report: bool = True,
    device: str = "auto",
) -> None:
    folder = Path(output).expanduser()
    if folder.resolve() == run_folder(model).resolve():
        raise InputError(f"{output} holds the model itself: choose another output=")
    is_evaluation = "classes_scored" in (read_metrics(folder) or {})
    run = Run(output, overwrite or is_evaluation, has_model=False)
    photos, labels = read_test_set(data)
    classifier = open_model(model, ImageClassifier, device)
    with watching(quiet=True) as seconds:
        judged, results = score_test_set(classifier, photos, labels)
    print_table(*classification.results_table(judged))

    scored = classification.class_results(judged)
    names, counts = (
        [row["class"] for row in scored],
        Counter((row.label, row.guess) for row in judged),
    )
    matrix = [[counts[label, guess] for guess in names] for label in names]
    metrics: dict[str, Any] = results | {
        "classes_scored": scored,
        "confusion": matrix,
        "skipped": [{"reason": reason} for reason in results["skipped"]],
        "device": str(resolve_device(device)),
        "seconds": seconds,
    }
    run.finish(metrics, settings := {"model": model, "data": data, "device": device})
    rows = ([name, *row] for name, row in zip(names, matrix, strict=True))
    write_table(text := io.StringIO(), ["true class", *names], rows)
    run.write(CONFUSION, text.getvalue())
    if report:
        run.report(
            f"{absolute(model).name} on {absolute(data).name}",
            lambda: [
                *classification.of_evaluation(classifier, judged, metrics),
                *tasks.closing(metrics, settings),
            ],
        )
    note(f"wrote {run.folder}")
