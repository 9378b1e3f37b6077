"""Lower bounds on distances from a product over only a few dimensions, for the CPU.

Split a centred vector into its head, along the words' leading principal axes, and its tail. Then

    |x - w|² = |x|² + |w|² - 2 head(x)·head(w) - 2 tail(x)·tail(w)
            >= |x|² + |w|² - 2 head(x)·head(w) - 2 |tail(x)| |tail(w)|,

a product of two sketches: the head, and one more dimension. Only the few words whose bound passes
a limit need to be measured in full, so results stay exact.
"""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from codebooklearn.kernels.nearest import Vectors
from codebooklearn.kernels.rounded_products import TILE as TILE
from codebooklearn.kernels.simd import (
    LANES,
    at_most,
    compiled,
    inlined,
    load,
    lowest_bit,
    splat,
    squares,
    store,
    total,
)

_HEAD_VARIANCE = 0.93
_SLACK = 3e-5  # loosens the bound by more than float32 can round it


class Layout(NamedTuple):
    vectors: Any  # see `padded`
    centre: Any
    axes: Any  # panels of the principal axes; none if a head is the whole vector
    sketches: Any  # a row of -2 [head(w), |tail(w)|] for each norm
    norms: Any  # |w|², and infinite up to a multiple of 64


def layout_of(words: Vectors) -> Layout:
    if "bounds" not in words.prepared:
        words.prepared["bounds"] = _lay_out(words.vectors)
    return cast(Layout, words.prepared["bounds"])


@compiled
def sketch(points: Any, centre: Any, axes: Any, n_head: int) -> tuple[Any, Any]:
    """Each point's sketch and |x|², in whole tiles."""
    n_rows = -(-len(points) // TILE) * TILE
    sketches = np.zeros((n_rows, max(len(axes) * LANES, n_head) + 1), np.float32)
    norms = np.zeros(n_rows, np.float32)
    centred = np.zeros((TILE, len(centre)), np.float32)
    zeros = np.zeros(len(axes) * LANES, np.float32)
    for first in range(0, len(points), TILE):
        rows = range(first, min(first + TILE, len(points)))
        for row in rows:
            norm = np.float32(0)
            for dimension in range(len(centre)):
                value = np.float32(points[row, dimension]) - centre[dimension]
                centred[row - first, dimension] = value
                norm += value * value
            norms[row] = norm
        multiply(centred, axes, zeros, sketches[first:])
        for row in range(0 if len(axes) else TILE):
            for dimension in range(n_head):
                sketches[first + row, dimension] = centred[row, dimension]
        for row in rows:
            tail = norms[row] * np.float32(1 + _SLACK)
            for dimension in range(n_head):
                tail -= sketches[row, dimension] * sketches[row, dimension]
            sketches[row, n_head] = np.sqrt(max(tail, 0))
    return sketches, norms * np.float32(1 - _SLACK)


@compiled
def multiply(tile: Any, panels: Any, initial: Any, out: Any) -> None:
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


@inlined
def within(limit: Any, bounds: Any, shortlist: Any) -> int:
    """Write the ids of the bounds that pass the limit, and count them."""
    count = 0
    for start in range(0, len(bounds), 64):
        count = _append(at_most(load(bounds, start, 64), splat(limit, 64)), start, shortlist, count)
    return count


@inlined
def surely_within(
    limit: Any, bounds: Any, own_norm: Any, own_tail: Any, norms: Any, panels: Any, shortlist: Any
) -> int:
    """As `within`, for upper bounds: with opposite tails, 4 |tail(x)| |tail(w)| above the lower."""
    depth, slack, count = panels.shape[1], np.float32(4 * _SLACK), 0
    for panel in range(len(panels)):
        start = panel * LANES
        tails = load(panels, (panel * depth + depth - 1) * LANES, LANES)
        upper = load(bounds, start, LANES) + splat(-2 * own_tail, LANES) * tails
        upper += splat(slack, LANES) * load(norms, start, LANES)
        bits = at_most(upper, splat(limit - slack * own_norm, LANES))
        count = _append(bits, start, shortlist, count)
    return count


@inlined
def _append(bits: int, start: int, shortlist: Any, count: int) -> int:
    while bits:
        shortlist[count] = start + lowest_bit(bits)
        count += 1
        bits &= bits - 1
    return count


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
    n_dims = len(point)
    first, whole = word * n_dims, n_dims & -128
    sums = squares(load(point, 0, 16) - load(point, 0, 16))  # zeros, of the right type
    for block in range(0, whole, 128):
        for offset in range(0, 128, 16):  # of a fixed length, so that it is unrolled
            sums += squares(
                load(point, block + offset, 16) - load(vectors, first + block + offset, 16)
            )
    for offset in range(whole, n_dims, 16):
        sums += squares(load(point, offset, 16) - load(vectors, first + offset, 16))
    return np.float32(total(sums))


def _lay_out(vectors: Tensor) -> Layout:
    centre = vectors.float().mean(0)
    centred = vectors - centre
    axes, norms = _leading_axes(centred), centred.norm(dim=1).square()
    heads = centred @ axes if axes.numel() else centred
    tails = (norms * (1 + _SLACK) - heads.square().sum(1)).clamp(min=0).sqrt()
    spare = -len(vectors) % 64
    sketches = pad(-2 * torch.column_stack([heads, tails]), (0, 0, 0, spare))
    norms = pad(norms * (1 - _SLACK), (0, spare), value=torch.inf).float()
    return Layout(padded(vectors), centre.numpy(), float_panels(axes.T), sketches, norms.numpy())


def _leading_axes(centred: Tensor) -> Tensor:
    """The axes of the heads, or none if projecting a point would cost more than it saves."""
    n_words, n_dims = centred.shape
    if n_words > 2 * n_dims:
        sample = centred[:: max(1, n_words // 8192)].double()
        variances, axes = (part.flip(-1) for part in torch.linalg.eigh(sample.T @ sample))
        n_head = int((variances.cumsum(0) < _HEAD_VARIANCE * variances.sum()).sum()) + 1
        if n_head * (n_words + 2 * n_dims) < n_dims * n_words:
            head: Tensor = axes[:, :n_head].float()
            return head
    return centred.new_empty(n_dims, 0)


def float_panels(rows: Tensor) -> Any:
    """Groups of `LANES` rows, each transposed, so that a product reads memory in order."""
    rows = pad(rows.float(), (0, 0, 0, -len(rows) % LANES))
    return rows.reshape(len(rows) // LANES, LANES, rows.shape[1]).mT.contiguous().numpy()
