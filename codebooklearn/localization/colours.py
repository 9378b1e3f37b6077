"""What the localiser takes from a photo's thumbnail: its colours, and their histogram."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from codebooklearn.bags import Bags
from codebooklearn.core.dense import DenseRows
from codebooklearn.core.devices import CPU
from codebooklearn.core.transfers import to_device

# Luma, and the two chromas of YCbCr. The chromas are scaled to about the units of CIE Lab. The luma
# counts half as much as in Lab, because shading changes it within one surface.
_FROM_RGB = [[0.06, 0.117, 0.023], [-0.11, -0.215, 0.325], [0.325, -0.272, -0.053]]
_LEVELS = 16
_POWER = 0.35  # so that a large plain area does not drown the other colours


def opponent_colours(pixels: Tensor) -> Tensor:
    """Turn uint8 RGB of shape (height, width, 3) into floats of shape (3, height, width)."""
    return (pixels.float() @ to_device(_FROM_RGB, pixels.device).T).permute(2, 0, 1)


def colour_histograms(bags: Bags) -> DenseRows:
    """Return each photo's RGB histogram as a unit vector, or zeros if it has no thumbnail."""
    counts = torch.zeros(len(bags), _LEVELS**3, device=CPU)
    for row, thumbnail in zip(counts, bags.thumbnails, strict=True):
        if thumbnail is not None:
            red, green, blue = (thumbnail.flatten(0, 1) // (256 // _LEVELS)).long().T
            row += torch.bincount((red * _LEVELS + green) * _LEVELS + blue, minlength=len(row))
    return DenseRows.of(normalize(counts**_POWER).half())
