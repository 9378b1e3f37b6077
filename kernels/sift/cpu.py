"""Dense SIFT in one pass down the image. A cell that several patches share is pooled once.

One photo takes one thread: the extractor runs several photos at a time.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.kernels.sift.colour import summed_chroma, write_quarter_colours
from codebooklearn.kernels.sift.grid import CLIP, LUMA, WINDOW, Grids, blur_taps, patch_corners
from codebooklearn.kernels.simd import compiled, inlined, load, minimum, splat, store, total

_CELL_WEIGHTS = np.outer(WINDOW, WINDOW).astype(np.float32)
_F = np.float32


def sift(
    images: ImageBatch, patch_sizes: Sequence[int], step: int, min_contrast: float, colour: bool
) -> Tensor:
    grids = Grids.over(images, patch_sizes, step)
    descriptors = np.empty((grids.n_patches, 136 if colour else 128), np.uint8)
    free = descriptors
    for image in images:
        height, width = image.shape[:2]
        grey, chroma = _grey(image), summed_chroma(image) if colour else None
        for size in (size for size in patch_sizes if size <= min(height, width)):
            centres_down, cells_down = _distinct_cells(height, size, step)
            centres_across, cells_across = _distinct_cells(width, size, step)
            smooth = _blur(grey, np.array(blur_taps(size), _F))
            pooled = _pool(smooth, size // 4, centres_down, centres_across)
            _describe(pooled, cells_down, cells_across, _F(min_contrast), free)
            if colour:
                tops, lefts = patch_corners(height, size, step), patch_corners(width, size, step)
                write_quarter_colours(chroma, tops, lefts, size // 4, free)
            free = free[len(cells_down) * len(cells_across) :]
    return torch.from_numpy(descriptors)


@lru_cache(maxsize=4096)
def _distinct_cells(length: int, patch_size: int, step: int) -> tuple[Any, Any]:
    """The distinct cell centres along a side, and which four of them each patch has."""
    cell = patch_size // 4
    corners = patch_corners(length, patch_size, step)
    return np.unique(corners[:, None] + cell // 2 + cell * np.arange(4), return_inverse=True)


@compiled
def _grey(image: Any) -> Any:
    grey = np.empty(image.shape[:2], _F)
    rgb, out = image.reshape(-1), grey.reshape(-1)
    for pixel in range(len(out)):
        # Every sum is a whole number below 2²⁴, so float32 is exact.
        red, green, blue = _F(rgb[3 * pixel]), _F(rgb[3 * pixel + 1]), _F(rgb[3 * pixel + 2])
        luma = _F(LUMA[0]) * red + _F(LUMA[1]) * green + _F(LUMA[2]) * blue + _F(2**15)
        out[pixel] = np.floor(luma * _F(2**-16))
    return grey


@compiled
def _blur(grey: Any, taps: Any) -> Any:
    """The blurred image, inside a border of one repeated pixel."""
    height, width = grey.shape
    radius = len(taps) // 2
    smooth = np.zeros((height + 2, width + 2), _F)
    line = np.empty(width + 2 * radius, _F)
    for y in range(-1, height + 1):
        inside, out = line[radius:], smooth[y + 1, 1:]
        line[:] = 0
        for tap in range(len(taps)):
            source = min(max(min(max(y, 0), height - 1) + tap - radius, 0), height - 1)
            _add_scaled(inside, taps[tap], grey[source], width)
        line[:radius], line[width + radius :] = inside[0], inside[width - 1]
        for tap in range(len(taps)):
            _add_scaled(out, taps[tap], line[tap:], width)
        smooth[y + 1, 0], out[width] = out[0], out[width - 1]
    return smooth


@inlined
def _add_scaled(out: Any, factor: Any, values: Any, length: int) -> None:
    for index in range(length):
        out[index] += factor * values[index]


@inlined
def eighths_of_a_turn(dx: Any, dy: Any) -> Any:
    """atan2 from 0 to 8, by a polynomial that vectorises; its error is 1e-4 of an eighth."""
    ratio = min(abs(dx), abs(dy)) / (max(abs(dx), abs(dy)) + _F(1e-20))
    square = ratio * ratio
    turn = ratio * (
        _F(1.27224) + square * (_F(-0.40894) + square * (_F(0.18623) - square * _F(0.04963)))
    )
    turn = _F(2) - turn if abs(dy) > abs(dx) else turn
    turn = _F(4) - turn if dx < 0 else turn
    return _F(8) - turn if dy < 0 else turn


@compiled
def _pool(smooth: Any, cell: int, centres_down: Any, centres_across: Any) -> Any:
    """The orientation histogram of every distinct cell."""
    height, width = smooth.shape[0] - 2, smooth.shape[1] - 2
    pooled = np.zeros((len(centres_down), len(centres_across), 8), _F)
    magnitudes, turns = np.empty(width, _F), np.empty(width, _F)
    planes = np.empty((width, 8), _F)
    line = np.empty((len(centres_across), 8), _F)
    ramp = ((cell - np.abs(np.arange(1 - cell, cell))) / cell**2).astype(_F)
    for y in range(height):
        above, here, below = smooth[y, 1:], smooth[y + 1], smooth[y + 2, 1:]
        for x in range(width):
            dx, dy = _F(0.5) * (here[x + 2] - here[x]), _F(0.5) * (below[x] - above[x])
            magnitudes[x], turns[x] = np.sqrt(dx * dx + dy * dy), eighths_of_a_turn(dx, dy)
        for x in range(width):
            store(planes, 8 * x, splat(0, 8))
            orientation = np.int32(turns[x])
            upper = magnitudes[x] * (turns[x] - _F(orientation))
            planes[x, orientation & 7] = magnitudes[x] - upper
            planes[x, (orientation + 1) & 7] = upper
        for column, centre in enumerate(centres_across):
            first, sums = centre + 1 - cell, splat(0, 8)
            for x in range(max(first, 0), min(centre + cell, width)):
                sums += splat(ramp[np.uint64(x - first)], 8) * load(planes, 8 * x, 8)
            store(line, 8 * column, sums)
        for row, centre in enumerate(centres_down):
            if abs(y - centre) < cell:
                weight = splat(ramp[y - centre + cell - 1], 8)
                for place in range(0, line.size, 8):
                    target = row * line.size + place
                    store(pooled, target, load(pooled, target, 8) + weight * load(line, place, 8))
    return pooled


@compiled
def _describe(
    pooled: Any, cells_down: Any, cells_across: Any, min_contrast: Any, descriptors: Any
) -> None:
    cells = np.empty(128, _F)
    full_contrast = min_contrast * _CELL_WEIGHTS.sum()
    for row in range(len(cells_down)):
        for column in range(len(cells_across)):
            sums = squares = clipped_sums = splat(0, 8)
            for i in range(4):
                for j in range(4):
                    source = cells_down[row, i] * pooled.shape[1] + cells_across[column, j]
                    values = splat(_CELL_WEIGHTS[i, j], 8) * load(pooled, 8 * source, 8)
                    store(cells, 32 * i + 8 * j, values)
                    sums += values
                    squares += values * values
            cap = splat(_F(CLIP) * np.sqrt(total(squares)), 8)
            for place in range(0, 128, 8):
                values = minimum(load(cells, place, 8), cap)
                store(cells, place, values)
                clipped_sums += values
            fade = min(total(sums) / full_contrast, _F(1))
            scale = _F(512) * fade / np.sqrt(max(total(clipped_sums), _F(1e-12)))
            descriptor = descriptors[row * len(cells_across) + column]
            for place in range(128):
                descriptor[place] = np.int32(min(scale * np.sqrt(cells[place]) + _F(0.5), _F(255)))
