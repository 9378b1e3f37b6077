"""RootSIFT at difference-of-Gaussian keypoints, with each keypoint's position, size and angle."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.bags import Bag
from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.checks import check_integer, check_number
from codebooklearn.core.devices import CPU, check_device
from codebooklearn.core.registry import register
from codebooklearn.core.transfers import to_device
from codebooklearn.data.pixels import grey_of
from codebooklearn.features.extraction import Described, Features
from codebooklearn.features.extractor import Extractor
from codebooklearn.kernels.keypoints import keypoints

_SIZE_PER_SCALE = 6  # a descriptor spans this many times a keypoint's 2σ
_OPPOSITE_TURNS = -np.arange(8) % 8


class Keypoints(Extractor):
    """The base of the extractors that choose their patches, and give each a size and an angle."""

    is_thread_safe = True
    _thumbnail_side = None  # keypoints serve the search, which has no use for one


class HostKeypoints(Keypoints, ABC):
    """The base of those that work on the CPU, on one photo at a time."""

    def _device_for_photos(self, n_photos: int) -> torch.device:
        check_device(self.device)
        return CPU  # the stages that follow upload many photos' descriptors at a time

    def describe(self, images: Sequence[NDArray[np.uint8]], device: torch.device) -> Features:
        """Detect and describe the keypoints of a batch of images.

        Parameters
        ----------
        images : sequence of ndarray of shape (height, width, 3)
            The photos as upright uint8 RGB arrays, already scaled. Their shapes may differ.
        device : torch.device
            Ignored, because this extractor runs on the CPU.

        Returns
        -------
        list of tuple of Tensor
            For each image, its descriptors and their frames. A frame is a row of (x, y, size,
            angle), in pixels of the given array and in radians.
        """
        return [Described(*self._describe_one(pixels)) for pixels in images]

    @abstractmethod
    def _describe_one(self, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        """Return an image's descriptors and their float32 frames."""


class SIFTKeypoints(Keypoints):
    """The base of those whose descriptors are 4 x 4 cells of 8 gradient directions."""

    _mirrored_bins: ClassVar[NDArray[np.int64]]

    def _mirrored(self, bag: Bag) -> Bag:
        """Return the bag of the photo's mirror image, without describing the photo again."""
        if not len(bag):
            return bag
        descriptors, frames = self._in_a_mirror(bag.descriptors, bag.frames, bag.size[1])
        return replace(bag, descriptors=descriptors, frames=frames)

    def _in_a_mirror(
        self, descriptors: Tensor, frames: Tensor, width: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Mirror some keypoints, so that x becomes `width` - x.

        A descriptor is measured along its keypoint's own direction. A mirror keeps that axis and
        reverses the other one, so the rows of cells and the gradient directions are reversed.
        """
        x, y, size, angle = frames.T
        bins = to_device(self._mirrored_bins, descriptors.device)
        return descriptors[:, bins], torch.column_stack([width - x, y, size, math.pi - angle])


@register("keypoints")
class KeypointSIFT(SIFTKeypoints, HostKeypoints):
    """Computes RootSIFT descriptors at keypoints, following OpenCV's SIFT.

    Each keypoint gets a uint8 descriptor of 128 dimensions. The extractor always runs on the CPU,
    so its results are the same for every `device`.

    Parameters
    ----------
    max_keypoints : int, default=2000
        The largest number of keypoints to keep for each photo. Large, strong keypoints are
        preferred, because they best survive a change of viewpoint.
    min_contrast : float, default=0.01
        OpenCV's contrast threshold, from 0 to 1. OpenCV's own default, 0.04, leaves objects with
        little texture without keypoints.
    max_side : int, default=1024
        A photo whose longer side exceeds this many pixels is first scaled down to it.
    device : str, default="auto"
        One of "auto", "cpu", "cuda" or "cuda:n". The device must exist, but it is not used.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> from codebooklearn.data.demo import compose_scenes
    >>> bag = cl.KeypointSIFT(max_keypoints=50).transform([compose_scenes(1)[0].pixels])[0]
    >>> bag.descriptors.shape, bag.frames.shape
    (torch.Size([50, 128]), torch.Size([50, 4]))
    """

    # A descriptor is rows x columns x directions.
    _mirrored_bins = np.arange(128).reshape(4, 4, 8)[::-1, :, _OPPOSITE_TURNS].flatten()

    def __init__(
        self,
        max_keypoints: int = 2000,
        *,
        min_contrast: float = 0.01,
        max_side: int = 1024,
        device: str = "auto",
    ) -> None:
        self.max_keypoints = max_keypoints
        self.min_contrast = min_contrast
        self.max_side = max_side
        self.device = device

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        super().check_settings()
        check_integer("max_keypoints", self.max_keypoints)
        check_number("min_contrast", self.min_contrast, 0, 1)

    def _describe_one(self, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        grey = torch.from_numpy(grey_of(pixels))
        histograms, frames = map(
            as_numpy, keypoints(grey, int(self.max_keypoints), self.min_contrast)
        )
        frames *= [1, 1, _SIZE_PER_SCALE, math.pi / 180]
        frames[:, :2] += 0.5  # the kernel puts a pixel's centre at whole numbers
        totals = histograms.sum(1, keepdims=True, dtype=np.float32).clip(min=1)
        roots = (512 * np.sqrt(histograms / totals)).round().clip(max=255).astype(np.uint8)
        return torch.from_numpy(roots), torch.from_numpy(frames)


@register("kornia")
class KorniaSIFT(SIFTKeypoints):
    """Computes RootSIFT descriptors at keypoints with kornia, which suits a GPU.

    On the CPU it is several times slower than `KeypointSIFT`. The two give different features, so
    an index must be searched with the extractor that built it. A photo that is blank, or whose
    shorter side is below 48 pixels, gets no keypoints.

    Parameters
    ----------
    max_keypoints : int, default=2000
        The largest number of keypoints to keep for each photo.
    max_side : int, default=1024
        A photo whose longer side exceeds this many pixels is first scaled down to it.
    device : str, default="auto"
        Where to compute: "auto", "cpu", "cuda" or "cuda:n". "auto" uses a supported GPU if there is
        one.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> from codebooklearn.data.demo import compose_scenes
    >>> bags = cl.KorniaSIFT(max_keypoints=20, max_side=96).transform([compose_scenes(1)[0].pixels])
    >>> bags.n_dims, bags.frame_columns
    (128, 4)
    """

    # A descriptor is directions x rows x columns.
    _mirrored_bins = np.arange(128).reshape(8, 4, 4)[_OPPOSITE_TURNS, ::-1].flatten()

    def __init__(
        self, max_keypoints: int = 2000, *, max_side: int = 1024, device: str = "auto"
    ) -> None:
        self.max_keypoints = max_keypoints
        self.max_side = max_side
        self.device = device

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        super().check_settings()
        check_integer("max_keypoints", self.max_keypoints)

    def _device_for_photos(self, n_photos: int) -> torch.device:
        return self._device  # even a single photo is worth sending to a GPU

    def describe(self, images: Sequence[NDArray[np.uint8]], device: torch.device) -> Features:
        """Detect and describe the keypoints of a batch of images.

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
        from kornia.feature import SIFTFeature

        # cuDNN computes float32 convolutions in TF32 by default, which would move keypoints.
        precision = torch.float64 if device.type == "cuda" else torch.float32
        detector = SIFTFeature(int(self.max_keypoints), rootsift=True).to(device, precision)
        return [self._describe_one(detector, pixels, device, precision) for pixels in images]

    @torch.no_grad()
    def _describe_one(
        self, detector: Any, pixels: NDArray[np.uint8], device: torch.device, precision: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        from kornia.feature import get_laf_center, get_laf_orientation, get_laf_scale

        grey = grey_of(pixels)
        is_too_small, is_blank = min(grey.shape) < 48, grey.min() == grey.max()
        if is_too_small or is_blank:
            nothing = torch.empty((0, 128), dtype=torch.uint8, device=device)
            return nothing, torch.empty((0, 4), device=CPU)
        image = to_device(grey, device).to(precision) / 255
        shapes, responses, descriptors = detector(image[None, None])
        angles = -get_laf_orientation(shapes).deg2rad().flatten()  # kornia's sign is opposite
        frames = torch.column_stack(
            [get_laf_center(shapes)[0] + 0.5, 2 * get_laf_scale(shapes).flatten(), angles]
        )
        is_real = responses.flatten() > 0  # kornia pads to the number asked for
        roots = (512 * descriptors[0, is_real]).round().clamp(0, 255).to(torch.uint8)
        return roots, frames[is_real].float().cpu()
