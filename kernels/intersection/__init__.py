"""The histogram intersection of every pair of sparse rows."""

import torch
from torch import Tensor

from codebooklearn.core.memory import in_chunks
from codebooklearn.core.sparse import SparseRows, sum_runs
from codebooklearn.kernels.dispatch import primitive


@primitive
def intersection(left: SparseRows, right: SparseRows) -> Tensor:
    """The float32 matrix of Σ min(left[i], right[j]), for positive float32 values."""

    def against(others: slice) -> Tensor:
        panel = right[others].dense().T.contiguous()

        def block(rows: slice) -> Tensor:
            part = left[rows]
            return sum_runs(torch.minimum(part.values[:, None], panel[part.columns]), part.offsets)

        return in_chunks(block, len(left), 8 * left.mean_length * panel.shape[1], left.device).T

    return in_chunks(against, len(right), 8 * right.n_columns, left.device).T.contiguous()
