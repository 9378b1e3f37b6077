"""A linear score for each cell and tag."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from codebooklearn.core.registry import register
from codebooklearn.core.transfers import kept_on
from codebooklearn.supervision.adam import Adam


@register("linear_scores")
@dataclass(frozen=True, eq=False)
class LinearScores:
    weights: Tensor  # values x columns
    biases: Tensor

    def __call__(self, vectors: Tensor) -> Tensor:
        return vectors @ kept_on(self.weights, vectors.device) + kept_on(
            self.biases, vectors.device
        )

    def rescaled(self, origins: Tensor, units: Tensor | float) -> Self:
        """Return the scores (score - origin) / unit, with an origin and a unit for each column."""
        return type(self)(self.weights / units, (self.biases - origins) / units)


class LinearDescent:
    """Fits `scores` by Adam, from weights of zero."""

    def __init__(self, n_values: int, biases: Tensor, rate: float, n_steps: int, decay: float = 0):
        self.scores = LinearScores(biases.new_zeros(n_values, len(biases)), biases)
        self._of_weights = Adam(self.scores.weights, rate, n_steps, decay)
        self._of_biases = Adam(self.scores.biases, rate, n_steps)

    def step(self, vectors: Tensor, of_scores: Tensor) -> None:
        """Take a step, given the loss's gradient in the scores of these vectors."""
        self._of_weights.step(torch.tensordot(vectors, of_scores, dims=([0, 1], [0, 1])))
        self._of_biases.step(of_scores.sum((0, 1)))
