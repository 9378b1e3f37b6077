"""Stages announce themselves here. The library is silent unless somebody listens."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from codebooklearn.core.context import setting

Advance = Callable[[int], object]
Listener = Callable[[str, int | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def listening(listener: Listener | None) -> AbstractContextManager[None]:
    """Within the block, `listener(name, total)` is entered around each outermost stage."""
    return setting(_listener, listener)


@contextmanager
def stage(name: str, total: int | None = None) -> Iterator[Advance]:
    """Mark a stage of `total` steps; call what it yields with each number of steps done."""
    listener = _listener.get()
    watched = listener(name, total) if listener else nullcontext(lambda steps: None)
    with watched as advance, listening(None):
        yield advance


def counted[Part: Sized](parts: Iterable[Part], advance: Advance) -> Iterator[Part]:
    """The parts, each of which is as many steps as it is long."""
    for part in parts:
        advance(len(part))
        yield part
