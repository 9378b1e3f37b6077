"""SIFT at difference-of-Gaussian keypoints (Lowe 2004). The plain form is OpenCV's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.kernels.dispatch import primitive

LAYERS = 3
"""Scales in an octave at which keypoints are sought."""

SIGMA = 1.6
"""The blur of an octave's first layer, in its own pixels."""

EDGE_RATIO = 10
"""A keypoint whose principal curvatures differ by this factor lies on an edge, and is dropped."""

CANDIDATES_PER_KEYPOINT = 2.5


@primitive
def keypoints(grey: Tensor, n: int, min_contrast: float) -> tuple[Tensor, Tensor]:
    """Byte descriptors, and rows of (x, y, 2σ, degrees), for a byte image on the CPU.

    Of the candidates with most contrast, the `n` largest and strongest are kept, best first.
    """
    import cv2

    n_candidates = int(CANDIDATES_PER_KEYPOINT * n)
    sift = cv2.SIFT.create(n_candidates, LAYERS, min_contrast, EDGE_RATIO, SIGMA, cv2.CV_8U, True)
    points, descriptors = sift.detectAndCompute(grey.numpy(), None)
    rows = [(*point.pt, point.size, point.angle, point.response) for point in points]
    found = np.array(rows, np.float32).reshape(-1, 5)
    best = best_of(found[:, 2], found[:, 4], n)
    descriptors = descriptors[best] if points else np.empty((0, 128), np.uint8)
    return torch.from_numpy(descriptors), torch.from_numpy(found[best, :4])


def best_of(sizes: Any, contrasts: Any, n: int) -> Any:
    """Large, strong keypoints survive a change of viewpoint best."""
    return np.argsort(-sizes * contrasts, kind="stable")[:n]
