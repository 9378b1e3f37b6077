"""Turning class scores into fair decisions and probabilities, from the scores of held-out photos.

A classifier that has seen 500 photos of one class and 10 of another scores the small class low even
where it ranks photos well. With p a class's share of the training photos and u its log size less
the mean of those, each score s becomes

    (s - p) · exp(-gain · u) - shift · u + 1 / n_classes.

For classes of equal size, that is s itself. There are only two numbers to fit, however many classes
there are, so a few held-out photos suffice, and a class that is too small to hold out is corrected
like the others. The probabilities are a softmax of the corrected scores, so they hold for photos of
which every class is equally likely.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codebooklearn.core.arrays import Integers
from codebooklearn.core.registry import register

Scores = NDArray[np.float64]

# The mean and the standard deviation of a normal prior on log sharpness, gain and shift.
_PRIOR_MEANS, _PRIOR_SPREADS = np.array([2.0, 0.5, 0.0]), np.array([2.0, 0.25, 0.1])


@register("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """`sharpness` turns corrected scores into the logits of a softmax."""

    sharpness: float
    gain: float
    shift: float
    sizes: Integers | None

    @classmethod
    def fit(cls, scores: Scores, labels: Integers, sizes: Integers | None) -> "Calibration":
        """Maximise the likelihood of the held-out labels, with every class counting alike.

        With no `sizes`, the scores are not corrected.
        """
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        def of(values: NDArray[Any]) -> Calibration:
            return cls(float(np.exp(values[0])), float(values[1]), float(values[2]), sizes)

        if len(np.unique(labels)) < 2:  # then the best fit would be to always give that class
            return of(_PRIOR_MEANS)
        weights = balancing_weights(labels)
        weights /= np.square(weights).sum()  # so that they sum to the effective number of photos

        def loss(values: NDArray[Any]) -> float:
            logits = of(values).sharpness * of(values).corrected(scores)
            likelihood = weights @ log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
            return float(np.square((values - _PRIOR_MEANS) / _PRIOR_SPREADS).sum() / 2 - likelihood)

        return of(minimize(loss, _PRIOR_MEANS, bounds=[(-8, 8), (-1, 1), (-1, 1)]).x)

    def corrected(self, scores: Scores) -> Scores:
        if (sizes := self.sizes) is None or sizes.min() == sizes.max():
            return scores
        shares, excess = sizes / sizes.sum(), np.log(sizes) - np.log(sizes).mean()
        corrected: Scores = (scores - shares) * np.exp(-self.gain * excess) - self.shift * excess
        return corrected + 1 / len(sizes)

    def probabilities(self, corrected: Scores) -> Scores:
        odds = np.exp(self.sharpness * (corrected - corrected.max(1, keepdims=True)))
        probabilities: Scores = odds / odds.sum(1, keepdims=True)
        return probabilities


def balancing_weights(labels: Integers) -> Scores:
    """Return a weight for each photo, so that all sum to 1 and every class has an equal part."""
    sizes = np.bincount(labels)
    weights: Scores = 1 / (sizes[labels] * np.count_nonzero(sizes))
    return weights
