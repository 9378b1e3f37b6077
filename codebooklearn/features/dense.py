"""RootSIFT on a grid, at several patch sizes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d

from codebooklearn.core.checks import check_integer, check_positive
from codebooklearn.core.errors import InputError
from codebooklearn.features.extractor import Extractor, grey_of
from codebooklearn.kernels.sift import patch_corners, sift

_BYTES_PER_CHROMA = 5  # weighs colour against shape; the strongest colours saturate


class DenseSIFT(Extractor):
    """128 bytes of RootSIFT for each patch of a grid; with `colour`, 8 more.

    Parameters
    ----------
    patch_sizes : widths of the patches in pixels, each a multiple of 4.
    step : pixels between neighbouring patches.
    colour : append the mean of Lab's a and b over each quarter of the patch. Grey photos are
        unaffected.
    min_contrast : the mean gradient, in grey levels a pixel, under which a descriptor fades.
    min_side, max_side : a photo is first scaled so that its longer side is between these.

    >>> DenseSIFT(patch_sizes=(16,), step=8).transform([np.zeros((48, 64))]).descriptors.shape
    (35, 128)
    """

    def __init__(
        self,
        patch_sizes: Sequence[int] = (8, 16, 32, 64),
        *,
        step: int = 8,
        colour: bool = False,
        min_contrast: float = 3.0,
        min_side: int = 1,
        max_side: int = 640,
        device: str = "auto",
    ) -> None:
        self.patch_sizes = patch_sizes
        self.step = step
        self.colour = colour
        self.min_contrast = min_contrast
        self.min_side = min_side
        self.max_side = max_side
        self.device = device

    def check_settings(self) -> None:
        super().check_settings()
        sizes = self.patch_sizes
        if (
            np.ndim(sizes) != 1
            or not len(sizes)
            or any(check_integer("a patch size", size, 4) % 4 for size in sizes)
        ):
            raise InputError(f"patch_sizes must be a list of multiples of 4, not {sizes!r}")
        check_integer("step", self.step)
        check_positive("min_contrast", self.min_contrast)

    def _describe(self, pixels: NDArray[np.uint8], device: torch.device) -> tuple[Tensor, Tensor]:
        height, width = pixels.shape[:2]
        sizes = tuple(int(size) for size in self.patch_sizes if size <= min(height, width))
        if not sizes:
            nothing = torch.empty(
                (0, 136 if self.colour else 128), dtype=torch.uint8, device=device
            )
            return nothing, torch.empty((0, 4), device=device)
        grey = torch.as_tensor(grey_of(pixels).astype(np.float32), device=device)
        descriptors = torch.cat([sift(grey, size, self.step, self.min_contrast) for size in sizes])
        frames = _grid(height, width, sizes, self.step, device)
        if self.colour:
            colours = _quarter_colours(torch.as_tensor(pixels, device=device), sizes, self.step)
            descriptors = torch.cat([descriptors, colours], dim=1)
        return descriptors, frames


@lru_cache(maxsize=32)
def _grid(
    height: int, width: int, sizes: tuple[int, ...], step: int, device: torch.device
) -> Tensor:
    frames = []
    for size in sizes:
        ys, xs = (np.array(patch_corners(side, size, step)) + size / 2 for side in (height, width))
        frames.append(np.stack(np.broadcast_arrays(xs, ys[:, None], size, 0), -1).reshape(-1, 4))
    return torch.tensor(np.concatenate(frames), dtype=torch.float32, device=device)


def _quarter_colours(pixels: Tensor, sizes: tuple[int, ...], step: int) -> Tensor:
    """The mean colour of each patch's four quarters, as bytes of Lab's a and b."""
    from kornia.color import rgb_to_lab

    halved = avg_pool2d(pixels.permute(2, 0, 1).float() / 255, 2, ceil_mode=True)
    chroma = rgb_to_lab(halved)[1:]
    colours = []
    for size in sizes:
        down, across = (_halves(side, size, step, pixels.device) for side in pixels.shape[:2])
        means = (down @ chroma @ across.T).view(2, -1, 2, len(across) // 2, 2)
        colours.append(means.permute(1, 3, 2, 4, 0).reshape(-1, 8))
    return (128 + _BYTES_PER_CHROMA * torch.cat(colours)).round().clamp(0, 255).to(torch.uint8)


@lru_cache(maxsize=256)
def _halves(side: int, size: int, step: int, device: torch.device) -> Tensor:
    """The matrix that averages a halved side over the first and second half of each patch."""
    corners = np.array(patch_corners(side, size, step))
    starts = np.column_stack([corners, corners + size // 2]).reshape(-1, 1) // 2
    offsets, length = np.arange((side + 1) // 2) - starts, size // 4
    is_inside = (offsets >= 0) & (offsets < length)
    return torch.tensor(is_inside / length, dtype=torch.float32, device=device)
