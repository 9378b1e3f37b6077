"""A run's folder, and the models in it."""

import json
import shutil
from pathlib import Path
from typing import Any, TypeVar

from codebooklearn.cli.config import Settings, as_yaml
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.storage import load, replacing

Model = TypeVar("Model", bound=Estimator)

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
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self.folder / name) as partial:
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")

    def finish(self, metrics: dict[str, Any], settings: Settings) -> None:
        self.write("config.yaml", as_yaml(settings))
        self.write("metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")
        shutil.rmtree(self._scratch, ignore_errors=True)


def open_model(path: str, kind: type[Model], device: str) -> Model:
    """The model, set to go on past unreadable photos, as all commands do."""
    model: Model = expecting(kind, load(path, device), path).set_params(skip_unreadable=True)
    return model


def expecting(kind: type[Model], model: Any, path: str) -> Model:
    if not isinstance(model, kind):
        raise InputError(
            f"{path} holds {type(model).__name__}, and this command needs {kind.__name__}: "
            "train with the matching task="
        )
    return model
