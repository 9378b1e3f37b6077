"""Pairs are measured as they are met, and only the near ones are written."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.scan.cpu import distance_between
from codebooklearn.kernels.simd import arrays_of, compiled


def pairs(
    words: Tensor, codes: Tensor, query: SparseRows, query_codes: Tensor, limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    offsets, entries, _ = arrays_of(query)
    inputs = (words.numpy(), codes.numpy(), offsets, entries, query_codes.numpy(), limit)
    found = np.empty((3, len(words)), np.int64)
    if (count := _list(*inputs, found)) > len(words):
        _list(*inputs, found := np.empty((3, count), np.int64))
    theirs, ours, distances = torch.from_numpy(found[:, :count])
    return theirs, ours, distances


@compiled
def _list(
    words: Any, codes: Any, offsets: Any, entries: Any, query_codes: Any, limit: int, found: Any
) -> int:
    """Write as many pairs as there is room for, and count them all."""
    count = 0
    for theirs, word in enumerate(words):
        for place in range(np.uint64(offsets[word]), np.uint64(offsets[word + 1])):
            ours = entries[place]
            distance = np.int64(distance_between(query_codes, ours, codes, theirs))
            if distance <= limit:
                if count < found.shape[1]:
                    found[0, count], found[1, count], found[2, count] = theirs, ours, distance
                count += 1
    return count
