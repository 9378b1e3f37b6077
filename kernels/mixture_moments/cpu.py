"""Likelihoods are computed for six points at a time, and only the few large ones are summed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.mixture_moments import CUTOFF, LOG_CUTOFF
from codebooklearn.kernels.nearest.bounds import TILE, multiply, within
from codebooklearn.kernels.simd import LANES, compiled, inlined, load, minimum, splat, store

_F = np.float32


def mixture_moments(points: Tensor, offsets: Tensor, coefficients: Tensor) -> Tensor:
    n_terms, n_gaussians = coefficients.shape
    # The kernel works on negated logits, in whole vectors. A Gaussian that pads them is never near.
    costs = np.zeros((n_terms, n_gaussians + -n_gaussians % 64), _F)
    costs[:, :n_gaussians], costs[-1, n_gaussians:] = -coefficients.numpy(), 1e37
    panels = np.ascontiguousarray(costs[:-1].reshape(n_terms - 1, -1, LANES).swapaxes(0, 1))
    rows, edges = points.contiguous().numpy(), offsets.numpy()
    out = np.empty((len(edges) - 1, n_gaussians, n_terms), _F)
    split_over_threads(
        lambda start, stop: _sum(rows, edges[start:], panels, costs[-1], out[start:stop]),
        len(out),
        len(rows) * costs.size / 8,
    )
    return torch.from_numpy(out)


@compiled
def _sum(points: Any, offsets: Any, panels: Any, constants: Any, out: Any) -> None:
    n_dims, n_padded = points.shape[1], len(constants)
    length = 2 * n_dims + -2 * n_dims % 16
    terms, costs = np.zeros((TILE, length), _F), np.empty((TILE, n_padded), _F)
    sums, masses = np.empty((n_padded, length), _F), np.empty(n_padded, _F)
    near, shares, lanes = np.empty(n_padded, np.int32), np.empty(n_padded, _F), np.empty(16, _F)
    for run in range(len(out)):
        sums[:], masses[:] = 0, 0
        for first in range(offsets[run], offsets[run + 1], TILE):
            n_rows = min(TILE, offsets[run + 1] - first)
            for row in range(n_rows):
                point, linear, squared = points[first + row], terms[row], terms[row, n_dims:]
                for dimension in range(n_dims):
                    linear[dimension] = point[dimension]
                    squared[dimension] = point[dimension] * point[dimension]
            multiply(terms, panels, constants, costs)
            for row in range(n_rows):
                count = _posteriors(costs[row], near, shares, lanes)
                for place in range(count):
                    masses[near[place]] += shares[place]
                    share, start = splat(shares[place], 16), near[place] * length
                    for step in range(0, length, 16):
                        term = share * load(terms, row * length + step, 16)
                        store(sums, start + step, load(sums, start + step, 16) + term)
        for gaussian in range(out.shape[1]):
            for term in range(2 * n_dims):
                out[run, gaussian, term] = sums[gaussian, term]
            out[run, gaussian, 2 * n_dims] = masses[gaussian]


@inlined
def _posteriors(costs: Any, near: Any, shares: Any, lanes: Any) -> int:
    """Write the Gaussians whose posterior is above 0 and those posteriors, and count them."""
    lowest = load(costs, 0, 16)
    for start in range(16, len(costs), 16):
        lowest = minimum(lowest, load(costs, start, 16))
    store(lanes, 0, lowest)
    least = lanes[0]
    for value in lanes:
        least = min(least, value)
    count = within(least - _F(LOG_CUTOFF), costs, near)
    for place in range(count):
        shares[place] = least - costs[near[place]]
    total = _F(0)
    for place in range(count):
        shares[place] = max(_exp(shares[place]) - _F(CUTOFF), _F(0))
        total += shares[place]
    for place in range(count):
        shares[place] /= total
    return count


@inlined
def _exp(power: Any) -> Any:
    """The 16th power of a short series, which vectorises. Its absolute error is about 1e-6."""
    small = power * _F(1 / 16)
    value = _F(1) + small * _F(1 / 6)
    for order in (5, 4, 3, 2, 1):
        value = _F(1) + small * _F(1 / order) * value
    for _ in range(4):
        value *= value
    return value
