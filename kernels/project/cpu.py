"""Six descriptors at a time are converted, centred and multiplied, without leaving the cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.nearest.bounds import TILE, multiply
from codebooklearn.kernels.simd import LANES, compiled


def project(descriptors: Tensor, centre: Tensor, axes: Tensor, appended: Tensor) -> Tensor:
    n_dims, n_axes = axes.shape
    padded = np.pad(axes.numpy(), ((0, 0), (0, -n_axes % LANES)))
    panels = np.ascontiguousarray(padded.reshape(n_dims, -1, LANES).swapaxes(0, 1))
    rows, extra = descriptors.contiguous().numpy(), appended.contiguous().numpy()
    out = np.empty((len(rows), n_axes + extra.shape[1]), np.float32)
    split_over_threads(
        lambda start, stop: _project(
            rows[start:stop], centre.numpy(), panels, extra[start:stop], out[start:stop]
        ),
        len(rows),
        len(rows) * padded.size / 8,
    )
    return torch.from_numpy(out)


@compiled
def _project(descriptors: Any, centre: Any, panels: Any, appended: Any, out: Any) -> None:
    n_padded, n_axes = len(panels) * LANES, out.shape[1] - appended.shape[1]
    tile, products = (
        np.zeros((TILE, len(centre)), np.float32),
        np.empty((TILE, n_padded), np.float32),
    )
    zeros = np.zeros(n_padded, np.float32)
    for first in range(0, len(out), TILE):
        n_rows = min(TILE, len(out) - first)
        for row in range(n_rows):
            descriptor, centred = descriptors[first + row], tile[row]
            for dimension in range(len(centre)):
                centred[dimension] = descriptor[dimension] - centre[dimension]
        multiply(tile, panels, zeros, products)
        for row in range(n_rows):
            target, product = out[first + row], products[row]
            for axis in range(n_axes):
                target[axis] = product[axis]
            for column in range(appended.shape[1]):
                target[n_axes + column] = appended[first + row, column]
