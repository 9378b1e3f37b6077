"""One pass over each posting list, straight into the scores."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.devices import split_over_threads
from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.simd import arrays_of, compiled, count_bits, prefetch


def scan(
    queries: SparseRows,
    query_codes: Tensor,
    weights: Tensor,
    lists: SparseRows,
    codes: Tensor,
    agreement: Tensor,
    multiply: bool,
) -> Tensor:
    scores = np.zeros((len(queries), lists.n_columns), np.float32)
    offsets, *entries = arrays_of(queries)
    inputs = (
        *entries,
        query_codes.numpy(),
        weights.numpy(),
        *arrays_of(lists),
        codes.numpy(),
        agreement.numpy(),
    )
    split_over_threads(
        lambda start, stop: _score(offsets[start:], *inputs, multiply, scores[start:stop]),
        len(queries),
        4 * len(weights) * lists.mean_length,
    )
    return torch.from_numpy(scores)


@compiled
def _score(
    query_offsets: Any, query_lists: Any, query_values: Any, query_codes: Any, weights: Any,
    offsets: Any, photos: Any, values: Any, codes: Any, agreement: Any, multiply: bool, scores: Any,
) -> None:  # fmt: skip
    n_parts = codes.shape[1]
    for query in range(len(scores)):
        row = scores[query]
        for entry in range(query_offsets[query], query_offsets[query + 1]):
            upcoming = offsets[query_lists[min(entry + 2, len(query_lists) - 1)]]
            prefetch(photos, upcoming)
            prefetch(values, upcoming)
            prefetch(codes, upcoming * n_parts)
            own, weight, which = query_values[entry], weights[entry], query_lists[entry]
            if not weight:
                continue
            last, best = -1, np.float32(0)
            for posting in range(np.uint64(offsets[which]), np.uint64(offsets[which + 1])):
                distance = 0
                for part in range(n_parts):
                    distance += count_bits(query_codes[entry, part] ^ codes[posting, part])
                share = agreement[np.uint64(distance)]
                if share:
                    theirs = values[posting]
                    vote = own * theirs if multiply else min(own, theirs)
                    vote *= weight * share
                    if photos[posting] != last:
                        last, best = photos[posting], np.float32(0)
                    if vote > best:
                        row[photos[posting]] += vote - best
                        best = vote
