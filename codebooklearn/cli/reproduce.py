"""`reproduce`: one of the papers' experiments."""

from importlib import import_module
from typing import Any

from hydra.core.config_store import ConfigStore

from codebooklearn.cli.options import Settings, Text, keyword_defaults
from codebooklearn.cli.runs import Run
from codebooklearn.cli.terminal import note, print_table, watching
from codebooklearn.core.checks import check_integer
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.errors import InputError
from codebooklearn.experiments.findings import Findings, Setup
from codebooklearn.report import plots, tasks
from codebooklearn.report.page import Picture, Section, Table

EXPERIMENTS = (
    "synthetic", "graz", "scene15", "oxford", "convergence",
    "ukbench", "tagged", "regions", "localization", "timing", "adapted",
    "annotation", "segmentation", "kinds",
)  # fmt: skip
_HEADER = ["setting", "method", "ours", "paper"]


def register_schemas(chosen: dict[str, str]) -> None:
    for name in EXPERIMENTS:
        schema = {"kind": name, **keyword_defaults(_protocol(name))}
        ConfigStore.instance().store(name, schema, group="schema")


def reproduce(
    *,
    data: Text | None = None,
    output: Text = Text("reproduction"),
    cache: Text | None = None,
    overwrite: bool = False,
    device: str = "auto",
    **node: Settings,
) -> None:
    if "experiment" not in node:
        raise InputError(f"reproduce needs experiment=NAME: choose from {', '.join(EXPERIMENTS)}")
    run, options = Run(output, overwrite, cache, has_model=False), dict(node["experiment"])
    name = options.pop("kind")
    for key, default in keyword_defaults(_protocol(name)).items():
        if type(default) is int:
            check_integer(f"experiment.{key}", options[key])
    metrics: dict[str, Any] = {"experiment": name, "device": str(resolve_device(device))}
    with watching() as seconds:
        findings: Findings = _protocol(name)(Setup(data, run.cache, device), **options)
    print(findings.title)
    print_table(_HEADER, findings.rows())
    print(findings.differences)

    metrics["results"] = [
        {
            "setting": key[0],
            "method": key[1],
            "mean": findings.mean(*key),
            "values": values,
            "paper": findings.paper.get(key),
        }
        for key, values in findings.values.items()
    ]
    run.finish(
        metrics := metrics | {"seconds": seconds},
        settings := {"data": data, "device": device} | node,
    )
    drawn = [
        Picture.of_plot(
            plots.curves(plot.series, plot.x_label, plot.y_label, plot.log), plot.caption
        )
        for plot in findings.curves
    ]
    results = Section(
        "Results", findings.differences, tables=[Table(_HEADER, findings.rows())], plots=drawn
    )
    run.report(findings.title, lambda: [results, *tasks.closing(metrics, settings)])
    note(f"wrote {run.folder}")


def _protocol(name: str) -> Any:
    return getattr(import_module(f"codebooklearn.experiments.{name}"), name)
