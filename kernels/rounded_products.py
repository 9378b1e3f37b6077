"""Matrix products of rows that are rounded to int16, for the CPU.

A processor multiplies twice as many int16 values at once as floats. Each row is scaled to a length
of 32,767 before it is rounded, so by Cauchy-Schwarz no sum can overflow an int32, whatever outliers
the row holds. Two neighbouring values travel together in one int32.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from codebooklearn.kernels.simd import LANES, as_floats, compiled, load, pair_products, splat, store

TILE = 6
"""The rows that are multiplied at once."""

_LENGTH = 32_767


class Panels(NamedTuple):
    """Rounded rows in groups of `LANES`, transposed so that a product reads memory in order."""

    pairs: Any
    scales: Any


def panels_of(rows: Tensor) -> Panels:
    """Round the right-hand factor, and fill its last panel with zeros."""
    n_rows, n_dims = len(rows) + -len(rows) % LANES, rows.shape[1]
    pairs, scales = rounded(np.pad(rows.float().numpy(), ((0, n_rows - len(rows)), (0, 0))), n_dims)
    groups = pairs[:n_rows].reshape(n_rows // LANES, LANES, -1)
    return Panels(np.ascontiguousarray(groups.swapaxes(1, 2)), scales[:n_rows])


def error_of_products(n_dims: int) -> float:
    """The most by which a product can be off, as a share of the product of the rows' lengths."""
    return float(1.01 * n_dims**0.5 / _LENGTH)


@compiled
def rounded(rows: Any, n_dims: int) -> tuple[Any, Any]:
    """Each row's first `n_dims` values as pairs, in whole tiles, and the scale that restores it."""
    n_rows = -(-len(rows) // TILE) * TILE
    values = np.zeros((n_rows, n_dims + n_dims % 2), np.int16)
    scales = np.zeros(n_rows, np.float32)
    for row in range(len(rows)):
        squares = np.float32(0)
        for column in range(n_dims):
            squares += rows[row, column] * rows[row, column]
        scales[row] = np.sqrt(squares) / np.float32(_LENGTH)
        factor = np.float32(1) / max(scales[row], np.float32(1e-30))
        for column in range(n_dims):
            values[row, column] = np.int32(np.rint(rows[row, column] * factor))
    return values.view(np.int32), scales


@compiled
def multiply_rounded(pairs: Any, scales: Any, right: Panels, initial: Any, out: Any) -> None:
    """out = initial + left @ rightᵀ. A panel stays in the cache, and a tile's sums in registers."""
    panels, right_scales = right
    depth, stride = pairs.shape[1], out.shape[1]
    for panel in range(len(panels)):
        for first in range(0, len(pairs), TILE):
            top = np.uint64(first)
            a = b = c = d = e = f = load(panels, 0, LANES) - load(panels, 0, LANES)
            for step in range(np.uint64(depth)):
                factors = load(panels, (panel * depth + np.int64(step)) * LANES, LANES)
                a += pair_products(pairs[top, step], factors)
                b += pair_products(pairs[top + np.uint64(1), step], factors)
                c += pair_products(pairs[top + np.uint64(2), step], factors)
                d += pair_products(pairs[top + np.uint64(3), step], factors)
                e += pair_products(pairs[top + np.uint64(4), step], factors)
                f += pair_products(pairs[top + np.uint64(5), step], factors)
            theirs, added = (
                load(right_scales, panel * LANES, LANES),
                load(initial, panel * LANES, LANES),
            )
            for row, sums in ((0, a), (1, b), (2, c), (3, d), (4, e), (5, f)):
                products = as_floats(sums) * theirs * splat(scales[top + np.uint64(row)], LANES)
                store(out, (first + row) * stride + panel * LANES, added + products)
