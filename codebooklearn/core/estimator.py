"""The base classes that add devices, setting checks and saving to scikit-learn's estimator."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Self, cast

import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

from codebooklearn.core.arrays import Array, as_vectors
from codebooklearn.core.dense import Rows
from codebooklearn.core.devices import Data, device_for, resolve_device
from codebooklearn.core.errors import InputError


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator that computes on `device`, and saves its `saved_fields`."""

    saved_fields: ClassVar[Any] = ()
    device: str = "auto"
    # For each folder that the estimator was loaded from or saved to: see storage/folders.py.
    _visits: Mapping[Path, Any] = MappingProxyType({})
    n_features_in_: int

    @property
    def _device(self) -> torch.device:
        return resolve_device(self.device)

    def _device_for(self, *inputs: Data) -> torch.device:
        return device_for(self.device, *inputs)

    def set_params(self, **params: Any) -> Self:
        """Set the parameters of this estimator.

        If `device` changes, the fitted stages that had the estimator's old device get the new one.

        Parameters
        ----------
        **params : dict
            The new values, by name. A name such as `codebook__n_words` sets a parameter of a stage.

        Returns
        -------
        estimator
            The estimator itself.
        """
        before = self.device
        super().set_params(**params)
        self._move_stages(before)
        return self

    def _move_stages(self, before: str) -> None:
        for name, stage in vars(self).items():
            is_fitted_stage = name.endswith("_") and isinstance(stage, Estimator)
            if is_fitted_stage and stage.device == before != self.device:
                stage.device = self.device
                stage._move_stages(before)

    def _state_to_store(self) -> dict[str, Any]:
        """Return the attributes as a file should hold them, without what must not be passed on."""
        return dict(vars(self))

    def __getstate__(self) -> dict[str, Any]:
        self._state_to_store()  # an index erases its removed photos here
        state: dict[str, Any] = super().__getstate__()
        return state

    def __copy__(self) -> Self:
        twin: Any = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return cast(Self, twin)

    def _check_loaded(self) -> None:
        """Check that the loaded fields agree with each other. Subclasses use `check_intact`."""

    def _before_saving_in(self, folder: Path) -> None:
        """Note where the estimator is saved, if it refers to files that may move with it."""

    def _after_loading_from(self, folder: Path) -> None:
        """Follow any files that have moved with the saved estimator."""

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid, before any work is done."""

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") for name in vars(self))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")

    def _check_n_features(self, n_columns: int) -> None:
        self._check_fitted()
        if n_columns != self.n_features_in_:
            raise InputError(
                f"X has {n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input: prepare it as the training data were"
            )


class HistogramEstimator(Estimator):
    """An estimator whose input is nonnegative histograms, with a row for each image.

    If its `similarity` is "dot", the input can be vectors of any sign.
    """

    similarity = "intersection"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.similarity != "dot"
        return tags

    def _training_histograms(self, X: Array) -> Rows:
        return as_vectors(X, self.similarity, min_rows=1)

    def _new_histograms(self, X: Array) -> Rows:
        self._check_fitted()
        histograms = as_vectors(X, self.similarity)
        self._check_n_features(histograms.n_columns)
        return histograms


def unfrozen(stage: Any) -> Any:
    return stage.estimator if isinstance(stage, FrozenEstimator) else stage


def is_fitted(stage: Any) -> bool:
    return bool(stage.__sklearn_is_fitted__())
