"""Scoring queries against the posting lists of an inverted file."""

import torch
from torch import Tensor

from codebooklearn.core.memory import map_chunks
from codebooklearn.core.sparse import SparseRows, expand_runs, max_of_runs, offsets_of, where_true
from codebooklearn.kernels.dispatch import primitive


def hamming(left: Tensor, right: Tensor) -> Tensor:
    """The number of bits that differ between rows of int64."""
    bits = left ^ right
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return ((bits * 0x0101010101010101) >> 56).sum(-1)


@primitive
def score_postings(
    queries: SparseRows,
    query_codes: Tensor,
    weights: Tensor,
    lists: SparseRows,
    codes: Tensor,
    agreement: Tensor,
    multiply: bool,
) -> Tensor:
    """Scores of shape (queries, photos).

    A query's columns are rows of `lists`, whose own columns are photos, or -1. Each entry adds,
    for its best posting of each photo, weight · f(its value, the posting's) · agreement[h]. Here f
    is the product or the minimum, and h the Hamming distance of their codes, which may be empty.
    """
    query_index, starts = queries.rows, lists.offsets[queries.columns]
    lengths = (
        (lists.offsets[queries.columns + 1] - starts) * (weights != 0) * (queries.columns >= 0)
    )

    def of(part: slice) -> SparseRows:
        entries, postings = expand_runs(starts[part], lengths[part])
        entries += part.start
        combine = torch.mul if multiply else torch.minimum
        votes = combine(queries.values[entries], lists.values[postings]) * weights[entries]
        votes *= agreement[hamming(query_codes[entries], codes[postings])]
        counted = where_true(votes > 0)
        entries, photos, votes = entries[counted], lists.columns[postings[counted]], votes[counted]
        _, repeats = (entries * lists.n_columns + photos).unique_consecutive(return_counts=True)
        edges = offsets_of(repeats)
        best = max_of_runs(votes, edges)
        shape = (len(queries), lists.n_columns)
        return SparseRows.from_entries(
            query_index[entries[edges[:-1]]], photos[edges[:-1]], shape, best
        )

    scores = weights.new_zeros(len(queries), lists.n_columns)
    for part in map_chunks(
        of, len(starts), 128 * int(lengths.sum()) / max(len(starts), 1), lists.device
    ):
        scores[part.rows, part.columns] += part.values
    return scores
