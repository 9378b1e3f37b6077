"""Listing photos with their labels or tags, from a folder of class folders or from a table."""

import re
import warnings
from itertools import chain
from pathlib import Path
from typing import Any
from unicodedata import normalize

from codebooklearn.core.errors import InputError
from codebooklearn.data.class_folders import label_by_folder, split_folders
from codebooklearn.data.coco import read_coco
from codebooklearn.data.folders import IMAGE_SUFFIXES, PathLike, existing_path, find_images
from codebooklearn.data.labels import merge_spellings, merged_labels
from codebooklearn.data.names import PhotoFinder
from codebooklearn.data.tables import Table, read_table

# Workbooks are listed so that their error says to save them as CSV, not that a photo is damaged.
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xls", ".ods"})
TAG_SEPARATORS = re.compile(r"[;,|]")


def read_labelled(path: PathLike, letter_case: str = "auto") -> tuple[list[Path], list[str]]:
    """List the photos of a data set, with the label of each. No photo is decoded.

    Parameters
    ----------
    path : str or path-like
        A folder with one subfolder for each class, or a CSV or TSV table with a path column and a
        label column. Paths in a table are absolute or relative to the table. If the class folders
        lie beneath train/ and test/, those of train/ are listed.
    letter_case : {"auto", "keep", "merge"}, default="auto"
        What to do with labels that differ only in letter case. "merge" gives them their commonest
        spelling, with a warning. So does "auto", but it raises an error for sibling folders and
        single letters, where the case may be meant. Different kinds of space are always merged.

    Returns
    -------
    photos : list of Path
        The photos, sorted for a folder and in the order of the rows for a table. A photo that a
        table lists several times appears once.
    labels : list of str
        The label of each photo.

    Raises
    ------
    InputError
        If a photo is missing, is outside the class folders, or has no label or conflicting labels.

    Examples
    --------
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> from codebooklearn.data.datasets import read_labelled
    >>> for label in ("cat", "dog"):
    ...     Path("pets", label).mkdir(parents=True)
    ...     Image.new("RGB", (8, 8)).save(f"pets/{label}/1.png")
    >>> photos, labels = read_labelled("pets")
    >>> [photo.as_posix() for photo in photos], labels
    (['pets/cat/1.png', 'pets/dog/1.png'], ['cat', 'dog'])
    """
    source = existing_path(path)
    if not source.is_dir():
        return _label_by_column(_table_at(source), letter_case)
    photos, labels = label_by_folder(split_folders(source).get("train", source))
    return photos, merged_labels(labels, letter_case, are_folders=True)


def read_tagged(path: PathLike, letter_case: str = "auto") -> tuple[list[Path], list[Any]]:
    """List the photos of a data set, with the tags of each. No photo is decoded.

    Parameters
    ----------
    path : str or path-like
        A CSV or TSV table with a path column and a tags column, in which tags are separated by ";",
        "," or "|". Paths are absolute or relative to the table, and can lack their folder and
        suffix. In place of the tags column, there can be a column of 0 and 1 for each tag. A folder
        of class folders, or a table that has only labels, gives each photo its label as its one
        tag. A file that ends in ".json" is read as COCO's format.
    letter_case : {"auto", "keep", "merge"}, default="auto"
        What to do with tags that differ only in letter case, as for `read_labelled`.

    Returns
    -------
    photos : list of Path
        The photos. A photo that a table lists several times appears once.
    tags : list of list of str, or list of dict
        The distinct tags of each photo, from all of its rows. A list can be empty. From a COCO
        file, each photo has a dict from its tags to their masks or boxes, which `fit` takes too.

    Examples
    --------
    >>> from PIL import Image
    >>> from codebooklearn.data.datasets import read_tagged
    >>> Image.new("RGB", (8, 8)).save("garden.png")
    >>> with open("tags.csv", "w") as table:
    ...     print("path,tags", file=table)
    ...     print("garden.png,cat;grass", file=table)
    >>> photos, tags = read_tagged("tags.csv")
    >>> photos[0].name, tags
    ('garden.png', [['cat', 'grass']])
    """
    source = existing_path(path)
    if _is_coco(source):
        photos, regions = read_coco(source)
        spellings = merge_spellings(chain.from_iterable(regions), letter_case)
        return photos, [{spellings[tag]: own[tag] for tag in own} for own in regions]
    if not source.is_dir() and ((table := _table_at(source)).has("tags") or not table.has("label")):
        return _tag_by_column(table, letter_case)
    photos, labels = read_labelled(source, letter_case)
    return photos, [[label] for label in labels]


def read_optionally_tagged(path: PathLike) -> tuple[list[Path], list[list[str]] | None]:
    """List the distinct photos, with their tags if `path` is a file that gives tags or labels."""
    source = existing_path(path)
    if _is_coco(source) or (_is_table(source) and _gives_tags(read_table(source))):
        photos, tags = read_tagged(source, letter_case="keep")
        return photos, [list(own) for own in tags]
    return list(dict.fromkeys(read_photos(source))), None


def read_photos(path: PathLike) -> list[Path]:
    """List a single photo, all photos in a folder, or those of a table or COCO file in order."""
    source = existing_path(path)
    if _is_table(source):
        return list(_listed_photos(read_table(source)).values())
    return read_coco(source)[0] if _is_coco(source) else find_images(source)


def _gives_tags(table: Table) -> bool:
    try:
        return table.has("tags") or table.has("label") or bool(table.flags())
    except InputError as error:  # the column may be something else, such as the number of a fold
        warnings.warn(f"no tags are read, because of {error}", stacklevel=2)
        return False


def _is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def _label_by_column(table: Table, letter_case: str) -> tuple[list[Path], list[str]]:
    cells = table.column("label")
    spelt = merged_labels([*map(_composed, cells.values())], letter_case)
    labels = dict(zip(cells, spelt, strict=True))
    photos = _listed_photos(table)
    groups = _rows_by_photo(photos)
    for rows in groups:
        for row in rows:
            if not labels[row]:
                raise table.error(row, "the label is empty: fill it in or remove the row")
            if labels[row] != labels[rows[0]]:
                raise table.error(
                    row,
                    f"{photos[row].name} is {labels[row]!r} here "
                    f"but {labels[rows[0]]!r} in row {rows[0]}: keep one",
                )
    return [photos[rows[0]] for rows in groups], [labels[rows[0]] for rows in groups]


def _tag_by_column(table: Table, letter_case: str) -> tuple[list[Path], list[list[str]]]:
    if not table.has("tags") and (flags := table.flags()):
        of_rows = {row: [_composed(tag) for tag in flags if flags[tag][row]] for row in table.rows}
    else:
        of_rows = {row: split_tags(cell) for row, cell in table.column("tags").items()}
    photos = _listed_photos(table)
    groups = _rows_by_photo(photos)
    tags = [list(dict.fromkeys(tag for row in rows for tag in of_rows[row])) for rows in groups]
    spellings = merge_spellings(chain.from_iterable(tags), letter_case)
    tags = [list(dict.fromkeys(spellings[tag] for tag in own)) for own in tags]
    return [photos[rows[0]] for rows in groups], tags


def split_tags(text: str) -> list[str]:
    tags = (tag.strip() for tag in TAG_SEPARATORS.split(_composed(text)))
    return list(dict.fromkeys(tag for tag in tags if tag))


def _composed(name: str) -> str:
    """Normalise accents. macOS writes é as e and an accent, which must not make a second class."""
    return normalize("NFC", name)


def _table_at(path: Path) -> Table:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{path} is one photo: give a folder of class folders, or a table")
    return read_table(path)


def _listed_photos(table: Table) -> dict[int, Path]:
    finder, photos = PhotoFinder(table.path.parent), {}
    for row, cell in table.column("path").items():
        if not cell:
            raise table.error(row, "the path is empty: fill it in or remove the row")
        try:
            photos[row] = finder.find(cell)
        except InputError as error:
            raise table.error(row, str(error)) from None
    return photos


def _rows_by_photo(photos: dict[int, Path]) -> list[list[int]]:
    """Groups the rows that name the same file, however they spell its path."""
    groups: dict[Path, list[int]] = {}
    for row, photo in photos.items():
        groups.setdefault(photo.resolve(), []).append(row)
    return list(groups.values())
