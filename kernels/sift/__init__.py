"""RootSIFT on a regular grid, at one patch size."""

import math

import torch
from torch import Tensor

from codebooklearn.kernels.dispatch import primitive

CLIP = 0.2
"""Lowe's cap on the entries of a unit descriptor, which tames single strong edges."""

WINDOW = tuple(math.exp(-((cell - 1.5) ** 2) / 8) for cell in range(4))
"""SIFT's Gaussian window, of half the patch's width, taken as flat over each cell."""


def patch_corners(length: int, patch_size: int, step: int) -> range:
    """Where patches start along a side: wholly inside it, and centred on it."""
    spare = length - patch_size
    return range(spare % step // 2, spare + 1, step)


def blur_taps(patch_size: int) -> list[float]:
    """A Gaussian of an eighth of a cell's width."""
    sigma = patch_size / 32
    radius = math.ceil(3 * sigma)
    taps = [math.exp(-((offset / sigma) ** 2) / 2) for offset in range(-radius, radius + 1)]
    return [tap / sum(taps) for tap in taps]


@primitive
def sift(grey: Tensor, patch_size: int, step: int, min_contrast: float) -> Tensor:
    """Bytes of shape (patches, 128), row by row, for a float32 image that holds a patch.

    A descriptor is 4 x 4 cells x 8 orientations, of length 512. Where the mean gradient is under
    `min_contrast` grey levels a pixel, it fades towards zero, so that noise is not blown up.
    """
    from kornia.filters import filter2d_separable, spatial_gradient

    taps = grey.new_tensor(blur_taps(patch_size))[None]
    smooth = filter2d_separable(grey[None, None], taps, taps, border_type="replicate")
    dx, dy = spatial_gradient(smooth, mode="diff", normalized=True)[0, 0]

    # Each gradient is shared between its two nearest orientations...
    turn = torch.atan2(dy, dx) * (4 / math.pi) - torch.arange(8, device=grey.device)[:, None, None]
    planes = torch.hypot(dx, dy) * (1 - ((turn + 4) % 8 - 4).abs()).clamp(min=0)
    # ...and between its nearest cells, which is a product with a matrix on each side.
    down, across = (_pooling(length, patch_size, step, grey.device) for length in grey.shape)
    cells = down.flatten(0, 1) @ planes @ across.flatten(0, 1).T
    cells = cells.view(8, len(down), 4, len(across), 4).permute(1, 3, 2, 4, 0).reshape(-1, 128)

    contrast = cells.sum(1, keepdim=True) / sum(WINDOW) ** 2
    cells = torch.minimum(cells, CLIP * cells.norm(dim=1, keepdim=True))
    roots = (cells / cells.sum(1, keepdim=True).clamp(min=1e-12)).sqrt()
    fade = (contrast / min_contrast).clamp(max=1)
    return (512 * fade * roots).round().clamp(max=255).to(torch.uint8)


def _pooling(length: int, patch_size: int, step: int, device: torch.device) -> Tensor:
    """The weight of each pixel along a side in each cell, of shape (patches, 4, length)."""
    cell = patch_size // 4
    corners = torch.tensor(patch_corners(length, patch_size, step), device=device)
    centres = corners[:, None] + cell // 2 + cell * torch.arange(4, device=device)
    distances = (torch.arange(length, device=device) - centres[..., None]).abs()
    window = torch.tensor(WINDOW, device=device)[:, None]
    return window * (cell - distances).clamp(min=0) / cell**2
