"""Exact search that measures only the words whose lower bound could still win."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.nearest import Vectors
from codebooklearn.kernels.nearest.bits import are_bits, every_word
from codebooklearn.kernels.nearest.bounds import (
    TILE,
    blank_point,
    layout_of,
    sketch,
    squared_distance,
    within,
)
from codebooklearn.kernels.rounded_products import (
    error_of_products,
    multiply_rounded,
    panels_of,
    rounded,
)
from codebooklearn.kernels.simd import compiled, inlined, load, minimum, store

_BATCH = 4 * TILE  # points whose bounds are computed at once


def nearest(points: Tensor, words: Vectors, k: int) -> tuple[Tensor, Tensor]:
    if are_bits(points, words):
        from codebooklearn.kernels.beam.cpu import beam  # which imports this module

        return beam(points, *every_word(len(points), len(words)), words, k)
    layout, rows = layout_of(words), points.contiguous().numpy()
    if "rounded" not in words.prepared:
        words.prepared["rounded"] = panels_of(layout.sketches)
    # Rounding moves 2 x·w by less than this share of |x|² + |w|², so the bounds give that up.
    n_head = layout.sketches.shape[1] - 1
    kept = np.float32(1 - error_of_products(n_head + 1))
    inputs = (
        layout.vectors,
        layout.centre,
        layout.axes,
        n_head,
        words.prepared["rounded"],
        kept * layout.norms,
        kept,
    )
    ids, distances = np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32)
    split_over_threads(
        lambda start, stop: _search(
            rows[start:stop], *inputs, ids[start:stop], distances[start:stop]
        ),
        len(rows),
        len(rows) * layout.sketches.numel() / 8,
    )
    return torch.from_numpy(ids), torch.from_numpy(distances)


@compiled
def _search(
    points: Any,
    vectors: Any,
    centre: Any,
    axes: Any,
    n_head: int,
    sketches: Any,
    norms: Any,
    kept: Any,
    ids: Any,
    distances: Any,
) -> None:
    # A bound lacks its point's own norm. Longer rows keep the batch out of one set of the cache.
    bounds = np.empty((_BATCH, len(norms) + 16), np.float32)
    point = blank_point(vectors)
    minima = np.empty(64, np.float32)
    shortlist = np.empty(len(norms), np.int32)
    for row in range(len(points)):
        if row % _BATCH == 0:
            own_sketches, own_norms = sketch(points[row : row + _BATCH], centre, axes, n_head)
            pairs, scales = rounded(own_sketches, n_head + 1)
            multiply_rounded(pairs, scales, sketches, norms, bounds)
        for dimension in range(len(centre)):
            point[dimension] = points[row, dimension]
        best_ids, best, row_bounds = ids[row], distances[row], bounds[row % _BATCH, : len(norms)]
        best_ids[:], best[:] = len(vectors), np.inf
        # The words with the lowest bounds set a tight limit, which few others then pass.
        limit = _limit_passing(len(best), row_bounds, minima)
        for _ in range(2):
            for place in range(within(limit, row_bounds, shortlist)):
                word = shortlist[place]
                if word < len(vectors):
                    row_bounds[word] = np.nan  # passes no later limit
                    distance = squared_distance(point, vectors, word)
                    if distance <= best[-1]:
                        offer(word, distance, best_ids, best)
            limit = best[-1] - kept * own_norms[row % _BATCH]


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
