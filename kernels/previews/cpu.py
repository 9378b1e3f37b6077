"""A whole batch in one call, so that the threads do not queue for the GIL after every photo."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.previews import FLAT_LEVELS, LEAST_CORRELATION, LUMA, ROWS_READ, edges_of
from codebooklearn.kernels.simd import compiled, inlined

_edges = inlined(edges_of)


def previews(images: ImageBatch, shapes: NDArray[np.int64]) -> tuple[ImageBatch, NDArray[np.bool_]]:
    pixels = np.empty((shapes.prod(1).sum(), 3), np.uint8)
    thumbnails, is_blank = ImageBatch(torch.from_numpy(pixels), shapes), np.empty(len(images), bool)
    given = (images.pixels.numpy(), images.starts, images.shapes)
    wanted = (pixels, thumbnails.starts, shapes)
    split_over_threads(
        lambda start, stop: _preview(given, wanted, is_blank, start, stop),
        len(images),
        images.pixels.numel(),
    )
    return thumbnails, is_blank


@compiled
def _preview(given: Any, wanted: Any, is_blank: Any, start: int, stop: int) -> None:
    for number in range(start, stop):
        image = _image_in(given, number)
        is_blank[number] = _is_blank(image)
        _shrink(image, _image_in(wanted, number))


@inlined
def _image_in(batch: Any, number: int) -> Any:
    """An image as height x (width x 3) bytes."""
    pixels, starts, shapes = batch
    height, width = shapes[number]
    return pixels[starts[number] : starts[number] + height * width].reshape(height, 3 * width)


@compiled
def _shrink(image: Any, thumbnail: Any) -> None:
    """Each pixel becomes the mean of those whose centres it covers."""
    if not thumbnail.size:
        return
    tops, lefts = (
        _edges(len(image), len(thumbnail)),
        _edges(image.shape[1] // 3, thumbnail.shape[1] // 3),
    )
    sums = np.empty(image.shape[1], np.float32)
    for row in range(len(thumbnail)):
        sums[:] = 0
        for line in image[tops[row] : tops[row + 1]]:
            for index in range(len(sums)):
                sums[index] += line[index]
        out, height = thumbnail[row], tops[row + 1] - tops[row]
        for column in range(len(lefts) - 1):
            red = green = blue = np.float32(0)
            for x in range(lefts[column], lefts[column + 1]):
                place = np.uint32(3 * x)
                red, green, blue = (
                    red + sums[place],
                    green + sums[place + 1],
                    blue + sums[place + 2],
                )
            scale = np.float32(1) / np.float32(height * (lefts[column + 1] - lefts[column]))
            for channel, total in enumerate((red, green, blue)):
                out[3 * column + channel] = np.int32(total * scale + np.float32(0.5))


@compiled
def _is_blank(image: Any) -> bool:
    height, width = len(image), image.shape[1] // 3
    n_pairs, total, squares, steps_down, steps_across = 0, 0.0, 0.0, 0.0, 0.0
    upper, lower = np.empty(width), np.empty(width)
    for row in range(0, height - 1, height // ROWS_READ + 1):
        _write_luma(image[row], upper)
        _write_luma(image[row + 1], lower)
        n_pairs += 1
        for x in range(width):
            total += upper[x] + lower[x]
            squares += upper[x] ** 2 + lower[x] ** 2
            steps_down += (upper[x] - lower[x]) ** 2
        for x in range(width - 1):
            steps_across += (upper[x + 1] - upper[x]) ** 2 + (lower[x + 1] - lower[x]) ** 2
    if n_pairs and width > 1:
        n_read = 2 * n_pairs * width
        variance = squares / n_read - (total / n_read) ** 2
        steps = min(2 * steps_down / n_read, steps_across / (n_read - 2 * n_pairs))
        if variance > 1:
            return bool(1 - steps / (2 * variance) < LEAST_CORRELATION)
    ranges = np.ptp(image[:, 0::3]), np.ptp(image[:, 1::3]), np.ptp(image[:, 2::3])
    return bool(max(ranges) <= FLAT_LEVELS)


@inlined
def _write_luma(line: Any, luma: Any) -> None:
    for x in range(len(luma)):
        luma[x] = LUMA[0] * line[3 * x] + LUMA[1] * line[3 * x + 1] + LUMA[2] * line[3 * x + 2]
