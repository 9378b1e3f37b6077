"""Points are taken in order of their best parent, so that neighbours find the words in cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.nearest import Vectors
from codebooklearn.kernels.nearest.bits import are_bits, packed, step_by_bits
from codebooklearn.kernels.nearest.bounds import blank_point, padded, squared_distance
from codebooklearn.kernels.nearest.cpu import offer
from codebooklearn.kernels.simd import arrays_of, compiled, prefetch

_AHEAD = 8  # words between asking memory for one and measuring it
_TO_FETCH = 16  # what finding a word in memory costs, counted in operations


def beam(
    points: Tensor, parents: Tensor, links: SparseRows, words: Vectors, k: int
) -> tuple[Tensor, Tensor]:
    if are_bits(points, words):
        step, rows, vectors = step_by_bits, packed(points), words.prepared["bits"]
    else:
        if "padded" not in words.prepared:
            words.prepared["padded"] = padded(words.vectors)
        step, rows, vectors = _step, points.numpy(), words.prepared["padded"]
    order = parents[:, 0].numpy().argsort()
    ids, distances = np.empty((len(points), k), np.int32), np.empty((len(points), k), np.float32)
    inputs = (rows, parents.contiguous().numpy(), *arrays_of(links)[:2], vectors)
    split_over_threads(
        lambda start, stop: step(*inputs, order[start:stop], ids, distances),
        len(points),
        parents.numel() * links.mean_length * (_TO_FETCH + rows.shape[1] * rows.itemsize / 4),
    )
    return torch.from_numpy(ids), torch.from_numpy(distances)


@compiled
def _step(
    points: Any,
    parents: Any,
    offsets: Any,
    children: Any,
    vectors: Any,
    order: Any,
    ids: Any,
    distances: Any,
) -> None:
    n_dims = vectors.shape[1]
    point = blank_point(vectors)
    is_listed = np.zeros(len(vectors), np.uint8)
    candidates = np.empty(len(vectors) + _AHEAD, np.uint32)
    for row in order:
        for dimension in range(points.shape[1]):
            point[dimension] = points[row, dimension]
        count = np.uint64(0)
        for parent in parents[row]:
            if parent >= 0:
                for entry in range(np.uint64(offsets[parent]), np.uint64(offsets[parent + 1])):
                    candidates[count] = child = children[entry]
                    count += np.uint64(1 - is_listed[child])
                    is_listed[child] = 1
        best_ids, best = ids[row], distances[row]
        best_ids[:], best[:] = -1, np.inf
        limit = best[-1]
        for place in range(count):
            prefetch(vectors, np.int64(candidates[place + np.uint64(_AHEAD)]) * n_dims)
            word = candidates[place]
            is_listed[word] = 0
            distance = squared_distance(point, vectors, np.int64(word))
            if distance <= limit:
                offer(word, distance, best_ids, best)
                limit = best[-1]
