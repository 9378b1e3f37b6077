"""Tables of photos, read as spreadsheets save them and written so that they are safe to open."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import TextIO

from codebooklearn.core.errors import InputError
from codebooklearn.data.folders import IMAGE_SUFFIXES

# The headings that each column goes by, in lower case and without spaces or punctuation.
HEADINGS = {
    "path": {"path", "paths", "file", "files", "filename", "filepath", "image", "images"}
    | {"imagepath", "imagefile", "imagename", "photo", "photos"},
    "label": {"label", "labels", "class", "classname", "category"},
    "tags": {"tags", "tag", "keywords", "keyword", "labels"},
}
KNOWN_HEADINGS = HEADINGS["path"] | HEADINGS["label"] | HEADINGS["tags"]
# What a cell of a column for one tag may hold, in lower case, besides the numbers 1, 0 and -1.
FLAGS = dict.fromkeys(["true", "yes", "y", "x"], True) | dict.fromkeys(
    ["", "false", "no", "n"], False
)
ROW_NUMBER_HEADINGS = {"", "id", "index", "row", "unnamed0"}
DELIMITERS = ",;\t"
MAX_ROWS_ABOVE_HEADER = 50
FORMULA = re.compile(r"[\t\n]|\s*[=+\-@]")
SIGNED_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Table:
    """The rows below the header, by the numbers that a spreadsheet shows beside them."""

    path: Path
    header: list[str]
    rows: dict[int, list[str]]

    def has(self, role: str) -> bool:
        return bool(_columns_for(role, self.header))

    def column(self, role: str) -> dict[int, str]:
        """The cells of the "path", "label" or "tags" column, by row."""
        index = self._index(role)
        cells = {row: line[index] if index < len(line) else "" for row, line in self.rows.items()}
        for row, cell in cells.items():
            if "\n" in cell:
                raise self.error(row, f"the {role} cell spans lines: look for a stray quote")
        return cells

    def flags(self) -> dict[str, dict[int, bool]]:
        """The columns of 0 and 1 by their headings, each with the value of every row."""
        columns = {}
        for index, heading in enumerate(self.header):
            cells = {
                row: line[index] if index < len(line) else "" for row, line in self.rows.items()
            }
            odd = [row for row, cell in cells.items() if _flag(cell) is None]
            is_mostly_flags = 2 * len(odd) < sum(map(bool, cells.values()))
            if (
                index == self._index("path")
                or _plain(heading) in ROW_NUMBER_HEADINGS
                or not is_mostly_flags
            ):
                continue
            if odd:
                raise self.error(odd[0], f"the tag {heading!r} has {cells[odd[0]]!r}: write 0 or 1")
            if heading in columns:
                raise InputError(f"{self.path} has two columns for the tag {heading!r}: keep one")
            columns[heading] = {row: bool(_flag(cell)) for row, cell in cells.items()}
        return columns

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, row {row}: {problem}")

    def _index(self, role: str) -> int:
        if (index := find_column(self.header, role, self.path)) is None:
            if role == "path":
                return 0 if self.header[0] or not self._is_numbered else 1
            raise InputError(f"{self.path} has no {role} column in {self.header}: add one")
        return index

    @cached_property
    def _is_numbered(self) -> bool:
        """Whether the first column counts the rows from 0, as pandas writes it."""
        return [line[0] for line in self.rows.values()] == [*map(str, range(len(self.rows)))]


def find_column(header: list[str], role: str, source: object = "the data") -> int | None:
    """Which heading is that of the "path", "label" or "tags" column, if any."""
    found = _columns_for(role, header)
    found = [index for index in found if _plain(header[index]) == role] or found
    if len(found) > 1:
        rivals = " and ".join(repr(header[index]) for index in found)
        raise InputError(
            f"{source}: {rivals} could each be the {role} column: name only one {role!r}"
        )
    return found[0] if found else None


def read_table(path: Path) -> Table:
    """Reads a UTF-8 table that lists photos. Cells stay text, less the spaces around them."""
    text = read_text(path)
    try:
        delimiter, header_row = _locate_header(text, path)
        # The added blank line comes back as an empty record, unless an open quote swallows it.
        records = list(_parse(text + "\n\n", delimiter))
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}): look for a stray quote") from error
    header = records[header_row - 1]
    below = enumerate(records[header_row:], start=header_row + 1)
    table = Table(path, header, {row: cells for row, cells in below if cells not in ([], header)})
    if records[-1]:
        raise table.error(len(records), "a quote is never closed: close or remove it")
    for row, cells in table.rows.items():
        if len(cells) > len(header):
            raise table.error(
                row, f"more cells than headings: put quotes around a cell that holds {delimiter!r}"
            )
    if not table.rows:
        raise InputError(f"{path} lists no photos: add a row for each below the header")
    return table


def write_table(stream: TextIO, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Writes CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_defused, header))
    writer.writerows(map(_defused, row) for row in rows)


def _defused(cell: object) -> str:
    # A bare carriage return is not quoted by every Python, and would start a new row.
    text = "" if cell is None else re.sub(r"\r\n?", "\n", str(cell))
    is_number = isinstance(cell, Real) or SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if FORMULA.match(text) and not is_number else text


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, row {row}: not UTF-8 text: save it as 'CSV UTF-8'") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _locate_header(text: str, path: Path) -> tuple[str, int]:
    """The delimiter and the row that give the most known headings; a title may hold one too.

    If no heading is that of a path column, the header is the first of the longest rows, and the
    first column names the photos.
    """
    tops = {
        (delimiter, row): cells
        for delimiter in DELIMITERS
        for row, cells in enumerate(islice(_parse(text, delimiter), MAX_ROWS_ABOVE_HEADER + 1), 1)
        if not any(map(_names_a_file, cells))
    }
    known = {
        place: sum(_plain(cell) in KNOWN_HEADINGS for cell in cells)
        for place, cells in tops.items()
    }
    if named := [place for place, cells in tops.items() if _columns_for("path", cells)]:
        return max(named, key=known.__getitem__)
    wide = [
        place for place, cells in tops.items() if any(_flag(cell) is None for cell in cells[1:])
    ]
    if not wide:
        raise InputError(
            f"{path} has no header with a path column: start it with a row such as 'path,label'"
        )
    return max(wide, key=lambda place: (known[place] > 0, len(tops[place])))


def _parse(text: str, delimiter: str) -> Iterable[list[str]]:
    """Records without the spaces around their cells, or the empty cells at their ends."""
    for record in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True):
        cells = [cell.strip() for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _columns_for(role: str, header: list[str]) -> list[int]:
    return [index for index, heading in enumerate(header) if _plain(heading) in HEADINGS[role]]


def _flag(cell: str) -> bool | None:
    """Whether a cell says that a photo has a tag, or None if it says something else."""
    try:
        return {1.0: True, 0.0: False, -1.0: False}.get(float(cell.replace(",", ".")))
    except ValueError:
        return FLAGS.get(cell.lower())


def _names_a_file(cell: str) -> bool:
    """Tells a row such as `a.jpg,photo` from a header."""
    return Path(cell).suffix.lower() in IMAGE_SUFFIXES


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()
