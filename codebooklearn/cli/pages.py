"""The page that a command writes if it is given `report=`."""

from collections.abc import Callable
from pathlib import Path

from codebooklearn.cli.terminal import note
from codebooklearn.core.distributed import on_rank_zero
from codebooklearn.core.errors import InputError
from codebooklearn.core.files import write_text
from codebooklearn.core.outputs import has_mark
from codebooklearn.report.page import Section, render


def check_page(report: str | None) -> None:
    """Refuse, before any work is done, a path that is no page or that holds another's file."""
    if report is None:
        return
    if (path := Path(report).expanduser()).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report= names a page, such as report=results.html, not {report!r}")
    if path.exists() and not has_mark(path, at_end=True):
        raise InputError(
            f"{path} exists, and codebooklearn did not write it: choose another report="
        )


def write_page(report: str, title: str, draw: Callable[[], list[Section]]) -> None:
    on_rank_zero(lambda: write_text(Path(report).expanduser(), render(title, draw())))
    note(f"wrote {report}")
