"""Comparing an index with a folder: which photos are new, changed, renamed or gone."""

# These paths are kept as text, because making tens of thousands of Path objects takes seconds.

import os
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from codebooklearn.core.arrays import Integers
from codebooklearn.core.errors import InputError
from codebooklearn.data.folders import IMAGE_SUFFIXES, PathLike, existing_path, list_photos
from codebooklearn.data.stamps import STATUS, contents_of, has_content, no_stamps, stamps_of
from codebooklearn.matching.ids import Id
from codebooklearn.matching.segment_list import SegmentList

_PHOTOS_SOUGHT = 64


@dataclass(frozen=True)
class IndexedFiles:
    """The indexed photos whose ids are their paths, with their stamps."""

    ids: list[str]
    stamps: Integers

    @classmethod
    def of(cls, segment_list: SegmentList) -> "IndexedFiles":
        ids, stamps = (
            segment_list.ids_at(segment_list.rows),
            segment_list.stamps_at(segment_list.rows),
        )
        # A file with an id of its user's own has a content but no status. A photo that has neither
        # was indexed by version 0.1.0 or as descriptors, so only its id can tell.
        is_path = np.any(stamps[:, STATUS], axis=1)
        for row in np.flatnonzero(~has_content(stamps)):
            is_path[row] = _is_photo_path(ids[row])
        rows = np.flatnonzero(is_path).tolist()
        return cls([str(ids[row]) for row in rows], stamps[rows])

    def under(self, folder: str) -> dict[int, str]:
        """Return, by row, the rest of each path that lies in this folder or below it."""
        prefix = os.path.join(full_path(folder), "")
        paths = enumerate(map(full_path, self.ids))
        return {row: path[len(prefix) :] for row, path in paths if path.startswith(prefix)}


@dataclass
class Changes:
    """What would bring an index in line with its `folder`.

    `kept` gives the new id of each photo that stays under a new id or with a new stamp, and
    `edited` that of each photo whose file now holds another picture.
    """

    folder: str
    stamps: dict[str, list[int]]
    kept: dict[Id, str] = field(default_factory=dict)
    edited: dict[Id, str] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)
    removed: list[Id] = field(default_factory=list)

    def counts(self) -> dict[str, int]:
        return {
            "added": len(self.added),
            "changed": len(self.edited),
            "renamed": sum(old != new for old, new in self.kept.items()),
            "removed": len(self.removed),
        }


def compare(
    segment_list: SegmentList, indexed_folder: str | None, given: PathLike | None
) -> Changes:
    """Compare the index with the `given` folder or, if that is None, with the one it came from."""
    files = IndexedFiles.of(segment_list)
    base = indexed_folder or common_folder(files.ids)
    folder = _folder_to_sync(base, given)
    paths, expected = list_photos(folder), files.under(folder)
    if not paths:
        raise InputError(f"no photos in {folder}, so the index is left as it is: is it mounted?")
    is_move = base is not None and not (expected and os.path.isdir(base))
    if base is not None and is_move:
        expected = files.under(base) | expected
    rows = {
        os.path.join(folder, rest).removeprefix(f".{os.sep}"): row for row, rest in expected.items()
    }

    earlier = np.vstack([files.stamps, no_stamps(1)])[[rows.get(path, -1) for path in paths]]
    stamps = stamps_of(paths, earlier)
    # A part of the index's folder, or another folder that was added to it, does not replace it.
    replaces = base is None or is_move or Path(full_path(base)).is_relative_to(full_path(folder))
    changes = Changes(
        folder if replaces else str(base), dict(zip(paths, stamps.tolist(), strict=True))
    )
    n_recognised = _match(
        changes, files, rows, list(expected), _other_contents(segment_list), is_move
    )
    # Dropping most of an index for a mistyped folder, while its own still stands, would be a loss.
    n_needed = len(expected) / 2 if is_move and base and _has_photos(base, files) else 1
    if expected and n_recognised < n_needed:
        raise InputError(
            f"{folder} holds {n_recognised:,} of the {len(expected):,} indexed photos, so the "
            "index is left as it is: check the folder, use add, or train a new index"
        )
    _spare_the_unreachable(changes)
    return changes


def _match(
    changes: Changes,
    files: IndexedFiles,
    rows: dict[str, int],
    tracked: list[int],
    others: set[tuple[int, int] | None],
    is_move: bool,
) -> int:
    """Pair files with indexed photos: by name and content, then by content, then by name.

    `rows` has the photo that is expected at each path. It returns how many were recognised.
    """
    old_stamps, old_contents = files.stamps.tolist(), contents_of(files.stamps)
    contents = dict(
        zip(changes.stamps, contents_of(np.array([*changes.stamps.values()])), strict=True)
    )
    unpaired, new_paths = set(tracked), []
    for path, content in contents.items():
        row = rows.get(path)
        if row is None or (content is not None and content != old_contents[row]):
            new_paths.append(path)
            continue
        unpaired.remove(row)
        if content is None:  # it cannot be opened just now, which is no reason to forget it
            changes.stamps[path] = old_stamps[row]
        if (path, changes.stamps[path]) != (files.ids[row], old_stamps[row]):
            changes.kept[files.ids[row]] = path

    by_content = defaultdict(list)
    for row in sorted(unpaired, reverse=True):
        by_content[old_contents[row]].append(row)
    unknown = []
    for path in new_paths:
        if contents[path] is not None and by_content[contents[path]]:
            unpaired.remove(row := by_content[contents[path]].pop())
            changes.kept[files.ids[row]] = path
        else:
            unknown.append(path)

    n_recognised = len(tracked) - len(unpaired)
    for path in unknown:
        if (row := rows.get(path)) is not None and row in unpaired:
            unpaired.remove(row)
            changes.edited[files.ids[row]] = path
            # In another place, a name such as IMG_0001.jpg counts only if nothing else is known.
            n_recognised += not is_move or old_contents[row] is None
        elif contents[path] not in others:
            changes.added.append(path)
    changes.removed += [files.ids[row] for row in sorted(unpaired)]
    return n_recognised


def _other_contents(segment_list: SegmentList) -> set[tuple[int, int] | None]:
    """The contents of the files that are indexed under their user's own ids."""
    stamps = segment_list.stamps_at(segment_list.rows)
    return set(contents_of(stamps[has_content(stamps) & ~stamps[:, STATUS].any(1)]))


def _spare_the_unreachable(changes: Changes) -> None:
    """Keep the photos behind a link that leads nowhere, as it does when a drive is unplugged."""
    folders = {os.path.dirname(str(name)) for name in changes.removed}
    cut_off = {
        folder
        for folder in folders
        if any(
            each.is_symlink() and not each.exists()
            for each in (Path(folder), *Path(folder).parents)
        )
    }
    if cut_off:
        warnings.warn(f"{min(cut_off)} cannot be reached, so its photos are kept", stacklevel=4)
        changes.removed = [
            name for name in changes.removed if os.path.dirname(str(name)) not in cut_off
        ]


def _folder_to_sync(base: str | None, given: PathLike | None) -> str:
    if given is None:
        if base is None or Path(full_path(base)) in (Path.home(), *Path.home().parents):
            raise InputError("this index was not built from one folder: name the folder to sync")
        if not os.path.isdir(given := base):
            raise InputError(
                f"{base} is not there, so the index is left as it is: mount it, or name its new "
                "place (data=PATH)"
            )
    if not (folder := existing_path(given)).is_dir():
        raise InputError(f"{folder} is not a folder: sync takes a folder, and add takes files")
    return str(folder)


def _has_photos(base: str, files: IndexedFiles) -> bool:
    return any(os.path.exists(files.ids[row]) for row in _spread(list(files.under(base))))


def moved_with(files: IndexedFiles, old_home: str, new_home: str) -> dict[Path, Path]:
    """Find the folders above a saved model that have moved with it, and their new places.

    Each photo belongs to the deepest of those folders that holds it. The folder has moved if its
    photos are as much at their new place as at their old one.
    """
    moves, seen = {}, set[int]()
    old_places, new_places = ([Path(home), *Path(home).parents] for home in (old_home, new_home))
    for old, new in zip(old_places, new_places, strict=False):
        own = {row: rest for row, rest in files.under(str(old)).items() if row not in seen}
        seen |= own.keys()
        sought = _spread([row for row in own if os.path.isabs(files.ids[row])])
        found = [row for row in sought if (new / own[row]).is_file()]
        n_left_behind = sum((old / own[row]).is_file() for row in sought)
        is_elsewhere = len(found) >= n_left_behind and not (old.exists() and old.samefile(new))
        if is_elsewhere and any(_is_same(files.stamps[row], new / own[row]) for row in found):
            moves[old] = new
        elif sought:
            moves[old] = old
    return moves


def after_moving(paths: list[str], moves: dict[Path, Path]) -> list[str]:
    """Return each path as it is after the first of these moves that takes it along."""
    prefixes = [(os.path.join(old, ""), os.path.join(new, "")) for old, new in moves.items()]

    def moved(path: str) -> str:
        for old, new in prefixes:
            if (path + os.sep).startswith(old):
                return os.path.normpath(new + path[len(old) :])
        return path

    return list(map(moved, paths))


def _is_same(stamp: Integers, path: Path) -> bool:
    return not stamp.any() or contents_of(stamps_of([path], stamp[None])) == contents_of(
        stamp[None]
    )


def common_folder(paths: list[str]) -> str | None:
    """The deepest folder that holds all these files, or None if there is none."""
    try:
        return os.path.commonpath([*{*map(os.path.dirname, paths)}]) or os.curdir
    except ValueError:  # there are none, or only some are absolute
        return None


def full_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _is_photo_path(name: Id) -> bool:
    return isinstance(name, str) and os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def _spread(rows: list[int]) -> list[int]:
    return rows[:: len(rows) // _PHOTOS_SOUGHT + 1]
