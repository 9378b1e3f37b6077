"""MSRC's photos, tags and masks."""

from pathlib import Path
from typing import Any

from codebooklearn.core.errors import InputError
from codebooklearn.data.datasets import read_tagged
from codebooklearn.data.label_maps import LabelMaps


def read_msrc(root: Path) -> tuple[list[Path], list[list[str]], list[dict[str, Any]]]:
    """`tags.csv`, and `masks/` whose pixels are line numbers of `classes.txt`."""
    photos, tags = read_tagged(root / "tags.csv")
    if (label_maps := LabelMaps.inside(root)) is None:
        raise InputError(f"{root} is not MSRC: it must hold tags.csv, classes.txt and masks/")
    masks = [label_maps.masks_of(photo) or {} for photo in photos]
    for photo, own, known in zip(photos, tags, masks, strict=True):
        if set(own) != set(known):
            raise InputError(f"{photo.name} has the tags {own}, but masks of {list(known)}")
    return photos, tags, masks
