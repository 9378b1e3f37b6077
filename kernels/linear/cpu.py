"""Products of rows that are rounded to int16, a block of rows at a time."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.nearest import Vectors
from codebooklearn.kernels.rounded_products import (
    TILE,
    Panels,
    multiply_rounded,
    panels_of,
    rounded,
)
from codebooklearn.kernels.simd import compiled

_BLOCK = 16 * TILE


def linear(inputs: Tensor, weights: Vectors, biases: Tensor) -> Tensor:
    if "panels" not in weights.prepared:
        weights.prepared["panels"] = panels_of(weights.vectors)
    panels, rows = cast(Panels, weights.prepared["panels"]), inputs.contiguous().numpy()
    n_tiles, initial = -(-len(rows) // TILE), np.zeros_like(panels.scales)
    initial[: len(biases)] = biases.numpy()
    out = np.empty((n_tiles * TILE, len(initial)), np.float32)
    split_over_threads(
        lambda start, stop: _multiply(
            rows[start * TILE : stop * TILE], panels, initial, out[start * TILE :]
        ),
        n_tiles,
        rows.size * len(weights) / 64,
    )
    return torch.from_numpy(out[: len(rows), : len(weights)])


@compiled
def _multiply(rows: Any, panels: Any, initial: Any, out: Any) -> None:
    for first in range(0, len(rows), _BLOCK):
        pairs, scales = rounded(rows[first : first + _BLOCK], rows.shape[1])
        multiply_rounded(pairs, scales, panels, initial, out[first:])
