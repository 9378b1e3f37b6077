"""Exact search that multiplies only a few dimensions.

Split a centred vector into its head, along the words' leading principal axes, and its tail. Then

    |x - w|² = |x|² + |w|² - 2 head(x)·head(w) - 2 tail(x)·tail(w)
            >= |x|² + |w|² - 2 head(x)·head(w) - 2 |tail(x)| |tail(w)|,

a product over the head and one more dimension. Only the few words whose bound does not exceed the
best distance so far are measured in full.
"""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from codebooklearn.core.devices import split_over_threads
from codebooklearn.kernels.nearest import Words
from codebooklearn.kernels.simd import (
    LANES,
    at_most,
    compiled,
    inlined,
    load,
    lowest_bit,
    minimum,
    splat,
    squares,
    store,
    total,
)

TILE = 6
_HEAD_VARIANCE = 0.96
_SLACK = 3e-5  # loosens the bound by more than float32 can round it


class _Layout(NamedTuple):
    vectors: Any  # (words, width padded to 16)
    centre: Any
    axes: Any  # panels of the principal axes
    sketches: Any  # panels of -2 [head(w), |tail(w)|]
    norms: Any  # |w|², infinite in the padding


def nearest(points: Tensor, words: Words, k: int) -> tuple[Tensor, Tensor]:
    if "cpu" not in words.prepared:
        words.prepared["cpu"] = _lay_out(words.vectors)
    layout = cast(_Layout, words.prepared["cpu"])
    rows = points.numpy()
    ids, distances = np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32)
    split_over_threads(
        lambda start, stop: _search(
            rows[start:stop], *layout, ids[start:stop], distances[start:stop]
        ),
        len(rows),
        len(rows) * layout.sketches.size / 8,
    )
    return torch.from_numpy(ids), torch.from_numpy(distances)


def padded(vectors: Tensor) -> Any:
    """The rows as `squared_distance` reads them: in whole vectors of 16."""
    spare = -vectors.shape[1] % 16
    return (pad(vectors, (0, spare)) if spare else vectors).numpy()


@inlined
def blank_point(vectors: Any) -> Any:
    """Room for the point of `squared_distance`: int16 beside bytes, so that it is widened once."""
    return np.zeros(vectors.shape[1], vectors.dtype) + np.zeros(vectors.shape[1], np.int16)


@inlined
def squared_distance(point: Any, vectors: Any, word: int) -> Any:
    width = len(point)
    first, whole = word * width, width & -128
    sums = squares(load(point, 0, 16) - load(point, 0, 16))  # zeros, of the right type
    for block in range(0, whole, 128):
        for offset in range(0, 128, 16):  # of a fixed length, so that it is unrolled
            sums += squares(
                load(point, block + offset, 16) - load(vectors, first + block + offset, 16)
            )
    for offset in range(whole, width, 16):
        sums += squares(load(point, offset, 16) - load(vectors, first + offset, 16))
    return np.float32(total(sums))


@inlined
def offer(word: int, distance: Any, ids: Any, distances: Any) -> None:
    """Insert a word in a list sorted by distance and then id, if it belongs there."""
    place = len(ids)
    while place and (
        distance < distances[place - 1]
        or (distance == distances[place - 1] and word < ids[place - 1])
    ):
        place -= 1
        if place + 1 < len(ids):
            ids[place + 1], distances[place + 1] = ids[place], distances[place]
    if place < len(ids):
        ids[place], distances[place] = word, distance


def _lay_out(vectors: Tensor) -> _Layout:
    centre = vectors.float().mean(0)
    centred = (vectors - centre).double()
    sample = centred[:: max(1, len(centred) // 8192)]
    variances, axes = (part.flip(-1) for part in torch.linalg.eigh(sample.T @ sample))
    axes = axes[:, : int((variances.cumsum(0) < _HEAD_VARIANCE * variances.sum()).sum()) + 1]
    heads, norms = centred @ axes, centred.square().sum(1)
    tails = (norms * (1 + _SLACK) - heads.square().sum(1)).sqrt()
    spare = -len(vectors) % 64
    sketches = pad(-2 * torch.column_stack([heads, tails]), (0, 0, 0, spare))
    norms = pad(norms * (1 - _SLACK), (0, spare), value=torch.inf).float()
    return _Layout(
        padded(vectors), centre.numpy(), _panels(axes.T), _panels(sketches), norms.numpy()
    )


def _panels(rows: Tensor) -> Any:
    """Groups of `LANES` rows, each transposed, so that a product reads memory in order."""
    rows = pad(rows.float(), (0, 0, 0, -len(rows) % LANES))
    return rows.reshape(-1, LANES, rows.shape[1]).mT.contiguous().numpy()


@compiled
def _multiply(tile: Any, panels: Any, initial: Any, out: Any) -> None:
    """out = initial + tile @ panelsᵀ, with the sums of the tile's six rows in registers."""
    depth, stride = panels.shape[1], out.shape[1]
    for panel in range(len(panels)):
        column = panel * LANES
        a = b = c = d = e = f = load(initial, column, LANES)
        for step in range(depth):
            factors = load(panels, (panel * depth + step) * LANES, LANES)
            a += splat(tile[0, step], LANES) * factors
            b += splat(tile[1, step], LANES) * factors
            c += splat(tile[2, step], LANES) * factors
            d += splat(tile[3, step], LANES) * factors
            e += splat(tile[4, step], LANES) * factors
            f += splat(tile[5, step], LANES) * factors
        store(out, column, a)
        store(out, column + stride, b)
        store(out, column + 2 * stride, c)
        store(out, column + 3 * stride, d)
        store(out, column + 4 * stride, e)
        store(out, column + 5 * stride, f)


@compiled
def _search(
    points: Any,
    vectors: Any,
    centre: Any,
    axes: Any,
    sketches: Any,
    norms: Any,
    ids: Any,
    distances: Any,
) -> None:
    n_head = sketches.shape[1] - 1
    centred = np.zeros((TILE, len(centre)), np.float32)
    sketch = np.zeros((TILE, len(axes) * LANES + 1), np.float32)
    zeros = np.zeros(len(axes) * LANES, np.float32)
    point_norms = np.zeros(TILE, np.float32)
    bounds = np.empty((TILE, len(norms)), np.float32)  # each less its point's own norm
    point = blank_point(vectors)
    minima = np.empty(64, np.float32)
    shortlist = np.empty(len(norms), np.int32)

    for first in range(0, len(points), TILE):
        n_rows = min(TILE, len(points) - first)
        for row in range(n_rows):
            norm = np.float32(0)
            for dimension in range(len(centre)):
                value = np.float32(points[first + row, dimension]) - centre[dimension]
                centred[row, dimension] = value
                norm += value * value
            point_norms[row] = norm
        _multiply(centred, axes, zeros, sketch)
        for row in range(n_rows):
            tail = point_norms[row] * np.float32(1 + _SLACK)
            for dimension in range(n_head):
                tail -= sketch[row, dimension] * sketch[row, dimension]
            sketch[row, n_head] = np.sqrt(max(tail, 0))
        _multiply(sketch, sketches, norms, bounds)

        for row in range(n_rows):
            for dimension in range(len(centre)):
                point[dimension] = points[first + row, dimension]
            best_ids, best = ids[first + row], distances[first + row]
            best_ids[:], best[:] = len(vectors), np.inf
            row_bounds, own_norm = bounds[row], point_norms[row] * np.float32(1 - _SLACK)
            # The words with the lowest bounds set a tight limit, which few others then pass.
            limit = _limit_passing(len(best), row_bounds, minima)
            for _ in range(2):
                for place in range(_within(limit, row_bounds, shortlist)):
                    word = shortlist[place]
                    if word < len(vectors):
                        row_bounds[word] = np.nan  # passes no later limit
                        distance = squared_distance(point, vectors, word)
                        if distance <= best[-1]:
                            offer(word, distance, best_ids, best)
                limit = best[-1] - own_norm


@inlined
def _limit_passing(k: int, bounds: Any, minima: Any) -> Any:
    """A low limit that at least `k` bounds pass: the k-th least of the minima of 64 lanes."""
    lowest = load(bounds, 0, 64)
    for start in range(64, len(bounds), 64):
        lowest = minimum(lowest, load(bounds, start, 64))
    store(minima, 0, lowest)
    limit = np.float32(-np.inf)
    for _ in range(k):
        following = np.float32(np.inf)
        for value in minima:
            following = min(following, value if value > limit else np.float32(np.inf))
        limit = following
    return limit


@inlined
def _within(limit: Any, bounds: Any, shortlist: Any) -> int:
    """Write the ids of the bounds that pass the limit, and count them."""
    count = 0
    for start in range(0, len(bounds), 64):
        bits = at_most(load(bounds, start, 64), splat(limit, 64))
        while bits:
            shortlist[count] = start + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count
