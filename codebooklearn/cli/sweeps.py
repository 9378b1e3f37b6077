"""`--multirun`: a run for each combination of values, and a table that compares them."""

import io
import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from codebooklearn.cli.errors import fail
from codebooklearn.cli.options import Settings
from codebooklearn.cli.runs import (
    METRICS,
    SWEEP_RECORD,
    SWEEP_TABLE,
    check_output,
    delete_run,
    sweep_records,
)
from codebooklearn.cli.terminal import note, print_table
from codebooklearn.core.distributed import world
from codebooklearn.core.errors import InputError
from codebooklearn.core.files import write_text
from codebooklearn.data.tables import write_table

RunOne = Callable[[DictConfig, list[str], str], None]
"""Runs the command, given hydra's config, this run's overrides, and its folder."""


def sweep(run_one: RunOne, config_name: str, overrides: list[str], settings: Settings) -> None:
    """Hand over to hydra's sweeper and launcher. Each run gets a numbered folder in the output."""
    if world().size > 1:
        raise InputError("--multirun does not run under torchrun: use one of hydra's launchers")
    folder, name = Path(settings["output"]).expanduser(), uuid.uuid4().hex
    check_output(folder, settings["overwrite"])

    def job(config: DictConfig) -> None:
        own, own_folder = (
            list(HydraConfig.get().overrides.task),
            HydraConfig.get().runtime.output_dir,
        )
        print(f"\n{' '.join(own)}", flush=True)
        try:
            run_one(config, own, own_folder)
        except (InputError, OSError) as error:
            raise SystemExit(fail(error)) from None
        # A launcher may run this in another process, so the table is made from files.
        write_text(Path(own_folder, SWEEP_RECORD), json.dumps({"sweep": name, "overrides": own}))

    quiet = [
        "hydra/job_logging=disabled",
        "hydra/hydra_logging=disabled",
        "hydra.output_subdir=null",
    ]
    # Through the environment, the folder's name reaches hydra without being parsed.
    os.environ["CODEBOOKLEARN_SWEEP"] = str(folder)
    words = ["hydra.sweep.dir=${oc.env:CODEBOOKLEARN_SWEEP}", *quiet, *overrides]
    # This is what `hydra.main` ends in. Its own parser of arguments fails from Python 3.14 on.
    with hydra.initialize_config_module("codebooklearn.conf", version_base="1.3"):
        cast(Any, GlobalHydra.instance().hydra).multirun(config_name, job, words, False)
    _compare_runs(folder, name)


def _compare_runs(folder: Path, name: str) -> None:
    records = sweep_records(folder)
    runs = [run for run in records if records[run]["sweep"] == name]
    for earlier in [folder, *set(records) - set(runs)]:  # this sweep replaces those
        delete_run(earlier)
    runs.sort(key=lambda run: (len(run.name), run.name))
    settings = [dict(word.split("=", 1) for word in records[run]["overrides"]) for run in runs]
    results = [_results_in(json.loads((run / METRICS).read_bytes())) for run in runs]
    keys = list(dict.fromkeys(key for own in settings for key in own))
    swept = [key for key in keys if len({own.get(key) for own in settings}) > 1]
    measures = list(dict.fromkeys(measure for own in results for measure in own))

    header = ["run", *swept, *measures]
    rows = [
        [run.name, *(own.get(key, "") for key in swept), *(found.get(key, "") for key in measures)]
        for run, own, found in zip(runs, settings, results, strict=True)
    ]
    print()
    print_table(header, rows)
    write_table(text := io.StringIO(), header, rows)
    write_text(folder / SWEEP_TABLE, text.getvalue())
    note(f"wrote {folder / SWEEP_TABLE}")


def _results_in(metrics: dict[str, Any]) -> dict[str, float]:
    results = {
        f"{row['setting']}: {row['method']}": row["mean"] for row in metrics.get("results", [])
    }
    for row in metrics.get("validation", []):
        if row["chosen"]:
            results["held_out_accuracy"] = row["accuracy"]
    results |= {
        key: metrics[key]
        for key in ("test_accuracy", "test_balanced_accuracy", "n_words")
        if key in metrics
    }
    rounded = {key: round(value, 4) for key, value in results.items()}
    return rounded | {"seconds": round(sum(metrics["seconds"].values()), 1)}
