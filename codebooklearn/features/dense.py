"""RootSIFT descriptors on a regular grid, at several patch sizes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.checks import check_integer, check_positive
from codebooklearn.core.errors import InputError
from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.core.registry import register
from codebooklearn.features.extraction import Described, Features
from codebooklearn.features.extractor import Extractor
from codebooklearn.kernels.sift import sift
from codebooklearn.kernels.sift.grid import patch_corners


@register("dense")
class DenseSIFT(Extractor):
    """Computes RootSIFT descriptors on a regular grid, at several patch sizes.

    Each patch gets a uint8 descriptor of 128 dimensions, or of 136 with `colour`.

    Parameters
    ----------
    patch_sizes : sequence of int, default=(8, 16, 32, 64)
        The side lengths of the square patches, in pixels of the scaled photo. Each must be a
        multiple of 4.
    step : int, default=8
        The distance between neighbouring patches, in pixels of the scaled photo.
    colour : bool, default=False
        Whether to append 8 colour values: the means of the Lab channels a and b over each quarter
        of the patch. For a grey photo these values are constant, so they have no effect.
    min_contrast : float, default=3.0
        The mean gradient, in grey levels per pixel, below which a descriptor fades towards zero.
    min_side : int, default=1
        A photo whose longer side is below this many pixels is first scaled up to it.
    max_side : int, default=640
        A photo whose longer side exceeds this many pixels is first scaled down to it.
    device : str, default="auto"
        Where to compute: "auto", "cpu", "cuda" or "cuda:n". "auto" uses a supported GPU if there is
        one, unless the work is too small to gain from it.

    Examples
    --------
    >>> import numpy as np
    >>> import codebooklearn as cl
    >>> bags = cl.DenseSIFT(patch_sizes=(16,), step=8).transform([np.zeros((48, 64))])
    >>> bags.descriptors.shape
    (35, 128)
    """

    is_thread_safe = True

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
        """Raise `InputError` if a parameter is invalid."""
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

    def describe(self, images: Sequence[NDArray[np.uint8]], device: torch.device) -> Features:
        """Compute the descriptors of every patch in a batch of images.

        Parameters
        ----------
        images : sequence of ndarray of shape (height, width, 3)
            The photos as upright uint8 RGB arrays, already scaled. Their shapes may differ.
        device : torch.device
            The device on which to compute.

        Returns
        -------
        list of tuple of Tensor
            For each image, its descriptors and their frames. A frame is a row of (x, y, size,
            angle), in pixels of the given array and in radians.
        """
        sizes, step = tuple(map(int, self.patch_sizes)), int(self.step)
        batch = ImageBatch.pack(images, device).to(device)
        descriptors = sift(batch, sizes, step, self.min_contrast, bool(self.colour))
        frames = [_frames(height, width, sizes, step) for height, width in batch.shapes.tolist()]
        return list(map(Described, descriptors.split([own.shape[0] for own in frames]), frames))


@lru_cache(maxsize=256)
def _frames(height: int, width: int, sizes: tuple[int, ...], step: int) -> Tensor:
    frames = []
    for size in sizes:
        ys, xs = (patch_corners(side, size, step) + size / 2 for side in (height, width))
        frames.append(np.stack(np.broadcast_arrays(xs, ys[:, None], size, 0), -1).reshape(-1, 4))
    return torch.from_numpy(np.concatenate(frames, dtype=np.float32))
