"""Telling whether a photo is of any of the classes, by comparison with held-out photos.

Two signs are added, each in units of its spread among the held-out photos: the best class score,
and the similarity to the nearest training photo. The score alone is misled by a photo that
resembles nothing but leans towards one class, and the similarity alone by a lookalike.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from codebooklearn.core.arrays import Integers
from codebooklearn.core.registry import register
from codebooklearn.matching.calibration import Scores, balancing_weights

_SIGN_WEIGHTS = np.array([1.0, 0.6])
# Photos that are all very alike must not make every slightly different one unknown.
_LEAST_SPREAD = 0.02


def signs_of(scores: Scores, nearest: NDArray[np.float32] | None) -> Scores:
    """Return both signs for each photo, given its `copies.nearest_distances` if they are known."""
    similarities = np.zeros(len(scores)) if nearest is None else np.exp(-nearest[:, 0])
    return np.column_stack([scores.max(1), similarities])


@register("familiarity")
@dataclass(frozen=True, eq=False)
class Familiarity:
    """`thresholds[i]` is the familiarity that all but i per cent of the held-out photos reach."""

    factors: Scores
    thresholds: Scores
    has_blank_class: bool

    @classmethod
    def fit(cls, signs: Scores, labels: Integers, has_blank_class: bool) -> Self:
        if not len(labels):
            return cls(_SIGN_WEIGHTS, np.full(101, -np.inf), has_blank_class)
        factors = _SIGN_WEIGHTS / signs.std(0).clip(min=_LEAST_SPREAD)
        values, weights = signs @ factors, balancing_weights(labels)
        thresholds = np.quantile(
            values, np.linspace(0, 1, 101), weights=weights, method="inverted_cdf"
        )
        thresholds[0] = -np.inf
        return cls(factors, thresholds, has_blank_class)

    def is_known(self, signs: Scores, is_blank: NDArray[np.bool_], known_share: float) -> Any:
        is_familiar = signs @ self.factors >= self.thresholds[round(100 * (1 - known_share))]
        return is_familiar & (self.has_blank_class | ~is_blank)
