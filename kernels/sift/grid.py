"""What every form of dense SIFT shares: its constants, and where the patches lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from codebooklearn.core.image_batch import ImageBatch, starts_of

CLIP = 0.2
"""Lowe's cap on the entries of a unit descriptor, which tames single strong edges."""

WINDOW = tuple(math.exp(-((cell - 1.5) ** 2) / 8) for cell in range(4))
"""SIFT's Gaussian window, of half the patch's width, taken as flat over each cell."""

LUMA = (19595, 38470, 7471)
"""The shares of red, green and blue in grey, out of 65,536 (ITU-R BT.601, as in Pillow)."""

RGB_TO_XYZ = (
    (0.412453 / 0.95047, 0.357580 / 0.95047, 0.180423 / 0.95047),
    (0.212671, 0.715160, 0.072169),
    (0.019334 / 1.08883, 0.119193 / 1.08883, 0.950227 / 1.08883),
)
"""From linear sRGB to CIE XYZ, divided by the D65 white."""

BYTES_PER_CHROMA = 5
"""Weighs colour against shape. The strongest colours saturate."""


@dataclass(frozen=True, eq=False)
class Grids:
    """Where a batch's patches lie. Each array is indexed by patch size, then by image.

    Descriptors are listed image by image, then size by size, then row by row.
    """

    first_corners: NDArray[np.int64]  # the (y, x) of the first patch's top left corner
    shapes: NDArray[np.int64]  # the rows and columns of patches
    first_descriptors: NDArray[np.int64]

    @classmethod
    def over(cls, images: ImageBatch, patch_sizes: Sequence[int], step: int) -> Self:
        first_corners, counts = grid_along(
            images.shapes, np.array(patch_sizes)[:, None, None], step
        )
        shapes = counts * counts.all(2, keepdims=True)
        n_patches = shapes.prod(2).T
        return cls(first_corners, shapes, starts_of(n_patches.ravel()).reshape(n_patches.shape).T)

    def table(self, images: ImageBatch) -> NDArray[np.int64]:
        """All that a GPU needs to know of each patch size and image, so that it takes one upload.

        The columns are the image's height, width and first pixel, the first patch's y and x, the
        rows and columns of patches, and the first descriptor.
        """
        of_images = np.column_stack([images.shapes, images.starts])
        repeated = np.broadcast_to(of_images, (len(self.shapes), *of_images.shape))
        return np.dstack([repeated, self.first_corners, self.shapes, self.first_descriptors])

    @property
    def n_patches(self) -> int:
        return int(self.shapes.prod(2).sum())


def grid_along(length: Any, patch_size: Any, step: int) -> tuple[Any, Any]:
    """Where the first patch along a side starts, and how many there are.

    The patches lie wholly inside the side, and are centred on it. The arguments may be arrays.
    """
    spare = length - patch_size
    return spare % step // 2, np.maximum(spare // step + 1, 0)


def patch_corners(length: int, patch_size: int, step: int) -> NDArray[np.int64]:
    """Where each patch along a side starts."""
    first, count = grid_along(length, patch_size, step)
    corners: NDArray[np.int64] = first + step * np.arange(count)
    return corners


def blur_taps(patch_size: int) -> list[float]:
    """A Gaussian of an eighth of a cell's width."""
    sigma = patch_size / 32
    radius = math.ceil(3 * sigma)
    taps = [math.exp(-((offset / sigma) ** 2) / 2) for offset in range(-radius, radius + 1)]
    return [tap / sum(taps) for tap in taps]


def linear_light() -> NDArray[np.float32]:
    """sRGB's decoding curve, for each possible sum of four bytes."""
    values = np.arange(4 * 255 + 1) / (4 * 255)
    linear = np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)
    return linear.astype(np.float32)
