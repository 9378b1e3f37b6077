"""faiss lists each mode's neighbours, and only those are summed.

Among many wide points, faiss's full product and its lists would dominate. There, lower bounds rule
out most points, and the rest are measured and summed in one pass.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.devices import CPU
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.nearest import Vectors
from codebooklearn.kernels.nearest.bounds import (
    TILE,
    float_panels,
    layout_of,
    multiply,
    padded,
    sketch,
    squared_distance,
    surely_within,
    within,
)
from codebooklearn.kernels.shift.radius_search import radius_search
from codebooklearn.kernels.simd import LANES, compiled, load, splat, store
from codebooklearn.kernels.weighted_sums import weighted_sums

_MANY_POINTS, _WIDE = 8192, 32
_BLOCK = 256  # points, which stay in the cache while every mode visits them
_PARTS = 8  # of the points; fixed, so that the sums do not depend on the threads


def shift(modes: Tensor, points: Vectors, weights: Tensor, radius: float, falloff: float) -> Tensor:
    if len(points) >= _MANY_POINTS and modes.shape[1] >= _WIDE:
        return in_chunks(
            lambda rows: _by_bounds(modes[rows], points, weights, radius, falloff),
            len(modes),
            8 * _PARTS * modes.shape[1],
            CPU,
        )

    def sums(rows: slice) -> Tensor:
        pairs, is_within = radius_search(modes[rows], points.vectors, radius)
        shares = weights.index_select(0, pairs.columns) * is_within
        if falloff:
            shares *= (-falloff * pairs.values).exp()
        return weighted_sums(pairs.with_values(shares), points.vectors)

    return in_chunks(sums, len(modes), 4 * len(points), CPU)


def _by_bounds(
    modes: Tensor, points: Vectors, weights: Tensor, radius: float, falloff: float
) -> Tensor:
    layout, n_dims = layout_of(points), modes.shape[1]
    own = (
        padded(modes),
        *sketch(modes.numpy(), layout.centre, layout.axes, layout.sketches.shape[1] - 1),
    )
    if "panels" not in points.prepared:
        points.prepared["panels"] = float_panels(layout.sketches)
    theirs = (layout.vectors, points.prepared["panels"], layout.norms, weights.numpy())
    kernel = np.float32(min(radius**2, 1e37)), np.float32(falloff)
    sums = np.zeros((_PARTS, len(modes), layout.vectors.shape[1] + 1), np.float32)
    split_over_threads(
        lambda start, stop: _accumulate(*own, *theirs, *kernel, start, stop, sums),
        _PARTS,
        layout.sketches.numel() * len(modes),
    )
    return torch.from_numpy(sums.sum(0)[:, [*range(n_dims), -1]])


@compiled
def _accumulate(
    modes: Any, own_sketches: Any, own_norms: Any, points: Any, sketches: Any,
    norms: Any, weights: Any,
    limit: Any, falloff: Any, first_part: int, last_part: int, sums: Any,
) -> None:  # fmt: skip
    near, shares = np.empty(_BLOCK, np.int32), np.empty(_BLOCK, np.float32)
    unsure = np.empty(_BLOCK, np.int32)
    for part in range(first_part, last_part):
        for first in range(part * _BLOCK, len(points), _PARTS * _BLOCK):
            block, block_norms = points[first : first + _BLOCK], norms[first : first + _BLOCK]
            panels = sketches[first // LANES : (first + _BLOCK) // LANES]
            bounds = np.empty((TILE, len(block_norms)), np.float32)
            for mode in range(len(modes)):
                if mode % TILE == 0:
                    multiply(own_sketches[mode:], panels, block_norms, bounds)
                own_bounds, room, count = bounds[mode % TILE], limit - own_norms[mode], 0
                if not falloff:  # a flat kernel needs no distance for what is surely inside
                    tail = own_sketches[mode, sketches.shape[1] - 1]
                    count = surely_within(
                        room, own_bounds, own_norms[mode], tail, block_norms, panels, near
                    )
                    for point in near[:count]:
                        own_bounds[np.uint32(point)] = np.nan
                for point in unsure[: within(room, own_bounds, unsure)]:
                    distance = squared_distance(modes[mode], block, point)
                    near[count], shares[count] = point, distance
                    count += distance <= limit
                if count:
                    _add(block, weights[first:], falloff, near[:count], shares, sums[part, mode])


@compiled
def _add(points: Any, weights: Any, falloff: Any, near: Any, shares: Any, out: Any) -> None:
    """Add the points `near` to `out`. `shares` comes in as their squared distances."""
    n_dims, mass = points.shape[1], np.float32(0)
    for place, point in enumerate(near):
        share = weights[np.uint32(point)]
        if falloff:
            share *= np.exp(-falloff * shares[place])
        shares[place] = share
        mass += share
    out[n_dims] += mass
    for offset in range(0, n_dims & -64, 64):
        moment = splat(0, 64)
        for place, point in enumerate(near):
            moment += splat(shares[place], 64) * load(points, point * n_dims + offset, 64)
        store(out, offset, load(out, offset, 64) + moment)
    for place, point in enumerate(near):
        for dimension in range(n_dims & -64, n_dims):
            out[dimension] += shares[place] * points[point, dimension]
