"""A run's folder."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from codebooklearn.cli.config import as_yaml
from codebooklearn.cli.options import Settings
from codebooklearn.core.errors import InputError
from codebooklearn.core.team import in_first
from codebooklearn.report.page import Section, render
from codebooklearn.storage import replacing

_RESULTS = ("model/model.json", "metrics.json", "config.yaml", "report.html")


class Run:
    """Results are written at the end, so a folder without them holds an interrupted run."""

    def __init__(self, output: str, overwrite: bool, cache: str | None = None) -> None:
        self.folder = Path(output).expanduser()
        if not overwrite and (
            found := [name for name in _RESULTS if (self.folder / name).exists()]
        ):
            raise InputError(
                f"{self.folder / found[0]} exists already: choose another output=, or add "
                "overwrite=true"
            )
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file: give a folder as output=")
        self._scratch = self.folder / ".descriptors"
        self.cache = Path(cache).expanduser() if cache else self._scratch

    def write(self, name: str, text: str) -> None:
        in_first(lambda: _write(self.folder / name, text))

    def finish(self, metrics: dict[str, Any], settings: Settings) -> None:
        self.write("config.yaml", as_yaml(settings))
        self.write("metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")
        in_first(lambda: shutil.rmtree(self._scratch, ignore_errors=True))

    def report(self, title: str, draw: Callable[[], list[Section]]) -> None:
        in_first(lambda: self.write("report.html", render(title, draw())))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
