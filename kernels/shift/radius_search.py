"""All the points within a radius of each query, on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.devices import CPU
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.platforms import faiss_is_safe
from codebooklearn.core.sparse import SparseRows


def radius_search(queries: Tensor, points: Tensor, radius: float) -> tuple[SparseRows, Tensor]:
    """Squared distances from each query to the points near it, and which are within the radius.

    The search expands |x - y|², which loses digits, so it is asked for a little more, and the pairs
    that could be on either side are measured again.
    """
    limit = min(radius**2, 1e37)
    doubt = 4e-6 * (float(queries.square().sum(1).max()) + limit)
    pairs = (_by_faiss if faiss_is_safe() else _by_torch)(queries, points, limit + doubt)
    offsets, distances = pairs.offsets, pairs.values

    unsure = (distances > (limit - doubt if doubt < 1e-3 * limit else -1)).nonzero()[:, 0]
    query_index = torch.searchsorted(offsets, unsure, right=True) - 1
    distances[unsure] = in_chunks(
        lambda rows: (
            (queries[query_index[rows]] - points[pairs.columns[unsure[rows]]]).square().sum(1)
        ),
        len(unsure),
        12 * points.shape[1],
        CPU,
    )
    return pairs, distances <= limit


def _by_faiss(queries: Tensor, points: Tensor, limit: float) -> SparseRows:
    import faiss

    def copied(pointer: Any, length: int, dtype: type) -> Tensor:
        return torch.from_numpy(
            faiss.rev_swig_ptr(pointer, length).astype(dtype) if length else np.empty(0, dtype)
        )

    found = faiss.RangeSearchResult(len(queries))
    ours, theirs = (faiss.swig_ptr(part.numpy()) for part in (queries, points))
    faiss.range_search_L2sqr(ours, theirs, points.shape[1], len(queries), len(points), limit, found)
    offsets = copied(found.lims, len(queries) + 1, np.int64)
    distances = copied(found.distances, int(offsets[-1]), np.float32)
    return SparseRows(
        offsets, copied(found.labels, len(distances), np.int32), distances, len(points)
    )


def _by_torch(queries: Tensor, points: Tensor, limit: float) -> SparseRows:
    distances = torch.cdist(queries, points).square_()
    is_near = distances < limit
    return SparseRows.from_dense(is_near).with_values(distances[is_near])
