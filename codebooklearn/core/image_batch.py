"""Several images in one buffer, which a kernel can read whole and a GPU can take in one upload."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.transfers import staging, to_device


@dataclass(frozen=True, eq=False)
class ImageBatch(Sequence[NDArray[np.uint8]]):
    """RGB images of mixed sizes, with all their pixels end to end as rows of three bytes.

    On the host, it is also a sequence of the images, as arrays of shape (height, width, 3).
    """

    pixels: Tensor
    shapes: NDArray[np.int64]  # a (height, width) for each image

    @staticmethod
    def pack(images: Sequence[NDArray[np.uint8]], destination: torch.device) -> "ImageBatch":
        """The images on the host, ready to go to `destination`. Only a batch is not copied."""
        if isinstance(images, ImageBatch):
            return images
        shapes = np.array([image.shape[:2] for image in images], np.int64).reshape(-1, 2)
        pixels = staging((int(shapes.prod(1).sum()), 3), torch.uint8, destination)
        if len(images):
            np.concatenate([image.reshape(-1, 3) for image in images], out=pixels.numpy())
        return ImageBatch(pixels, shapes)

    def to(self, device: torch.device) -> "ImageBatch":
        return ImageBatch(to_device(self.pixels, device), self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, index: Any) -> Any:
        return self._arrays[index]

    @property
    def device(self) -> torch.device:
        return self.pixels.device

    @property
    def starts(self) -> NDArray[np.int64]:
        """The row of each image's first pixel."""
        return starts_of(self.shapes.prod(1))

    @cached_property
    def _arrays(self) -> list[NDArray[np.uint8]]:
        pixels, layouts = (
            self.pixels.numpy(),
            zip(self.starts.tolist(), self.shapes.tolist(), strict=True),
        )
        return [
            pixels[start : start + height * width].reshape(height, width, 3)
            for start, (height, width) in layouts
        ]


def starts_of(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each run starts when runs of these lengths are laid end to end."""
    starts: NDArray[np.int64] = lengths.cumsum() - lengths
    return starts
