"""Progress on standard error, with bars only on a terminal, and tables on standard output."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from codebooklearn.core.progress import Advance, listening


@contextmanager
def watching(quiet: bool = False) -> Iterator[dict[str, float]]:
    """Show each stage as it runs, and gather the seconds that each took.

    Off a terminal there is a line for each stage, unless `quiet`.
    """
    seconds: dict[str, float] = {}
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # transformers draws its own

    @contextmanager
    def watch(name: str, total: int | None) -> Iterator[Advance]:
        start = time.perf_counter()
        if sys.stderr.isatty():
            from tqdm import tqdm

            with tqdm(
                desc=name, total=total, leave=False, bar_format=None if total else "{desc}..."
            ) as bar:
                yield bar.update
        else:
            yield lambda steps: None
        elapsed = time.perf_counter() - start
        if not quiet:
            note(f"{name}: {elapsed:.1f} s")
        seconds[name] = seconds.get(name, 0) + elapsed

    with listening(watch):
        yield seconds


def note(message: str) -> None:
    print(_printable(message), file=sys.stderr)


def note_skipped(problems: Mapping[int, str]) -> None:
    for problem in problems.values():
        note(f"skipped: {problem}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [[_printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def _printable(text: str) -> str:
    """A name from a file must not be able to move the cursor or start a new row."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
