"""Which keypoints of two photos coincide, once one photo has been mapped onto the other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codebooklearn.core.arrays import Integers

type Rows = NDArray[np.floating[Any]]
type Mask = NDArray[np.bool_]

# Two keypoints are the same if they differ by less than these shares of their size.
_SAME_PLACE, _SAME_SIZE = 0.08, 0.2


def has_twin(frames: Rows, others: Rows, tolerance: float = np.inf) -> Mask:
    """Tell which keypoints have one of the `others` at their place and of their size."""
    reaches = np.minimum(_SAME_PLACE * frames[:, 2], tolerance)
    rows, near = pairs_within(frames, others, reaches)
    is_twin = np.abs(others[near, 2] / frames[rows, 2] - 1) <= _SAME_SIZE
    return np.bincount(rows[is_twin], minlength=len(frames)) > 0


def pairs_within(frames: Rows, others: Rows, reaches: Rows) -> tuple[Integers, Integers]:
    """Return the rows of all pairs that are within the first one's reach."""
    order = np.argsort(others[:, 0])
    starts, stops = np.searchsorted(others[order, 0], frames[:, 0] + np.outer([-1, 1], reaches))
    counts = stops - starts
    rows = np.repeat(np.arange(len(frames)), counts)
    near = order[np.arange(len(rows)) + (stops - counts.cumsum())[rows]]
    is_within = np.hypot(*(frames[rows, :2] - others[near, :2]).T) <= reaches[rows]
    return rows[is_within], near[is_within]
