"""Finding the photos in a folder, among the clutter that operating systems leave there."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from codebooklearn.core.errors import InputError
from codebooklearn.core.outputs import is_overlay

type PathLike = str | os.PathLike[str]

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".gpr", ".iiq", ".kdc", ".mef"}
    | {".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2"}
    | {".srf", ".srw", ".x3f"}
)
# These cannot be read. They are listed so as to be reported, not silently missed.
_UNSUPPORTED_SUFFIXES = RAW_SUFFIXES | {".jxl", ".psd", ".xcf", ".exr", ".hdr", ".tga", ".dcm"}
IMAGE_SUFFIXES = _UNSUPPORTED_SUFFIXES | (
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".webp", ".bmp"}
    | {".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k", ".jpx", ".avif", ".heic", ".heif"}
    | {".hif"}
)
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def find_images(path: PathLike) -> list[Path]:
    """The photos in a folder and in those below it, sorted. A file stands for itself."""
    root = existing_path(path)
    if not root.is_dir():
        return [root]
    if not (photos := list_photos(root)):
        raise InputError(f"no photos in {root}: give a folder with JPEG, PNG or other image files")
    return list(map(Path, photos))


def list_photos(folder: PathLike) -> list[str]:
    """The same for a folder that may be empty, as text, which is far quicker for many photos."""
    try:
        photos = [photo.removeprefix(f".{os.sep}") for photo in _walk(Path(folder), trail=())]
    except OSError as error:
        raise InputError(f"cannot list {error.filename}: {error.strerror}") from error
    return _without_raw_twins(photos)


def is_clutter(entry: Path | os.DirEntry[str]) -> bool:
    return entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS


def _without_raw_twins(photos: list[str]) -> list[str]:
    """Leave out each RAW file that has a developed photo of the same name beside it."""
    if not (raw := {photo for photo in photos if _suffix_of(photo) in RAW_SUFFIXES}):
        return photos
    developed = {photo.rpartition(".")[0] for photo in photos if photo not in raw}
    if twins := {photo for photo in raw if photo.rpartition(".")[0] in developed}:
        warnings.warn(
            f"{len(twins):,} camera RAW files, such as {min(twins)}, are left out for the photos "
            "of the same names",
            stacklevel=4,
        )
    return [photo for photo in photos if photo not in twins]


def _suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()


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


def _walk(folder: Path, trail: tuple[Path, ...]) -> Iterator[str]:
    """`trail` holds the real places of the folders that led here."""
    place = folder.resolve()
    if any(earlier.is_relative_to(place) for earlier in trail):  # a link that leads back up
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if is_clutter(entry):
            continue
        # A link is followed by Path, which takes one that points at itself for no folder.
        if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
            yield from _walk(Path(entry), (*trail, place))
        elif _suffix_of(entry.name) in IMAGE_SUFFIXES and not is_overlay(entry):
            yield entry.path
