"""What an experiment is given, and what it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
from sklearn.base import clone

from codebooklearn.bags import Bags
from codebooklearn.core.checks import check_choice
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.data.folders import existing_path
from codebooklearn.data.images import ImageLike
from codebooklearn.features.extractor import Extractor
from codebooklearn.models.base import ImageModel
from codebooklearn.models.choices import stage_named


@dataclass(frozen=True)
class Setup:
    source: str | None
    cache: Path | None = None
    device: str = "auto"

    @property
    def data(self) -> Path:
        if self.source is None:
            raise InputError(
                "this experiment needs data=PATH: see docs/results.md for each data set"
            )
        return existing_path(self.source)

    def make[Part: Estimator](self, estimator: Part, seed: int = 0) -> Part:
        """A fresh copy on this device, with this seed."""
        names = estimator.get_params(deep=False)
        copy: Part = clone(estimator).set_params(
            device=self.device, **({"random_state": seed} if "random_state" in names else {})
        )
        return copy

    def describe(self, features: Extractor, photos: Sequence[ImageLike]) -> Bags:
        return self.make(features).transform(photos, cache=self.cache)


def features_named(name: str, model: type[ImageModel]) -> Extractor:
    """Return dense SIFT or DINOv2, with the settings that this model gives it."""
    check_choice("features", name, ["dense", "dinov2"])
    extractor: Extractor = stage_named("features", name, model._preferred_stages())
    return extractor


@dataclass(frozen=True)
class Curves:
    caption: str
    x_label: str
    y_label: str
    series: Mapping[str, tuple[Sequence[float], Sequence[float]]]
    log: str = ""


@dataclass
class Findings:
    """`values[setting, method]` has an entry for each repeat; `paper` has the published figures."""

    title: str
    differences: str
    paper: dict[tuple[str, str], float] = field(default_factory=dict)
    values: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    curves: list[Curves] = field(default_factory=list)

    def record(self, setting: str, method: str, value: SupportsFloat) -> None:
        self.values.setdefault((setting, method), []).append(float(value))

    def mean(self, setting: str, method: str) -> float:
        return float(np.mean(self.values[setting, method]))

    def rows(self) -> list[list[Any]]:
        """Setting, method, our mean and standard deviation, and the paper's figure."""
        settings = list(dict.fromkeys(setting for setting, _ in self.values))
        rows = []
        for key in sorted(self.values, key=lambda key: settings.index(key[0])):
            values = self.values[key]
            digits = 3 if abs(np.mean(values)) <= 4 and "%" not in key[0] else 1
            spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
            rows.append([*key, f"{np.mean(values):.{digits}f}{spread}", self.paper.get(key, "")])
        return rows
