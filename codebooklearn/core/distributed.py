"""Running the same program in several processes, which divide its heavy loops among themselves.

Each process computes whole items of work, and every process receives every result. Nothing is
summed across processes, so no result depends on how many processes there are.

Processes wait for each other only where an estimator's own methods divide work or compare their
inputs. Helper functions never wait, so they are safe to call from one process alone.
"""

import atexit
import io
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed

from codebooklearn.core.cards import is_supported
from codebooklearn.core.context import setting
from codebooklearn.core.errors import InputError
from codebooklearn.core.transfers import joined


@dataclass
class Clock:
    """The name of a run, and the number of exchanges of results that it has made so far.

    At a given point of the program, the clock is the same in all processes of the run.
    """

    run: str
    n_exchanges: int = 0


class World(NamedTuple):
    rank: int = 0
    size: int = 1
    all_gpus_supported: bool = True
    clock: Clock | None = None

    @property
    def is_distributed(self) -> bool:
        """Whether the run has several processes, even while this one works on its share alone."""
        return self.clock is not None


_ALONE = World()
_PHOTOS_IN_A_BLOCK = 64
_DIFFERENT_DATA = "the processes see different data: give all the same, in the same order"
_world: ContextVar[World] = ContextVar("world", default=_ALONE)


def world() -> World:
    """Return this process's rank, and the number of processes that share the current work."""
    return _world.get()


def alone() -> AbstractContextManager[None]:
    """Return a context in which this process works by itself."""
    current = world()
    return nullcontext() if current.size == 1 else setting(_world, current._replace(rank=0, size=1))


@contextmanager
def together() -> Iterator[int]:
    """Share the work inside a `with` block among the processes that `torchrun` started.

    All processes must make the same calls on the same data, and all get the same results. If the
    machine has a GPU for each process, each uses the GPU of its local rank. Without `torchrun`, the
    block simply runs in the one process.

    Yields
    ------
    int
        The rank of this process, which is 0 without `torchrun`.

    Examples
    --------
    Start a script like this one with `torchrun --nproc-per-node=2 script.py`.

    >>> import codebooklearn as cl
    >>> with cl.together() as rank:
    ...     codebook = cl.KMeansCodebook(2).fit([[0.0], [1.0], [8.0], [9.0]])
    ...     if rank == 0:
    ...         print(codebook.n_words_)
    2
    """
    if "LOCAL_RANK" not in os.environ:
        yield 0
        return
    has_own_gpu = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    with torch.cuda.device(int(os.environ["LOCAL_RANK"])) if has_own_gpu else nullcontext():
        if not distributed.is_initialized():
            uses_nccl = has_own_gpu and distributed.is_nccl_available()
            distributed.init_process_group("cpu:gloo,cuda:nccl" if uses_nccl else "gloo")
            # The group stays open for later blocks, because a new group would find the stale
            # addresses of this one.
            atexit.register(distributed.destroy_process_group)
        elif "cpu:" not in distributed.get_backend_config():
            raise InputError("the open process group cannot send from the CPU: give it gloo too")
        # Results pass between the processes' GPUs, so either all use theirs or none does.
        has_usable_gpu = torch.cuda.is_available() and is_supported(torch.cuda.current_device())
        rank, size = distributed.get_rank(), distributed.get_world_size()
        reports: list[Any] = [None] * size
        with _noticing_losses():
            distributed.all_gather_object(reports, (has_usable_gpu, uuid.uuid4().hex))
        usable, names = zip(*reports, strict=True)
        with setting(_world, World(rank, size, all(usable), Clock(names[0]) if size > 1 else None)):
            yield rank


def map_processes[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Work like `map`, with the items assigned to the processes in turn.

    If one process meets bad input or runs out of memory, all of them raise that error.
    """
    rank, size, _, clock = world()
    if size == 1 or clock is None:
        yield from map(work, items)
        return
    for first in range(0, len(items), size):
        own: Any = None
        if first + rank < len(items):
            try:
                with alone():
                    own = work(items[first + rank])
            except (InputError, OSError, MemoryError, torch.OutOfMemoryError) as error:
                own = error
        clock.n_exchanges += 1
        sources = range(min(size, len(items) - first))
        for n_items, result in [_broadcast((len(items), own), source) for source in sources]:
            if n_items != len(items):
                raise InputError(_DIFFERENT_DATA)
            if isinstance(result, Exception):
                raise result
            yield result


def in_shares[Rows: (Tensor, tuple[Tensor, Tensor])](
    work: Callable[[slice], Rows], n_rows: int
) -> Rows:
    """Give each process a slice of the rows to `work` on, and concatenate the results."""
    n = max(1, min(world().size, n_rows))
    shares = [slice(n_rows * part // n, n_rows * (part + 1) // n) for part in range(n)]
    result = joined(list(map_processes(work, shares)))
    if len(result if isinstance(result, Tensor) else result[0]) != n_rows:
        raise InputError(_DIFFERENT_DATA)
    return result


def map_blocks[Result](
    work: Callable[[slice], Iterable[Result]], n_photos: int
) -> Iterator[Result]:
    """Divide the photos into blocks, and yield in order everything that `work` yields for them.

    A single process takes all the photos as one block.
    """
    if world().size == 1:
        return iter(work(slice(0, n_photos)))
    size = max(1, min(_PHOTOS_IN_A_BLOCK, n_photos // world().size))
    blocks = [slice(first, first + size) for first in range(0, max(n_photos, 1), size)]
    return chain.from_iterable(map_processes(lambda block: list(work(block)), blocks))


def on_rank_zero[Result](work: Callable[[], Result]) -> Result:
    """Wait for all processes, run `work` in the first one, and return its result in all of them."""
    barrier()
    (result,) = map_processes(lambda _: work(), [None])
    return result


def common_generator(rng: np.random.Generator) -> np.random.Generator:
    """Give the generator the state that it has in the first process, so that all draw alike."""
    if world().size > 1:
        rng.bit_generator.state = on_rank_zero(lambda: rng.bit_generator.state)
    return rng


def barrier(summary: object = None) -> None:
    """Wait for all processes, and raise `InputError` if their summaries of their data differ."""
    if any(
        other != summary for other in list(map_processes(lambda _: summary, range(world().size)))
    ):
        raise InputError(_DIFFERENT_DATA)


def _broadcast(value: Any, source: int) -> Any:
    """Send a value from the process `source` to all processes.

    Tensors are sent outside the pickle, so that those on a GPU go straight to the other GPUs.
    """
    outgoing: list[Tensor] = []

    class Packer(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if not isinstance(part, Tensor):
                return None
            outgoing.append(part.contiguous())
            return part.shape, part.dtype, part.device.type

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, kind: Any) -> Tensor:
            shape, dtype, device = kind
            return pass_on(torch.empty(shape, dtype=dtype, device=device))

    def pass_on(tensor: Tensor) -> Tensor:
        if tensor.numel():
            with _noticing_losses():
                distributed.broadcast(tensor, source)
        return tensor

    message = [io.BytesIO()]
    if is_source := world().rank == source:
        Packer(message[0]).dump(value)
    with _noticing_losses():
        distributed.broadcast_object_list(message, source)
    while outgoing:
        pass_on(outgoing.pop(0))
    return value if is_source else Unpacker(io.BytesIO(message[0].getvalue())).load()


@contextmanager
def _noticing_losses() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            "lost touch with another process of this run: start the same command again to resume"
        ) from error
