"""ORB (Rublee et al. 2011): binary descriptors at corners, quick enough for live video."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.checks import check_integer
from codebooklearn.core.registry import register
from codebooklearn.features.keypoints import HostKeypoints

_BORDER = 19  # the least margin in which a turned patch has every pixel that it compares


@register("orb")
class ORB(HostKeypoints):
    """Computes OpenCV's ORB descriptors, which are 256 bits packed into 32 bytes.

    Codebooks recognise such descriptors, and compare them by Hamming distance. ORB is several times
    as quick as `KeypointSIFT`, and copes less well with a change of viewpoint or light.

    Parameters
    ----------
    max_keypoints : int, default=500
        The largest number of keypoints to keep for each photo.
    min_contrast : int, default=10
        By how many grey levels a corner must differ from the ring of pixels around it.
    max_side : int, default=640
        A photo whose longer side exceeds this many pixels is first scaled down to it.
    device : str, default="auto"
        It is checked but has no effect, because this extractor runs on the CPU.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> from codebooklearn.data.demo import compose_scenes
    >>> bags = cl.ORB(max_keypoints=50).transform([compose_scenes(1)[0].pixels])
    >>> bags.n_dims, bags.frame_columns
    (32, 4)
    """

    def __init__(
        self,
        max_keypoints: int = 500,
        *,
        min_contrast: int = 10,
        max_side: int = 640,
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
        check_integer("min_contrast", self.min_contrast, high=255)

    def _describe_one(self, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        import cv2

        points: Sequence[cv2.KeyPoint] = ()
        descriptors = None
        if min(pixels.shape[:2]) > 2 * _BORDER:
            detector = cv2.ORB.create(
                int(self.max_keypoints), edgeThreshold=_BORDER, fastThreshold=int(self.min_contrast)
            )
            points, descriptors = detector.detectAndCompute(
                cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), None
            )
        if descriptors is None:
            descriptors = np.empty((0, 32), np.uint8)
        frames = np.reshape([(*point.pt, point.size, point.angle) for point in points], (-1, 4))
        # OpenCV puts a pixel's centre at whole numbers, and gives degrees.
        frames = (frames * [1, 1, 1, math.pi / 180] + [0.5, 0.5, 0, 0]).astype(np.float32)
        return torch.from_numpy(descriptors), torch.from_numpy(frames)
