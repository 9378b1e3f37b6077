"""Stages announce themselves here. The library is silent unless somebody listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], object]
Listener = Callable[[str, int | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Within the block, `listener(name, total)` is entered around each outermost stage."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def stage(name: str, total: int | None = None) -> Iterator[Advance]:
    """Mark a stage of `total` steps; call what it yields with each number of steps done."""
    listener = _listener.get()
    watched = listener(name, total) if listener else nullcontext(lambda steps: None)
    with watched as advance, listening(None):
        yield advance
