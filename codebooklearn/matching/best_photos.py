"""Selecting each query's best photos from its scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.sparse import where_true
from codebooklearn.matching.ids import Id, id_order
from codebooklearn.matching.segment_list import SegmentList


class Ranking(NamedTuple):
    """One query's best photos, best first."""

    rows: Integers
    scores: NDArray[np.float32]


def best_photos(
    scores: Tensor, segment_list: SegmentList, k: int, excluded: Sequence[Sequence[Id]]
) -> list[Ranking]:
    """Find the best `k` photos that score above 0 in each row. Ties go to the lowest id."""
    n_queries, n_photos = scores.shape
    if not n_queries or not n_photos:
        return [Ranking(np.empty(0, np.int64), np.empty(0, np.float32))] * n_queries
    wanted = min(k + max(map(len, excluded)), n_photos)
    # The lowest of the best scores in a sample of the photos is a lower bound for those wanted. Few
    # scores reach it, and only those are copied to the host and ranked.
    sample = scores[:, :: max(1, n_photos // (1024 * wanted))]
    floors = sample.topk(wanted, sorted=False).values.amin(1, keepdim=True).clamp(min=1e-30)
    above = where_true(scores >= floors)
    query_index, rows = np.divmod(as_numpy(above), n_photos)
    cuts = np.searchsorted(query_index, np.arange(1, n_queries))
    shortlists = map(Ranking, np.split(rows, cuts), np.split(as_numpy(scores.take(above)), cuts))
    return [
        _best_of(shortlist, segment_list, k, set(left_out))
        for shortlist, left_out in zip(shortlists, excluded, strict=True)
    ]


def _best_of(shortlist: Ranking, segment_list: SegmentList, k: int, left_out: set[Id]) -> Ranking:
    rows, scores = shortlist
    if len(rows) > (wanted := k + len(left_out)):
        is_high = scores >= np.partition(scores, -wanted)[-wanted]
        rows, scores = rows[is_high], scores[is_high]
    ids = segment_list.ids_at(rows)
    order = sorted(
        (rank for rank, name in enumerate(ids) if name not in left_out),
        key=lambda rank: (-scores[rank], id_order(ids[rank])),
    )[:k]
    return Ranking(rows[order], scores[order])
