"""Which regions of a photo speak for a class, found by leaving out one region at a time."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from codebooklearn.bags import Bag, Bags, check_positions
from codebooklearn.core.checks import check_integer
from codebooklearn.data.images import fit_within
from codebooklearn.matching.calibration import Scores

_STEPS = 8  # along each side of the photo


def evidence_map(
    bag: Bag, scores_of: Callable[[Bags], Scores], label: int | None, max_side: int | None
) -> NDArray[np.float32]:
    """Return how much the class's lead over the other classes falls without each pixel's region.

    A region is a square of two steps. It works for any encoder and classifier, since it only
    encodes and scores the photo again. The greatest fall is 1, and a rise counts as 0.
    """
    check_positions(bag.frames, "explaining", torch.tensor(bag.size, device=bag.frames.device))
    height, width = bag.size
    places = bag.positions.cpu().numpy() / [width, height] * _STEPS
    centres = np.indices((_STEPS, _STEPS)).reshape(2, -1)[::-1].T + 0.5
    occluded = [
        bag.where(torch.from_numpy(np.abs(places - centre).max(1) > 1)) for centre in centres
    ]
    scores = scores_of(Bags([bag, *occluded]))
    leads = scores[:, scores[0].argmax() if label is None else label] - scores.mean(1)
    falls = (leads[0] - leads[1:]).clip(min=0).reshape(_STEPS, _STEPS)
    grid = Image.fromarray((falls / (falls.max() or 1)).astype(np.float32))
    size = fit_within(width, height, max_side and check_integer("max_side", max_side))
    return np.asarray(grid.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
