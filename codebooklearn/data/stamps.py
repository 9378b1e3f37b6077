"""Stamps, which tell whether a file has changed and recognise it under another name.

A stamp is five integers. The first three are the file's status: its size, and the times at which
it was last written and last altered in any way. While those stay the same, the file need not be
read. The last two are a hash of its content. Zeros stand for what is not known.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from codebooklearn.core.arrays import Integers
from codebooklearn.core.threads import map_threads

STATUS, CONTENT = slice(0, 3), slice(3, 5)


def no_stamps(n: int) -> Integers:
    return np.zeros((n, 5), np.int64)


def stamps_of(photos: Sequence[Any], earlier: Integers | None = None) -> Integers:
    """Stamp each photo that is a readable file. One with its `earlier` status is not read again."""
    stamps = no_stamps(len(photos))
    # The status is taken first, so that a change during the reading shows the next time.
    stamps[:, STATUS] = np.reshape([*map(_status_of, photos)], (-1, 3))
    if earlier is not None:
        is_untouched = (stamps[:, STATUS] == earlier[:, STATUS]).all(1) & stamps.any(1)
        stamps[is_untouched] = earlier[is_untouched]
    unread = np.flatnonzero(stamps.any(1) & ~has_content(stamps)).tolist()
    for row, digest in zip(
        unread, map_threads(_digest_of, [photos[n] for n in unread]), strict=True
    ):
        stamps[row, CONTENT] = np.frombuffer(digest, np.int64)
    stamps[~has_content(stamps)] = 0
    return stamps


def has_content(stamps: Integers) -> Any:
    return stamps[:, CONTENT].any(1)


def contents_of(stamps: Integers) -> list[tuple[int, int] | None]:
    """A value for each stamp that is equal for equal files, or None if the content is unknown."""
    return [(high, low) if high or low else None for high, low in stamps[:, CONTENT].tolist()]


def _status_of(photo: Any) -> tuple[int, int, int]:
    if not isinstance(photo, str | os.PathLike):
        return 0, 0, 0
    try:
        status = os.stat(os.path.expanduser(photo))
    except OSError:
        return 0, 0, 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest_of(photo: Any) -> bytes:
    try:
        with open(os.path.expanduser(photo), "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:16]
    except OSError:  # decoding will name the cause
        return bytes(16)
