"""The one place that turns a memory budget into chunk sizes."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache

import torch
from torch import Tensor

from codebooklearn.core.cards import free_bytes
from codebooklearn.core.distributed import alone
from codebooklearn.core.errors import InputError
from codebooklearn.core.transfers import joined

_BUDGET_VARIABLE = "CODEBOOKLEARN_CHUNK_MB"
_CPU_CHUNK, _LEAST_GPU_CHUNK, _MOST_GPU_CHUNK = 2**27, 2**20, 2**31
# The driver, cuBLAS and torch's allocator for the CPU all raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile("out of memory|_ALLOC_FAILED|can't allocate memory")


def chunk_budget(device: torch.device) -> int:
    """Bytes of scratch space that one chunk of work may take."""
    if (megabytes := os.environ.get(_BUDGET_VARIABLE)) is None:
        return _gpu_chunk_budget(device) if device.type == "cuda" else _CPU_CHUNK
    if not megabytes.isdecimal() or int(megabytes) == 0:
        raise InputError(f"{_BUDGET_VARIABLE} must be a whole number above 0, not {megabytes!r}")
    return int(megabytes) << 20


@cache
def _gpu_chunk_budget(device: torch.device) -> int:
    """An eighth of the free memory.

    Chunks decide the order of some sums. So that results repeat, the memory is measured only once,
    and rounded down to a power of two.
    """
    eighth = min(max(free_bytes(device) // 8, _LEAST_GPU_CHUNK), _MOST_GPU_CHUNK)
    return 1 << (eighth.bit_length() - 1)


def holding_budget(device: torch.device) -> int:
    """Bytes of a stage's results that stay in the device's memory. More go to disk."""
    if device.type == "cuda" and _BUDGET_VARIABLE not in os.environ:
        return free_bytes(device) // 4
    return 4 * chunk_budget(device)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


def map_chunks[Result](
    work: Callable[[slice], Result], n_rows: int, row_bytes: float, device: torch.device
) -> Iterator[Result]:
    """Apply `work` to slices of rows that fit the budget, halving them if the GPU runs out.

    No rows give one empty slice, so that results can always be concatenated. Processes can differ
    in their chunks, so `work` runs alone: it cannot exchange anything with the others.
    """
    size = max(1, int(chunk_budget(device) // max(row_bytes, 1)))
    start = 0
    while True:
        stop = min(start + size, n_rows)
        try:
            with alone():
                result = work(slice(start, stop))
        except torch.OutOfMemoryError:
            if stop - start <= 1:
                raise
            size = (stop - start) // 2
            continue
        yield result
        if (start := stop) == n_rows:
            return


def in_chunks[Rows: (Tensor, tuple[Tensor, Tensor])](
    work: Callable[[slice], Rows], n_rows: int, row_bytes: float, device: torch.device
) -> Rows:
    """The rows that `work` gives for each chunk, joined."""
    return joined(list(map_chunks(work, n_rows, row_bytes, device)))
