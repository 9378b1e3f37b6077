"""RootSIFT on a regular grid, with colour, for a batch of images of mixed sizes.

This form pads the images to one size. It uses no convolution and no matrix product, because a GPU
may compute those in TF32, which would change the descriptors.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.kernels.dispatch import primitive
from codebooklearn.kernels.sift.grid import (
    BYTES_PER_CHROMA,
    CLIP,
    LUMA,
    RGB_TO_XYZ,
    WINDOW,
    Grids,
    blur_taps,
    linear_light,
)

_SCRATCH_PER_PIXEL = 128
_CELL_WEIGHTS = torch.from_numpy(np.outer(WINDOW, WINDOW).astype(np.float32)[:, :, None])
_LINEAR_LIGHT = torch.from_numpy(linear_light())


@primitive
def sift(
    images: ImageBatch, patch_sizes: Sequence[int], step: int, min_contrast: float, colour: bool
) -> Tensor:
    """A row of bytes for each patch, in the order that `Grids` gives.

    A descriptor is 4 x 4 cells x 8 orientations, of length 512. Where the mean gradient is under
    `min_contrast` grey levels a pixel, it fades towards zero, so that noise is not blown up. With
    `colour`, 8 more bytes hold the means of Lab's a and b over each quarter of the patch.
    """

    def describe(rows: slice) -> Tensor:
        part = ImageBatch(images.pixels[images.starts[rows.start] :], images.shapes[rows])
        return _describe(part, patch_sizes, step, min_contrast, colour)

    row_bytes = _SCRATCH_PER_PIXEL * int(images.shapes.max(0).prod())
    return in_chunks(describe, len(images.shapes), row_bytes, images.device)


def _describe(
    images: ImageBatch, patch_sizes: Sequence[int], step: int, min_contrast: float, colour: bool
) -> Tensor:
    grids, device = Grids.over(images, patch_sizes, step), images.device
    table = to_device(grids.table(images), device)
    shapes = table[0, :, :2]
    rgb = _padded(images, shapes, starts=table[0, :, 2:3])
    grey = ((_mixed(rgb.int(), LUMA) + 2**15) >> 16).float()
    chroma = _chroma(rgb) if colour else None

    # Patches that exist only in the padding are all written to one spare row at the end.
    descriptors = rgb.new_empty(grids.n_patches + 1, 136 if colour else 128)
    for size, layouts, grid_shapes in zip(patch_sizes, table, grids.shapes, strict=True):
        n_rows, n_columns = grid_shapes.max(0).tolist()
        if not n_rows:
            continue
        corners, own_shapes, firsts = layouts[:, 3:].split([2, 2, 1], dim=1)
        rows, columns = torch.arange(n_rows, device=device), torch.arange(n_columns, device=device)
        cells = _cells(grey, shapes, corners, (n_rows, n_columns), size, step)
        found = _normalised(cells, min_contrast)
        if chroma is not None:
            ys, xs = corners[:, :1] + step * rows, corners[:, 1:] + step * columns
            found = torch.cat([found, _quarter_colours(chroma, ys, xs, size)], dim=-1)
        targets = (firsts + rows * own_shapes[:, 1:])[:, :, None] + columns
        exists = (rows < own_shapes[:, :1])[:, :, None] & (columns < own_shapes[:, 1:])[:, None]
        descriptors[targets.where(exists, grids.n_patches)] = found
    return descriptors[:-1]


def _padded(images: ImageBatch, shapes: Tensor, starts: Tensor) -> Tensor:
    """Images x height x width x 3, with sides that are even. Each image repeats its border."""
    height, width = (images.shapes.max(0) + 1) // 2 * 2
    ys = torch.arange(height, device=shapes.device).minimum(shapes[:, :1] - 1)
    xs = torch.arange(width, device=shapes.device).minimum(shapes[:, 1:] - 1)
    first_of_rows = starts + ys * shapes[:, 1:]
    return images.pixels[first_of_rows[:, :, None] + xs[:, None]]


def _cells(
    grey: Tensor, shapes: Tensor, corners: Tensor, grid: tuple[int, int], size: int, step: int
) -> Tensor:
    """Orientation histograms, of shape images x rows x columns x (4 x 4 cells x 8 orientations)."""
    cell = size // 4
    # A cell gathers from less than a cell's width on each side of its centre.
    origins = corners + cell // 2 - (cell - 1)
    extent = [(count - 1) * step + 5 * cell - 1 for count in grid]
    dx, dy = _gradients(_blurred(grey, size), shapes, origins, extent)

    # Each gradient is shared between its two nearest orientations...
    turn = torch.atan2(dy, dx).mul_(4 / math.pi)[:, None]
    offsets = turn + torch.arange(4, -4, -1, device=grey.device)[:, None, None]
    shares = offsets.remainder_(8).sub_(4).abs_().neg_().add_(1).clamp_(min=0)
    planes = shares.mul_(torch.hypot(dx, dy)[:, None])
    # ...and between its nearest cells, by a triangular filter, which is two box filters in turn.
    stride = math.gcd(cell, step)
    planes = avg_pool2d(avg_pool2d(planes, (1, cell), 1), (1, cell), (1, stride))
    planes = avg_pool2d(avg_pool2d(planes, (cell, 1), 1), (cell, 1), (stride, 1))

    span, gap = 3 * cell // stride + 1, cell // stride
    patches = planes.unfold(2, span, step // stride).unfold(3, span, step // stride)
    window = kept_on(_CELL_WEIGHTS, grey.device)
    return (patches[..., ::gap, ::gap].permute(0, 2, 3, 4, 5, 1) * window).flatten(3)


def _blurred(grey: Tensor, patch_size: int) -> Tensor:
    taps = blur_taps(patch_size)
    radius, (height, width) = len(taps) // 2, grey.shape[1:]
    image = pad(grey[:, None], (radius,) * 4, "replicate")[:, 0]
    for axis, length in ((1, height), (2, width)):
        total = taps[0] * image.narrow(axis, 0, length)
        for offset, tap in enumerate(taps[1:], 1):
            total.add_(image.narrow(axis, offset, length), alpha=tap)
        image = total
    return image


def _gradients(
    smooth: Tensor, shapes: Tensor, origins: Tensor, extent: list[int]
) -> tuple[Tensor, Tensor]:
    """Central differences over a window from each image's own origin; zero outside the image.

    The windows put the grids of all the images in one place.
    """
    ys, xs = (
        origins[:, axis, None] + torch.arange(-1, extent[axis] + 1, device=smooth.device)
        for axis in (0, 1)
    )
    own_ys = ys.clamp(min=0).minimum(shapes[:, :1] - 1)
    own_xs = xs.clamp(min=0).minimum(shapes[:, 1:] - 1)
    window = _sampled(smooth, own_ys, own_xs)
    halves = 0.5 * ((ys == own_ys)[:, 1:-1, None] & (xs == own_xs)[:, None, 1:-1])
    dx, dy = window[:, 1:-1, 2:] - window[:, 1:-1, :-2], window[:, 2:, 1:-1] - window[:, :-2, 1:-1]
    return dx * halves, dy * halves


def _normalised(cells: Tensor, min_contrast: float) -> Tensor:
    contrast = cells.sum(-1, keepdim=True) / sum(WINDOW) ** 2
    cells = torch.minimum(cells, CLIP * cells.norm(dim=-1, keepdim=True))
    roots = (cells / cells.sum(-1, keepdim=True).clamp(min=1e-12)).sqrt()
    fade = (contrast / min_contrast).clamp(max=1)
    return (512 * fade * roots).round().clamp(max=255).to(torch.uint8)


def _chroma(rgb: Tensor) -> Tensor:
    """Lab's a and b at half the resolution, of shape images x 2 x height x width."""
    sums = rgb.unflatten(1, (-1, 2)).unflatten(3, (-1, 2)).sum((2, 4))
    linear = kept_on(_LINEAR_LIGHT, rgb.device)[sums]
    xyz = torch.stack([_mixed(linear, shares) for shares in RGB_TO_XYZ])
    x, y, z = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 4 / 29)
    return torch.stack([500 * (x - y), 200 * (y - z)], dim=1)


def _quarter_colours(chroma: Tensor, ys: Tensor, xs: Tensor, size: int) -> Tensor:
    """The bytes of each patch's 2 x 2 quarters x 2 channels, given the patches' corners."""
    means = avg_pool2d(chroma, size // 4, 1).permute(0, 2, 3, 1)
    ys, xs = (
        (torch.stack([starts, starts + size // 2], dim=2) // 2).flatten(1).clamp(max=length - 1)
        for starts, length in zip((ys, xs), means.shape[1:3], strict=True)
    )
    quarters = _sampled(means, ys, xs).unflatten(1, (-1, 2)).unflatten(3, (-1, 2))
    colours: Tensor = quarters.transpose(2, 3).flatten(3)
    return (128 + BYTES_PER_CHROMA * colours).round().clamp(0, 255).to(torch.uint8)


def _sampled(images: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Each image at its own rows `ys` and columns `xs`."""
    numbers = torch.arange(len(images), device=images.device)
    return images[numbers[:, None, None], ys[:, :, None], xs[:, None]]


def _mixed(rgb: Tensor, shares: Sequence[float]) -> Tensor:
    red, green, blue = rgb.unbind(-1)
    return (shares[0] * red).add_(green, alpha=shares[1]).add_(blue, alpha=shares[2])
