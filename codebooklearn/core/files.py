"""Writing a file so that a reader, or a crash, finds either all of it or none."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def partial_in(folder: Path) -> Path:
    """A new name for a file that is still being written."""
    return folder / f"codebooklearn-{uuid.uuid4().hex}.partial"


def is_partial(path: Path) -> bool:
    return path.match("codebooklearn-*.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once it is wholly on the disk."""
    partial = partial_in(path.parent)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
