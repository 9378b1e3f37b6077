"""Locks that a forked process does not inherit in a held state."""

import os
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

_locks_of_objects: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def after_fork(repair: Callable[[], object]) -> None:
    """Call this function in every forked child, on systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)


def fork_safe_lock() -> threading.Lock:
    """Return a lock for a module. A child frees it, since the thread that held it is not there."""
    lock = threading.Lock()
    after_fork(lambda: lock.release() if lock.locked() else None)
    return lock


def lock_of(owner: object) -> Any:
    """Return an object's re-entrant lock. It is kept apart, so that the object can be pickled."""
    return _locks_of_objects.setdefault(owner, threading.RLock())


after_fork(_locks_of_objects.clear)
