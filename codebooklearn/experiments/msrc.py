"""MSRC's photos, tags and masks."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from codebooklearn.core.checks import check_choice
from codebooklearn.data.datasets import read_tagged


def read_msrc(root: Path) -> tuple[list[Path], list[list[str]], list[dict[str, Any]]]:
    """`tags.csv`, and `masks/` whose pixels are line numbers of `classes.txt`."""
    photos, tags = read_tagged(root / "tags.csv")
    classes = (root / "classes.txt").read_text().splitlines()
    masks = []
    for photo, own in zip(photos, tags, strict=True):
        with Image.open(root / "masks" / f"{photo.stem}.png") as image:
            numbers = np.asarray(image)
        masks.append(
            {tag: numbers == classes.index(check_choice("class", tag, classes)) for tag in own}
        )
    return photos, tags, masks
