"""How work is spread over the processor's threads."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from threading import Barrier, local

import torch

from codebooklearn.core.locks import after_fork

_OPERATIONS_WORTH_A_THREAD = 1_000_000
_of_thread = local()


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
    with ThreadPoolExecutor(n_threads) as pool:
        yield from _in_order(pool, work, items, max(4 * n_threads, ahead))


def map_cores[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map_threads` for work that mixes torch's operations with our kernels.

    After each operation, torch's own threads spin for a while on the cores that our kernels need.
    So torch gets no threads within a worker, and any spare cores go to our kernels.
    """
    n_threads = torch.get_num_threads()
    n_workers = max(min(n_threads, len(items)), 1)
    ready = Barrier(n_workers)

    def settle(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(1)
        _of_thread.n_cores = n_threads // n_workers
        ready.wait()

    with ThreadPoolExecutor(n_workers) as pool:
        # The setting is each thread's own, but the last one made is also the default for new ones.
        list(pool.map(settle, range(n_workers)))
        torch.set_num_threads(n_threads)
        yield from _in_order(pool, work, items, 4 * n_threads)


def _in_order[Item, Result](
    pool: ThreadPoolExecutor, work: Callable[[Item], Result], items: Sequence[Item], ahead: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(copy_context().run, work, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def split_over_threads(work: Callable[[int, int], object], n_rows: int, operations: float) -> None:
    """Run `work(start, stop)`, which must release the GIL, over all rows.

    numba's own `prange` is not used: its fallback pool aborts when two threads call at once.
    """
    n_threads = getattr(_of_thread, "n_cores", None) or torch.get_num_threads()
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
