"""Finding the photos in a folder, among the clutter that operating systems leave there."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from codebooklearn.core.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

# HEIC and JPEG XL need plug-ins. They are listed so as to be reported, not silently missed.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif", ".jxl"}
)
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def find_images(path: PathLike) -> list[Path]:
    """The photos in a folder and in those below it, sorted. A file stands for itself."""
    root = existing_path(path)
    if not root.is_dir():
        return [root]
    try:
        photos = sorted(_walk(root, trail=()))
    except OSError as error:
        raise InputError(f"cannot list {error.filename}: {error.strerror}") from error
    if not photos:
        raise InputError(f"no photos in {root}: give a folder with JPEG, PNG or other image files")
    return photos


def absolute(path: PathLike) -> Path:
    """The same from any working folder. Links are kept, as the user named them."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def existing_path(path: PathLike) -> Path:
    try:
        expanded = Path(path).expanduser()
        expanded.stat()
    except (FileNotFoundError, RuntimeError) as error:  # the latter for an unknown ~user
        raise InputError(f"{path} does not exist: check the path") from error
    except OSError as error:
        raise InputError(f"cannot open {path}: {error.strerror}") from error
    return expanded


def _walk(folder: Path, trail: tuple[Path, ...]) -> Iterator[Path]:
    """`trail` holds the real places of the folders that led here."""
    place = folder.resolve()
    if any(earlier.is_relative_to(place) for earlier in trail):  # a link that leads back up
        return
    for entry in folder.iterdir():
        if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from _walk(entry, (*trail, place))
        elif entry.suffix.lower() in IMAGE_SUFFIXES:
            yield entry
