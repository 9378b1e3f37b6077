"""Finding the photos that a table or a COCO file names, perhaps without folder or suffix."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from codebooklearn.core.errors import InputError
from codebooklearn.data.folders import absolute, find_images

# A folder of one of these names holds what describes the photos, often under the photos' own names.
_ANNOTATION_FOLDERS = frozenset({"annotations", "labels", "masks", "segmentationclass"})


@dataclass(frozen=True)
class PhotoFinder:
    """Looks names up from the folder of the file that lists them."""

    folder: Path

    def find(self, name: str) -> Path:
        """Return the photo at this path or, if there is none, the one whose path ends with it."""
        # Unlike pathlib's, these os.path calls do not raise on text that cannot be a path.
        typed = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111
        spellings = (typed, normalize("NFC", typed), normalize("NFD", typed))
        if photo := next(filter(os.path.isfile, (self.folder / each for each in spellings)), None):
            return photo
        *folders, last = normalize("NFC", typed).split("/")
        found = [
            photo
            for photo in self._photos_by_name.get(last, [])
            if not folders
            or normalize("NFC", photo.parent.as_posix()).split("/")[-len(folders) :] == folders
        ]
        found = [each for each in found if not self._is_annotation(each)] or found
        if not found:
            raise InputError(
                f"no photo at {self.folder / typed}, or of that name in a folder below: give a "
                "full path, or one relative to the file that lists it"
            )
        if len(found) > 1:
            raise InputError(
                f"{name!r} could be {found[0]} or {found[1]}: give its folder and suffix"
            )
        return found[0]

    @cached_property
    def _root(self) -> Path:
        folder = absolute(self.folder)
        return folder.parent if folder.name.lower() in _ANNOTATION_FOLDERS else self.folder

    @cached_property
    def _photos_by_name(self) -> dict[str, list[Path]]:
        photos = defaultdict(list)
        with suppress(InputError):  # a folder without photos has no names
            for photo in find_images(self._root):
                for name in (photo.name, photo.stem):
                    photos[normalize("NFC", name)].append(photo)
        return photos

    def _is_annotation(self, photo: Path) -> bool:
        folders = photo.parent.relative_to(self._root).parts
        return any(name.lower() in _ANNOTATION_FOLDERS for name in folders)
