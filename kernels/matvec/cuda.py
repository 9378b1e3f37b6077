"""A program for each row: no atomics, so the sums are the same each time."""

import triton
import triton.language as tl
from torch import Tensor

from codebooklearn.core.sparse import SparseRows


def matvec(rows: SparseRows, vector: Tensor, transpose: bool = False) -> Tensor:
    rows = rows.transposed if transpose else rows
    out = vector.new_empty(len(rows))
    entries = (rows.offsets, rows.columns, rows.values)
    kernel[(len(rows),)](*entries, vector.contiguous(), out, **tiling(rows.mean_length))
    return out


def tiling(mean_length: float) -> dict[str, int]:
    return {"BLOCK": 1024, "num_warps": 8} if mean_length > 2048 else {"BLOCK": 128, "num_warps": 1}


@triton.jit
def kernel(offsets, columns, values, vector, out, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    start, end = tl.load(offsets + row), tl.load(offsets + row + 1)
    sums = tl.zeros((BLOCK,), vector.dtype.element_ty)
    while start < end:
        entries = start + tl.arange(0, BLOCK)
        factors = tl.load(vector + tl.load(columns + entries, entries < end, 0), entries < end, 0)
        sums += tl.load(values + entries, entries < end, 0).to(factors.dtype) * factors
        start += BLOCK
    tl.store(out + row, tl.sum(sums, 0))
