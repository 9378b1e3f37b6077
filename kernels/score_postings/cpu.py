"""One pass over each posting list, straight into the scores.

The lists may be mapped from a file that is too large to check, so each index is checked here.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.checks import check_intact
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.simd import arrays_of, compiled, count_bits, inlined, prefetch

_RUN, _BUCKETS = 512, 2048


def score_postings(
    queries: SparseRows,
    query_codes: Tensor,
    weights: Tensor,
    lists: SparseRows,
    codes: Tensor,
    agreement: Tensor,
    multiply: bool,
) -> Tensor:
    scores = np.zeros((len(queries), lists.n_columns), np.float32)
    offsets, *entries = (
        part.numpy() for part in (queries.offsets, queries.columns, queries.values)
    )
    inputs = (
        *entries,
        query_codes.numpy(),
        weights.numpy(),
        *arrays_of(lists),
        codes.numpy(),
        agreement.numpy(),
    )
    split_over_threads(
        lambda start, stop: check_intact(
            _score(offsets[start:], *inputs, multiply, scores[start:stop]), "the posting lists"
        ),
        len(queries),
        4 * len(weights) * lists.mean_length,
    )
    return torch.from_numpy(scores)


@compiled
def _score(
    query_offsets: Any, query_lists: Any, query_values: Any, query_codes: Any, weights: Any,
    offsets: Any, photos: Any, values: Any, codes: Any, agreement: Any, multiply: bool, scores: Any,
) -> bool:  # fmt: skip
    """Add to `scores`, and say whether every index was in range."""
    n_parts = codes.shape[1]
    agreeing, shares = np.empty(_RUN, np.uint64), np.empty(_RUN, np.float32)
    for query in range(len(scores)):
        row = scores[query]
        # In order of word, the lists are read from one end of the index to the other.
        first_entry, end_entry = query_offsets[query], query_offsets[query + 1]
        in_order = first_entry + _order_of(query_lists[first_entry:end_entry], len(offsets))
        for turn, entry in enumerate(in_order):
            prefetch(offsets, query_lists[in_order[min(turn + 8, len(in_order) - 1)]])
            upcoming = query_lists[in_order[min(turn + 2, len(in_order) - 1)]]
            start, stop = offsets[upcoming], min(offsets[upcoming + 1], offsets[upcoming] + _RUN)
            for part in range(start * n_parts, stop * n_parts, 16):
                prefetch(codes, part)
            for posting in range(start, stop, 32):
                prefetch(photos, posting)
                prefetch(values, posting)
            own, weight, which = query_values[entry], weights[entry], query_lists[entry]
            if not weight:
                continue
            last, best, end = -1, np.float32(0), offsets[which + 1]
            if not 0 <= offsets[which] <= end <= len(photos):
                return False
            for first in range(offsets[which], end, _RUN):
                # Which postings agree cannot be foreseen, so they are picked out without a branch.
                count = np.uint64(0)
                for posting in range(np.uint64(first), np.uint64(min(first + _RUN, end))):
                    share = agreement[distance_between(query_codes, entry, codes, posting)]
                    agreeing[count], shares[count] = posting, share
                    count += np.uint64(share > 0)
                for place in range(count):
                    photo, theirs = photos[agreeing[place]], values[agreeing[place]]
                    vote = own * theirs if multiply else min(own, theirs)
                    vote *= weight * shares[place]
                    if photo != last:
                        if photo >= len(row):
                            return False
                        last, best = photo, np.float32(0)
                    if vote > best:
                        row[photo] += vote - best
                        best = vote
    return True


@compiled
def _order_of(lists: Any, n_lists: int) -> Any:
    """The places of the entries that have a list, roughly sorted by it: counted into buckets."""
    starts, scale = np.zeros(_BUCKETS + 1, np.int64), _BUCKETS / n_lists
    for which in lists:
        if which >= 0:
            starts[int(which * scale) + 1] += 1
    starts = starts.cumsum()
    order = np.empty(starts[-1], np.int64)
    for place, which in enumerate(lists):
        if which >= 0:
            order[starts[int(which * scale)]] = place
            starts[int(which * scale)] += 1
    return order


@inlined
def distance_between(left: Any, row: int, right: Any, other: int) -> Any:
    """The Hamming distance of two codes of up to 256 bits. A fixed count lets the loop unroll."""
    distance = 0
    for part in range(4):
        if part < left.shape[1]:
            distance += count_bits(left[np.uint64(row), part] ^ right[np.uint64(other), part])
    return np.uint64(distance)
