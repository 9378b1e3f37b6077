"""`evaluate`: how well a saved model does on photos whose classes or tags are known."""

import io
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from codebooklearn.cli.loading import open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.runs import CONFUSION, Run, read_metrics
from codebooklearn.cli.scoring import read_test_set, score_test_set
from codebooklearn.cli.tag_scoring import TaggedTestSet, score_tags
from codebooklearn.cli.terminal import note, print_table, watching
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.errors import InputError
from codebooklearn.core.outputs import run_folder
from codebooklearn.data.folders import absolute, existing_path
from codebooklearn.data.tables import write_table
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.report import classification, tagging, tasks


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
    is_evaluation = {"classes_scored", "tags_scored"} & set(read_metrics(folder) or {})
    run = Run(output, overwrite or bool(is_evaluation), has_model=False)
    existing_path(data)
    loaded = open_model(model, (ImageClassifier, TagLocalizer), device)
    with watching(quiet=True) as seconds:
        if isinstance(loaded, TagLocalizer):
            results = score_tags(loaded, TaggedTestSet.read(data))
            draw, confusion = partial(tagging.of_evaluation, loaded), None
        else:
            results, draw, confusion = _score_classifier(loaded, data)
    metrics = results | {
        "skipped": [{"reason": reason} for reason in results["skipped"]],
        "device": str(resolve_device(device)),
        "seconds": seconds,
    }
    run.finish(metrics, settings := {"model": model, "data": data, "device": device})
    if confusion:
        run.write(CONFUSION, confusion)
    if report:
        title = f"{absolute(model).name} on {absolute(data).name}"
        run.report(title, lambda: [*draw(metrics), *tasks.closing(metrics, settings)])
    note(f"wrote {run.folder}")


def _score_classifier(classifier: Any, data: str) -> tuple[dict[str, Any], Any, str]:
    """Return the metrics, what draws their report, and the confusion matrix as CSV."""
    judged, results = score_test_set(classifier, *read_test_set(data))
    print_table(*classification.results_table(judged))
    scored = classification.class_results(judged)
    names, counts = (
        [row["class"] for row in scored],
        Counter((row.label, row.guess) for row in judged),
    )
    matrix = [[counts[label, guess] for guess in names] for label in names]
    rows = ([name, *row] for name, row in zip(names, matrix, strict=True))
    write_table(text := io.StringIO(), ["true class", *names], rows)
    results |= {"classes_scored": scored, "confusion": matrix}
    return results, partial(classification.of_evaluation, classifier, judged), text.getvalue()
