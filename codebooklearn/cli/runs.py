"""A run's folder."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from codebooklearn.cli.options import Settings, as_yaml
from codebooklearn.core.distributed import on_rank_zero
from codebooklearn.core.errors import InputError
from codebooklearn.core.files import write_text
from codebooklearn.core.outputs import REPORT, SCRATCH, delete_report
from codebooklearn.data.folders import absolute
from codebooklearn.features.store import clear_store
from codebooklearn.report.page import Section, render
from codebooklearn.storage.folders import delete_model

METRICS, CONFIG, CONFUSION = "metrics.json", "config.yaml", "confusion.csv"
SWEEP_TABLE, SWEEP_RECORD = "sweep.csv", "sweep.json"

_MODEL = "model/model.json"


class Run:
    """Results are written at the end, so a folder without them holds an interrupted run."""

    def __init__(
        self, output: str, overwrite: bool, cache: str | None = None, has_model: bool = True
    ) -> None:
        self.folder, self._has_model = Path(output).expanduser(), has_model
        check_output(self.folder, overwrite)
        self._scratch = self.folder / SCRATCH
        self.cache = Path(cache).expanduser() if cache else self._scratch
        self._keeps_cache = bool(cache)

    def write(self, name: str, text: str) -> None:
        on_rank_zero(lambda: write_text(self.folder / name, text))

    def finish(self, metrics: dict[str, Any], settings: Settings) -> None:
        """Write the results, and delete what an earlier run left that they do not replace."""
        settings = settings | ({"cache": str(self.cache)} if self._keeps_cache else {})
        # With full paths, `config=` repeats the run from any folder.
        paths = ("data", "test", "codebook", "cache", "model")
        full = {
            key: str(absolute(settings[key])) for key in paths if isinstance(settings.get(key), str)
        }
        on_rank_zero(self._clear)
        self.write(CONFIG, as_yaml(settings | full))
        self.write(METRICS, metrics_text(metrics))

    def report(self, title: str, draw: Callable[[], list[Section]]) -> None:
        on_rank_zero(lambda: self.write(REPORT, render(title, draw())))

    def _clear(self) -> None:
        delete_report(self.folder)
        delete_sweep(self.folder)
        if "classes_scored" in (read_metrics(self.folder) or {}):
            (self.folder / CONFUSION).unlink(missing_ok=True)
        if not self._has_model and (self.folder / _MODEL).exists():
            delete_model(self.folder / "model")
        if not (self._keeps_cache and self.cache.resolve() == self._scratch.resolve()):
            clear_store(self._scratch)


def check_output(folder: Path, overwrite: bool) -> None:
    results = [folder / name for name in (_MODEL, METRICS, CONFIG, REPORT, SWEEP_TABLE)]
    if not overwrite and (found := [path for path in results if path.exists()]):
        raise InputError(
            f"{found[0]} exists already: choose another output=, or add overwrite=true"
        )
    if folder.is_file():
        raise InputError(f"{folder} is a file: give a folder as output=")


def metrics_text(metrics: dict[str, Any]) -> str:
    return json.dumps(metrics, indent=2, ensure_ascii=False) + "\n"


def read_metrics(folder: Path) -> dict[str, Any] | None:
    """Return the metrics of the run in this folder, or None if no run of ours is there."""
    with suppress(OSError, ValueError, TypeError):
        metrics: dict[str, Any] = json.loads((folder / METRICS).read_bytes())
        if {"device", "seconds"} <= set(metrics):
            return metrics
    return None


def delete_run(folder: Path) -> None:
    """Delete the files of the run in this folder, if there is one, and nothing else."""
    if read_metrics(folder) is None:
        return
    if (folder / _MODEL).exists():
        delete_model(folder / "model")
    delete_report(folder)
    for name in (CONFIG, SWEEP_RECORD, METRICS):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):  # the folder stays if it holds anything else
        folder.rmdir()


def sweep_records(folder: Path) -> dict[Path, dict[str, Any]]:
    """Return what each run of a sweep recorded, by the run's folder."""
    paths = (path for path in folder.glob(f"*/{SWEEP_RECORD}") if read_metrics(path.parent))
    return {path.parent: json.loads(path.read_bytes()) for path in paths}


def delete_sweep(folder: Path) -> None:
    if runs := sweep_records(folder):
        for run in runs:
            delete_run(run)
        for name in (SWEEP_TABLE, "multirun.yaml"):
            (folder / name).unlink(missing_ok=True)
