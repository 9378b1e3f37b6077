"""Estimators as config nodes, and back."""

from typing import Any

import codebooklearn
from codebooklearn.cli.config import store_schema
from codebooklearn.cli.options import Settings
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator

_PARTS = (
    "CodewordWeights", "DINOv2", "DenseSIFT", "EqualWeights", "GraphCodebook", "IdfWeights",
    "IntersectionKNN", "IntersectionRidge", "KMeansCodebook", "KeypointSIFT", "KorniaSIFT",
    "VocabularyTree", "WeaklySupervisedCodebook",
)  # fmt: skip
_SET_FOR_ALL = ("device", "random_state")


def register_parts(*preferred: Estimator) -> None:
    """A schema for every part, from its constructor or from a `preferred` instance of it."""
    for part in (*(getattr(codebooklearn, name)() for name in _PARTS), *preferred):
        register_estimator(part)


def register_estimator(estimator: Estimator, without: tuple[str, ...] = ()) -> None:
    defaults = estimator.get_params(deep=False).items()
    store_schema(
        type(estimator).__name__,
        {key: value for key, value in defaults if key not in (*_SET_FOR_ALL, *without)},
    )


def build(node: Settings, **shared: Any) -> Any:
    """The estimator that a node names. It and its parts take what they can of `shared`."""
    estimator = getattr(codebooklearn, node["kind"])()
    names = estimator.get_params(deep=False)
    settings = {key: value for key, value in shared.items() if key in names}
    for key, value in node.items():
        if key != "kind" and key not in names:
            raise InputError(f"{node['kind']} has no setting {key!r}: see --cfg")
        if isinstance(value, dict) and "kind" in value:
            settings[key] = build(value, **shared)
        elif key != "kind" and value != {}:
            settings[key] = value
    return estimator.set_params(**settings)
