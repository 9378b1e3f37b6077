"""Label maps as PNG files, in which a pixel's value is the number of its class, or 0 for none."""

import colorsys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from codebooklearn.core.errors import InputError
from codebooklearn.core.outputs import MARK
from codebooklearn.data.decoding import blaming
from codebooklearn.data.tables import read_text

_GOLDEN_TURN = 0.381966  # hues that are this far apart stay distinct for longest


def palette(n_classes: int) -> NDArray[np.uint8]:
    """Return an RGB colour for each value from 0, which is black, to `n_classes`."""
    colours = [
        colorsys.hsv_to_rgb(
            number * _GOLDEN_TURN % 1, (0.9, 0.55)[number % 2], (1, 0.85, 0.7)[number % 3]
        )
        for number in range(n_classes)
    ]
    return np.array(255 * np.array([(0, 0, 0), *colours]), np.uint8)


def write_label_map(path: Path, values: NDArray[Any], n_classes: int) -> None:
    """Write a palette PNG or, for more classes than a palette holds, one of 16-bit greys."""
    picture = Image.fromarray(values.astype(np.uint8 if n_classes < 256 else np.uint16))
    if n_classes < 256:
        picture.putpalette(palette(n_classes).tobytes())
    (notes := PngImagePlugin.PngInfo()).add_text("Software", MARK)
    picture.save(path, pnginfo=notes, bits=8)


@dataclass(frozen=True)
class LabelMaps:
    """`masks/` has a PNG named after each photo, whose values are lines of `classes.txt`."""

    folder: Path
    classes: list[str]

    @classmethod
    def inside(cls, root: Path) -> Self | None:
        if not ((root / "masks").is_dir() and (root / "classes.txt").is_file()):
            return None
        return cls(root / "masks", [*map(str.strip, read_text(root / "classes.txt").splitlines())])

    def masks_of(self, photo: Path) -> dict[str, NDArray[np.bool_]] | None:
        """Return the mask of each class that the photo's map shows, or None if it has no map."""
        if not (path := self.folder / f"{photo.stem}.png").is_file():
            return None
        with blaming(path), Image.open(path) as picture:
            values = np.asarray(picture)
        if values.ndim != 2:
            raise InputError(
                f"{path} holds colours: save it as a palette or grey PNG of class numbers"
            )
        shown = [value for value in np.unique(values).tolist() if 0 < value < len(self.classes)]
        return {self.classes[value]: values == value for value in shown}
