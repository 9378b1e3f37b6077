"""Products of sparse rows with a vector. They sum in the vector's precision, in a fixed order."""

from torch import Tensor

from codebooklearn.core.sparse import SparseRows, sum_runs
from codebooklearn.kernels.dispatch import primitive


@primitive
def matvec(rows: SparseRows, vector: Tensor, transpose: bool = False) -> Tensor:
    """rows @ vector, or rowsᵀ @ vector."""
    rows = rows.transposed if transpose else rows
    return sum_runs(rows.values * vector[rows.columns], rows.offsets).to(vector.dtype)
