"""A folder for each class, perhaps beneath folders such as train/ and test/."""

import re
import warnings
from pathlib import Path
from unicodedata import normalize

from codebooklearn.core.errors import InputError
from codebooklearn.core.outputs import is_output_folder
from codebooklearn.data.folders import find_images, is_clutter

# These also match such names as "Training", "seg_train", "test_set" and "val2017".
_SPLITS = {
    split: re.compile(rf"(.*[\W_])?({names})[\W_]?(set|data|images|imgs|\d*)", re.IGNORECASE)
    for split, names in (
        ("train", "train|training"),
        ("test", "test|testing"),
        ("validation", "val|valid|validation|dev|eval|evaluation"),
    )
}


def split_folders(root: Path) -> dict[str, Path]:
    """Find the "train", "test" and "validation" folders that hold class folders.

    The result is empty if `root` is not laid out so. A class may itself be called "train", so that
    folder must stand alone, or beside the folder of another split.
    """
    folders = [folder for folder in subfolders(root) if not is_output_folder(folder)]
    named = {
        split: [folder for folder in folders if pattern.fullmatch(folder.name)]
        for split, pattern in _SPLITS.items()
    }
    training = named["train"]
    has_others = bool(named["test"] or named["validation"])
    if not training or not (has_others or len(folders) == 1) or not subfolders(training[0]):
        return {}
    if rivals := next((own for own in named.values() if len(own) > 1), None):
        raise InputError(
            f"{rivals[0]} and {rivals[1]} look like the same split: give the folders that hold the "
            "classes, as data= and test="
        )
    inner = {split: _unwrapped(own[0]) for split, own in named.items() if own}
    return {
        split: folder for split, folder in inner.items() if _has_classes(folder, inner["train"])
    }


def label_by_folder(root: Path) -> tuple[list[Path], list[str]]:
    photos = find_images(root)
    if loose := [photo for photo in photos if photo.parent == root]:
        others = f" and {len(loose) - 1:,} more" if len(loose) > 1 else ""
        raise InputError(
            f"no class folder for {loose[0]}{others}: "
            "move each photo into a folder named after its class, or give a table"
        )
    names = [photo.relative_to(root).parts[0] for photo in photos]
    used = set(names)
    for folder in subfolders(root):
        if folder.name not in used and not is_output_folder(folder):
            warnings.warn(f"{folder} holds no photos, so it is not a class", stacklevel=3)
    # macOS writes é as e and an accent.
    return photos, [normalize("NFC", name) for name in names]


def subfolders(root: Path) -> list[Path]:
    return sorted(entry for entry in root.iterdir() if not is_clutter(entry) and entry.is_dir())


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often gives train/train/."""
    return folder / folder.name if subfolders(folder) == [folder / folder.name] else folder


def _has_classes(folder: Path, training: Path) -> bool:
    """Tell whether a split shares a class with training. A competition's test photos have none."""
    ours, theirs = ({each.name.lower() for each in subfolders(one)} for one in (folder, training))
    return bool(ours & theirs)
