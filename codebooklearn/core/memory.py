"""The one place that turns a memory budget into chunk sizes."""

import os
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from codebooklearn.core.errors import InputError

Result = TypeVar("Result")
Rows = TypeVar("Rows", Tensor, tuple[Tensor, Tensor])

_BUDGET_VARIABLE = "CODEBOOKLEARN_CHUNK_MB"


def chunk_budget(device: torch.device) -> int:
    """Bytes of scratch space that one chunk of work may take."""
    megabytes = os.environ.get(_BUDGET_VARIABLE, "2048" if device.type == "cuda" else "128")
    if not megabytes.isdecimal() or int(megabytes) == 0:
        raise InputError(f"{_BUDGET_VARIABLE} must be a whole number above 0, not {megabytes!r}")
    return int(megabytes) << 20


def holding_budget(device: torch.device) -> int:
    """Bytes of a stage's results that stay in memory. More go to disk."""
    return 4 * chunk_budget(device)


def map_chunks(
    work: Callable[[slice], Result], n_rows: int, row_bytes: float, device: torch.device
) -> Iterator[Result]:
    """Apply `work` to slices of rows that fit the budget, halving them if the GPU runs out.

    No rows give one empty slice, so that results can always be concatenated.
    """
    size = max(1, int(chunk_budget(device) // max(row_bytes, 1)))
    start = 0
    while True:
        stop = min(start + size, n_rows)
        try:
            result = work(slice(start, stop))
        except torch.OutOfMemoryError:
            if stop - start <= 1:
                raise
            size = (stop - start) // 2
            continue
        yield result
        if (start := stop) == n_rows:
            return


def in_chunks(
    work: Callable[[slice], Rows], n_rows: int, row_bytes: float, device: torch.device
) -> Rows:
    """The rows that `work` gives for each chunk, joined."""
    return joined(list(map_chunks(work, n_rows, row_bytes, device)))


def joined(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Tensor):
        return torch.cat(parts)
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
