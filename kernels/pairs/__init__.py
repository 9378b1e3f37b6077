"""Tentative matches: a query's and some photos' entries that share a word and have near codes."""

import torch
from torch import Tensor

from codebooklearn.core.sparse import SparseRows, expand_runs
from codebooklearn.kernels.dispatch import primitive
from codebooklearn.kernels.scan import hamming


@primitive
def pairs(
    words: Tensor, codes: Tensor, query: SparseRows, query_codes: Tensor, limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair's entry of `words`, its entry of the query, and their Hamming distance <= `limit`.

    `query` has a row for each word, whose columns are the query's entries of that word.
    """
    lengths = query.lengths.index_select(0, words)
    shared = lengths.nonzero()[:, 0]
    runs, places = expand_runs(query.offsets[words[shared]], lengths[shared])
    theirs, ours = shared[runs], query.columns[places].long()
    distances = hamming(query_codes[ours], codes[theirs])
    near = torch.nonzero(distances <= limit)[:, 0]
    return theirs[near], ours[near], distances[near]
