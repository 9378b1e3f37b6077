"""How work is spread over the processor's threads."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from codebooklearn.core.context import setting
from codebooklearn.core.locks import after_fork

_OPERATIONS_WORTH_A_THREAD = 1_000_000
_kernel_threads = ContextVar[int | None]("kernel_threads", default=None)


def map_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], ahead: int = 0
) -> Iterator[Result]:
    """`map` on torch's number of threads, in order.

    The threads stay only a few items ahead of the consumer, or `ahead` items if that is more.
    """
    n_threads = torch.get_num_threads()
    if len(items) < 2 or (n_threads == 1 and not ahead):
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > max(4 * n_threads, ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def cores_for_kernels(n_workers: int = 1) -> Iterator[None]:
    """Give this worker's share of the cores to our kernels, and keep torch to the calling thread.

    After each operation, torch's own threads spin for a while on the cores that our kernels need.
    OpenMP's limit belongs to one thread, whereas `torch.set_num_threads` would reach new ones too.
    """
    n_threads = max(_n_kernel_threads() // n_workers, 1)
    with _openmp().limit(limits=1), setting(_kernel_threads, n_threads):
        yield


def map_cores[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map_threads` for work that mixes torch's operations with our kernels."""
    return map_threads(cores_for_kernels(len(items))(work), items)


def _n_kernel_threads() -> int:
    n_threads = torch.get_num_threads()  # a thread's first call would undo any limit
    return _kernel_threads.get() or n_threads


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def split_over_threads(work: Callable[[int, int], object], n_rows: int, operations: float) -> None:
    """Run `work(start, stop)`, which must release the GIL, over all rows.

    numba's own `prange` is not used: its fallback pool aborts when two threads call at once.
    """
    n_threads = _n_kernel_threads()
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


def _use_one_thread() -> None:
    """A forked child has none of its parent's threads, and OpenMP would wait for them for ever.

    torch's own DataLoader does the same in its workers.
    """
    _pool.cache_clear()
    torch.set_num_threads(1)
    if faiss := sys.modules.get("faiss"):
        faiss.omp_set_num_threads(1)


after_fork(_use_one_thread)
