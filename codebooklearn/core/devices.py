"""Which device computes, and how work is spread over the processor's threads."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

import torch

from codebooklearn.core.errors import InputError
from codebooklearn.core.team import team

Item = TypeVar("Item")
Result = TypeVar("Result")

CPU = torch.device("cpu")
_OPERATIONS_WORTH_A_THREAD = 1_000_000


def resolve_device(device: str | torch.device) -> torch.device:
    """The device that "auto", "cpu", "cuda" or "cuda:n" names on this machine."""
    name = str(device)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"unknown device {name!r}: choose auto, cpu, cuda or cuda:n")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    index = int(name.partition(":")[2]) if ":" in name else None
    if (index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(
            f"device={name} needs a GPU, and torch {torch.__version__} finds {found}: "
            "use device=cpu, or check the driver and that torch is a CUDA build"
        )
    own = torch.cuda.current_device()
    if team().size > 1 and index not in (None, own):
        raise InputError(f"device={name} is one GPU, and each process has its own: use device=cuda")
    return torch.device("cuda", own if index is None else index)


def map_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on torch's number of threads, in order, and only a few items ahead of the consumer."""
    n_threads = torch.get_num_threads()
    if min(n_threads, len(items)) < 2:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > 4 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def split_over_threads(work: Callable[[int, int], object], n_rows: int, operations: float) -> None:
    """Run `work(start, stop)`, which must release the GIL, over all rows.

    numba's own `prange` is not used: its fallback pool aborts when two threads call at once.
    """
    n_threads = torch.get_num_threads()
    n_parts = int(min(n_rows, 4 * n_threads, operations // _OPERATIONS_WORTH_A_THREAD))
    if n_parts < 2 or n_threads == 1:
        work(0, n_rows)
        return
    parts = iter(range(n_parts))

    def take_parts() -> None:
        for part in parts:
            work(n_rows * part // n_parts, n_rows * (part + 1) // n_parts)

    # The caller works too, so a call never waits for a pool that is busy with other calls.
    helpers = [_pool().submit(take_parts) for _ in range(min(n_threads, n_parts) - 1)]
    take_parts()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@cache
def _pool() -> ThreadPoolExecutor:
    """Kept between calls, since starting a thread takes as long as a small kernel."""
    return ThreadPoolExecutor(os.cpu_count())
