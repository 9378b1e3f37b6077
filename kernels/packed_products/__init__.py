"""The dot products of a few queries with many packed rows."""

from torch import Tensor

from codebooklearn.core.dense import DenseRows
from codebooklearn.core.memory import in_chunks
from codebooklearn.kernels.dispatch import primitive


@primitive
def packed_products(queries: Tensor, rows: DenseRows) -> Tensor:
    """queries @ rowsᵀ, for float32 queries and rows that have `scales`."""
    return in_chunks(
        lambda part: rows[part].dense() @ queries.T, len(rows), 32 * rows.n_columns, rows.device
    ).T
