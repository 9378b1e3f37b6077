"""Triplets (i, j, k) of photos, in which j is of the class of the anchor i and k is not."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.arrays import Array, Integers, as_tensor
from codebooklearn.core.checks import MAX_TRIPLETS
from codebooklearn.core.dense import Rows
from codebooklearn.core.errors import InputError
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.ranking import largest
from codebooklearn.core.transfers import to_device
from codebooklearn.similarity import Similarity

NEAREST_OF_CLASS, NEAREST_OF_OTHERS = 15, 100


def as_triplets(triplets: Array, n_rows: int, device: torch.device) -> Tensor:
    """Check the caller's triplets, and return them as a tensor of row indices."""
    shape = tuple(np.shape(triplets))
    if len(shape) != 2 or shape[1] != 3 or not 0 < shape[0] <= MAX_TRIPLETS:
        raise InputError(
            f"triplets must be 1 to {MAX_TRIPLETS:,} rows of (i, j, k), not of shape {shape}"
        )
    given = as_tensor(triplets, "triplets", device)
    indices = given.long()
    if ((indices != given) | (indices < 0) | (indices >= n_rows)).any():
        raise InputError(
            f"triplets must hold row numbers of the histograms, from 0 to {n_rows - 1}"
        )
    return indices


def random_triplets(labels: Integers, n: int, rng: np.random.Generator) -> Integers:
    """Draw triplets as the paper does: j is any photo of i's class, and k any of another."""
    by_class, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    rank = np.argsort(by_class)
    anchors = _anchors(labels, n, rng)
    first, size = (sizes.cumsum() - sizes)[labels[anchors]], sizes[labels[anchors]]
    near = first + (rank[anchors] - first + rng.integers(1, size)) % size
    far = (first + size + rng.integers(len(labels) - size)) % len(labels)
    return np.column_stack([anchors, by_class[near], by_class[far]])


def local_triplets(
    histograms: Rows, labels: Integers, n: int, rng: np.random.Generator, similarity: Similarity
) -> Integers:
    """Draw triplets among each anchor's nearest neighbours, since those decide a kNN vote."""
    device = histograms.device
    classes = to_device(labels, device)
    anchors = _anchors(labels, n, rng)
    size = np.bincount(labels)[labels[anchors]]
    ranks = [
        rng.integers(np.minimum(size - 1, NEAREST_OF_CLASS)),
        rng.integers(np.minimum(len(labels) - size, NEAREST_OF_OTHERS)),
    ]

    def neighbours(rows: slice) -> Tensor:
        similarities = similarity.matrix(histograms[rows], histograms, device)
        similarities.diagonal(rows.start).fill_(-torch.inf)
        same = classes[rows, None] == classes
        return torch.stack(
            [
                largest(similarities.where(kind, -torch.inf), NEAREST_OF_OTHERS)[1]
                for kind in (same, ~same)
            ],
            dim=1,
        )

    table: Any = in_chunks(neighbours, len(labels), 32 * len(labels), device).cpu().numpy()
    return np.column_stack([anchors, table[anchors, 0, ranks[0]], table[anchors, 1, ranks[1]]])


def _anchors(labels: Integers, n: int, rng: np.random.Generator) -> Integers:
    """Draw `n` anchors, using every photo whose class has another photo equally often."""
    eligible = np.flatnonzero(np.bincount(labels)[labels] > 1)
    if not len(eligible):
        raise InputError("every class has one photo, so there are no triplets: give some class two")
    return np.sort(np.resize(rng.permutation(eligible), n))
