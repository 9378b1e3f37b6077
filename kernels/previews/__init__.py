"""What a bag keeps of its photo's pixels: a thumbnail, and whether it shows anything at all.

This runs on the host, for every extractor and device.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.kernels.dispatch import primitive

ROWS_READ, LEAST_CORRELATION, FLAT_LEVELS = 16, 0.3, 10
LUMA = (0.3, 0.59, 0.11)


@primitive
def previews(images: ImageBatch, shapes: NDArray[np.int64]) -> tuple[ImageBatch, NDArray[np.bool_]]:
    """The images averaged down to `shapes`, which may be empty, and whether each is blank."""
    thumbnails = list(map(_shrunk, images, shapes))
    return ImageBatch.pack(thumbnails, torch.device("cpu")), np.array([*map(_is_blank, images)])


def edges_of(length: int, n_parts: int) -> NDArray[np.int64]:
    """Where each of `n_parts` equal spans of pixels starts, to the nearest pixel; then the end."""
    return (2 * length * np.arange(n_parts + 1) + n_parts) // (2 * n_parts)


def _shrunk(pixels: NDArray[np.uint8], shape: NDArray[np.int64]) -> NDArray[np.uint8]:
    if not shape.all():
        return pixels[:0, :0]
    tops, lefts = map(edges_of, pixels.shape[:2], shape)
    sums = np.add.reduceat(np.add.reduceat(pixels, tops[:-1], 0, int), lefts[:-1], 1)
    means: NDArray[np.float64] = sums / np.outer(np.diff(tops), np.diff(lefts))[:, :, None]
    return means.round().astype(np.uint8)


def _is_blank(pixels: NDArray[np.uint8]) -> bool:
    """Tell whether a picture is one flat colour, or noise, in which no pixel foretells the next."""
    rows = np.arange(0, len(pixels) - 1, len(pixels) // ROWS_READ + 1)
    pairs = pixels[np.stack([rows, rows + 1])] @ np.array(LUMA)  # 2 x rows x width
    if pairs[:, :, 1:].size and (variance := pairs.var()) > 1:
        steps = min(np.square(np.diff(pairs, axis=axis)).mean() for axis in (0, 2))
        return bool(1 - steps / (2 * variance) < LEAST_CORRELATION)
    return bool(np.ptp(pixels.reshape(-1, 3), axis=0).max() <= FLAT_LEVELS)
