"""Dense SIFT in four launches for each patch size, however many images there are.

The image is blurred down and then across. Each row of gradients is pooled into the cells of every
column of patches. Last, each patch pools those rows, normalises them, and appends its colours.
The second axis of every grid is the image, whose sizes a program reads from a row of `layouts`.
"""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.sift import grid
from codebooklearn.kernels.sift.grid import Grids, blur_taps, linear_light

# The columns of `layouts`: those of `Grids.table`, then where the image's row sums start.
_HEIGHT, _WIDTH, _FIRST_PIXEL, _TOP, _LEFT = map(tl.constexpr, range(5))
_ROWS, _COLUMNS, _FIRST_DESCRIPTOR, _FIRST_SUM, _N_FIELDS = map(tl.constexpr, range(5, 10))

_CLIP, _BYTES_PER_CHROMA = tl.constexpr(grid.CLIP), tl.constexpr(grid.BYTES_PER_CHROMA)
_OUTER, _INNER = map(tl.constexpr, grid.WINDOW[:2])
_RED, _GREEN, _BLUE = map(tl.constexpr, grid.LUMA)
_PIXELS, _SUMS, _PATCHES = 1024, 256, 16  # for each program


def sift(
    images: ImageBatch, patch_sizes: Sequence[int], step: int, min_contrast: float, colour: bool
) -> Tensor:
    grids, pixels, n_images = (
        Grids.over(images, patch_sizes, step),
        images.pixels,
        len(images.shapes),
    )
    n_sums = images.shapes[:, 0] * 4 * grids.shapes[:, :, 1]  # a row's sum for each cell
    table = np.dstack([grids.table(images), n_sums.cumsum(1) - n_sums])
    all_layouts = to_device(table, images.device)

    descriptors = pixels.new_empty(grids.n_patches, 136 if colour else 128)
    blurred_down, smooth = (pixels.new_empty(len(pixels), dtype=torch.float32) for _ in range(2))
    row_sums = smooth.new_empty(int(n_sums.sum(1).max()), 8)
    chroma = smooth.new_empty(len(pixels) if colour else 1, 2)
    over_pixels = (triton.cdiv(int(images.shapes.prod(1).max()), _PIXELS), n_images)
    if colour:
        tables = (linear_light(), np.array(grid.RGB_TO_XYZ, np.float32))
        curve, matrix = (to_device(values, images.device) for values in tables)
        halved_chroma[over_pixels](pixels, all_layouts[0], curve, matrix, chroma, BLOCK=_PIXELS)

    for place, (size, layouts) in enumerate(zip(patch_sizes, all_layouts, strict=True)):
        if not (most_patches := int(grids.shapes[place].prod(1).max())):
            continue
        taps = to_device(blur_taps(size), images.device, torch.float32)
        for source, target in ((pixels, blurred_down), (blurred_down, smooth)):
            blur[over_pixels](
                source, layouts, taps, target, len(taps), DOWN=source is pixels, BLOCK=_PIXELS
            )
        pool_rows[triton.cdiv(int(n_sums[place].max()), _SUMS), n_images](
            smooth, layouts, row_sums, size // 4, step, BLOCK=_SUMS, num_warps=8
        )
        describe[triton.cdiv(most_patches, _PATCHES), n_images](
            row_sums, chroma, layouts, descriptors, size // 4, step, float(min_contrast),
            COLOUR=colour, BLOCK=_PATCHES,
        )  # fmt: skip
    return descriptors


@triton.jit
def _field(layouts, column: tl.constexpr):
    return tl.load(layouts + tl.program_id(1) * _N_FIELDS + column)


@triton.jit
def _size(layouts, column: tl.constexpr):
    """A field that counts within one image. Division is much quicker on 32 bits."""
    return _field(layouts, column).to(tl.int32)


@triton.jit
def _clamp(coordinates, length):
    return tl.minimum(tl.maximum(coordinates, 0), length - 1)


@triton.jit(do_not_specialize=["n_taps"], do_not_specialize_on_alignment=["layouts"])
def blur(source, layouts, taps, target, n_taps, DOWN: tl.constexpr, BLOCK: tl.constexpr):
    """One direction of a Gaussian blur. Going down, it reads RGB and makes it grey."""
    height, width = _size(layouts, _HEIGHT), _size(layouts, _WIDTH)
    first = _field(layouts, _FIRST_PIXEL)
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside, y, x = pixel < height * width, pixel // width, pixel % width
    total = tl.zeros((BLOCK,), tl.float32)
    tap = 0
    while tap < n_taps:
        offset = tap - n_taps // 2
        if DOWN:
            rgb = source + 3 * (first + _clamp(y + offset, height) * width + x)
            luma = tl.load(rgb, inside, 0).to(tl.int32) * _RED
            luma += tl.load(rgb + 1, inside, 0).to(tl.int32) * _GREEN
            luma += tl.load(rgb + 2, inside, 0).to(tl.int32) * _BLUE
            value = ((luma + 32768) >> 16).to(tl.float32)
        else:
            value = tl.load(source + first + y * width + _clamp(x + offset, width), inside, 0)
        total += tl.load(taps + tap) * value
        tap += 1
    tl.store(target + first + pixel, total, inside)


@triton.jit(do_not_specialize=["cell", "step"], do_not_specialize_on_alignment=["layouts"])
def pool_rows(smooth, layouts, row_sums, cell, step, BLOCK: tl.constexpr):
    """Sums of shape height x columns of patches x 4 cells x 8 orientations."""
    height, width = _size(layouts, _HEIGHT), _size(layouts, _WIDTH)
    n_cells = 4 * _size(layouts, _COLUMNS)
    item = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_item = item < height * n_cells
    y, column = item // tl.maximum(n_cells, 1), item % tl.maximum(n_cells, 1)
    centre = _size(layouts, _LEFT) + column // 4 * step + column % 4 * cell + cell // 2
    image = smooth + _field(layouts, _FIRST_PIXEL)
    above, below = _clamp(y - 1, height) * width, _clamp(y + 1, height) * width
    orientations = tl.arange(0, 8)[None, :]

    sums = tl.zeros((BLOCK, 8), tl.float32)
    offset = 1 - cell
    while offset < cell:
        x = centre + offset
        inside = is_item & (x >= 0) & (x < width)
        dx = tl.load(image + y * width + _clamp(x + 1, width), inside, 0)
        dx -= tl.load(image + y * width + _clamp(x - 1, width), inside, 0)
        dy = tl.load(image + below + x, inside, 0) - tl.load(image + above + x, inside, 0)
        weight = 0.5 * tl.sqrt(dx * dx + dy * dy) * _triangle(offset, cell)
        distance = tl.abs(_eighths_of_a_turn(dx, dy)[:, None] - orientations)
        sums += weight[:, None] * tl.maximum(1 - tl.minimum(distance, 8 - distance), 0.0)
        offset += 1
    out = row_sums + 8 * (_field(layouts, _FIRST_SUM) + item)
    tl.store(out[:, None] + orientations, sums, is_item[:, None])


@triton.jit(do_not_specialize=["cell", "step"], do_not_specialize_on_alignment=["layouts"])
def describe(
    row_sums, chroma, layouts, descriptors, cell, step, min_contrast,
    COLOUR: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    height, n_columns = _size(layouts, _HEIGHT), _size(layouts, _COLUMNS)
    patch = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    is_patch = patch < _size(layouts, _ROWS) * n_columns
    column = patch % tl.maximum(n_columns, 1)
    top = _size(layouts, _TOP) + patch // tl.maximum(n_columns, 1) * step
    entries = tl.arange(0, 128)[None, :]
    centre = top + entries // 32 * cell + cell // 2
    sums = row_sums + 8 * _field(layouts, _FIRST_SUM) + 32 * column + entries % 32

    cells = tl.zeros((BLOCK, 128), tl.float32)
    offset = 1 - cell
    while offset < cell:
        y = centre + offset
        inside = is_patch & (y >= 0) & (y < height)
        cells += _triangle(offset, cell) * tl.load(sums + y * 32 * n_columns, inside, 0)
        offset += 1
    cells *= _window(entries // 32) * _window(entries // 8 % 4)

    contrast = tl.sum(cells, 1)[:, None] / (4 * (_OUTER + _INNER) * (_OUTER + _INNER))
    cells = tl.minimum(cells, tl.sqrt(tl.sum(cells * cells, 1))[:, None] * _CLIP)
    roots = tl.sqrt(cells / tl.maximum(tl.sum(cells, 1), 1e-12)[:, None])
    fade = tl.minimum(contrast / min_contrast, 1.0)
    out = descriptors + (_field(layouts, _FIRST_DESCRIPTOR) + patch) * (136 if COLOUR else 128)
    tl.store(out + entries, _as_bytes(512 * fade * roots), is_patch)
    if COLOUR:
        left = _size(layouts, _LEFT) + column * step
        means = _quarter_means(chroma, layouts, top, left, is_patch, cell, BLOCK)
        colours = _as_bytes(128 + means * _BYTES_PER_CHROMA)
        tl.store(out + 128 + tl.arange(0, 8)[None, :], colours, is_patch)


@triton.jit
def _quarter_means(chroma, layouts, top, left, is_patch, cell, BLOCK: tl.constexpr):
    """Means over 2 x 2 quarters x 2 channels. At half the resolution, a quarter is a cell wide."""
    half_width = (_size(layouts, _WIDTH) + 1) // 2
    entries = tl.arange(0, 8)[None, :]
    y, x = top // 2 + entries // 4 * cell, left // 2 + entries // 2 % 2 * cell
    corners = chroma + 2 * (_field(layouts, _FIRST_PIXEL) + y * half_width + x) + entries % 2
    across = tl.arange(0, 8)[None, None, :]
    sums = tl.zeros((BLOCK, 8, 8), tl.float32)
    row = 0
    while row < cell:
        start = 0
        while start < cell:
            pointers = corners[:, :, None] + 2 * (row * half_width + start + across)
            sums += tl.load(pointers, is_patch[:, :, None] & (start + across < cell), 0)
            start += 8
        row += 1
    return tl.sum(sums, 2) / (cell * cell)


@triton.jit
def halved_chroma(pixels, layouts, curve, matrix, chroma, BLOCK: tl.constexpr):
    """Lab's a and b of each 2 x 2 block of pixels."""
    height, width = _size(layouts, _HEIGHT), _size(layouts, _WIDTH)
    first, half_width = _field(layouts, _FIRST_PIXEL), (width + 1) // 2
    block = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = block < (height + 1) // 2 * half_width
    corners = tl.arange(0, 4)[None, :]
    y = _clamp(2 * (block // half_width)[:, None] + corners // 2, height)
    x = _clamp(2 * (block % half_width)[:, None] + corners % 2, width)
    rgb = pixels + 3 * (first + y * width + x)
    red, green, blue = _linear(rgb, curve), _linear(rgb + 1, curve), _linear(rgb + 2, curve)
    of_x = _compressed(red, green, blue, matrix)
    of_y = _compressed(red, green, blue, matrix + 3)
    of_z = _compressed(red, green, blue, matrix + 6)
    tl.store(chroma + 2 * (first + block), 500 * (of_x - of_y), inside)
    tl.store(chroma + 2 * (first + block) + 1, 200 * (of_y - of_z), inside)


@triton.jit
def _linear(pointers, curve):
    return tl.load(curve + tl.sum(tl.load(pointers).to(tl.int32), 1))


@triton.jit
def _compressed(red, green, blue, shares):
    """One of X, Y and Z under Lab's cube root."""
    value = tl.load(shares) * red + tl.load(shares + 1) * green + tl.load(shares + 2) * blue
    root = tl.exp(tl.log(tl.maximum(value, 0.008856)) / 3)
    return tl.where(value > 0.008856, root, 7.787 * value + 4 / 29)


@triton.jit
def _eighths_of_a_turn(dx, dy):
    """atan2 from 0 to 8, by the CPU kernel's polynomial."""
    ratio = tl.minimum(tl.abs(dx), tl.abs(dy)) / (tl.maximum(tl.abs(dx), tl.abs(dy)) + 1e-20)
    square = ratio * ratio
    turn = ratio * (1.27224 + square * (-0.40894 + square * (0.18623 - square * 0.04963)))
    turn = tl.where(tl.abs(dy) > tl.abs(dx), 2 - turn, turn)
    turn = tl.where(dx < 0, 4 - turn, turn)
    return tl.where(dy < 0, 8 - turn, turn)


@triton.jit
def _triangle(offset, cell):
    return (cell - tl.abs(offset)).to(tl.float32) / (cell * cell)


@triton.jit
def _window(cell_number):
    return tl.where((cell_number == 0) | (cell_number == 3), _OUTER, _INNER)


@triton.jit
def _as_bytes(values):
    return tl.minimum(tl.maximum(values + 0.5, 0.0), 255.0).to(tl.int32).to(tl.uint8)
