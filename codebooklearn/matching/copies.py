"""Finding copies of a photo among labelled ones, from their similarities alone.

A copy that was saved again or resized has a slightly different vector. It is still far nearer to
its original than that is to a typical photo of its class, whatever the features and the encoder.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.arrays import Integers, as_numpy

# Keeping very alike photos in one fold does no harm, so the first of these shares of the typical
# distance is generous. A later one is used if that would leave a class too few groups to hold out.
_SHARES_FOR_FOLDS = (0.35, 0.15, 0.04)
LEAST_GROUPS = 3
# To be called a copy, a photo must be this much nearer to its nearest neighbour than to one that is
# further down the list, or than photos usually are to their third nearest.
_SHARE_OF_FAR, _FAR_RANK = 0.04, 10
_SHARE_OF_THIRD = 0.25
_ROUNDING = 1e-4


def distances_from(similarities: Tensor, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    """Return -log of each similarity, as a share of the two photos' similarities to themselves."""
    shares = 2 * similarities / (of_rows[:, None] + of_columns).clamp(min=1e-30)
    return shares.clamp_(1e-3, 1).log_().neg_()


def groups_of_copies(gram: Tensor, labels: Integers) -> Integers:
    """Give each photo the number of its group, which is the lowest row among its copies."""
    distances = as_numpy(distances_from(gram, gram.diag(), gram.diag()))
    shares = np.empty_like(distances)
    for label in np.unique(labels):
        to_class = distances[:, labels == label]
        typical = np.quantile(to_class, 0.75, axis=1, keepdims=True)
        shares[:, labels == label] = (to_class - _ROUNDING) / typical.clip(min=_ROUNDING)
    shares = np.maximum(shares, shares.T)
    groupings = [_grouped(shares <= most) for most in _SHARES_FOR_FOLDS]
    return max(groupings, key=lambda groups: (count_groups(groups, labels) >= LEAST_GROUPS).sum())


def count_groups(groups: Integers, labels: Integers) -> Integers:
    """Return the number of groups in each class."""
    return np.bincount(labels[np.unique(groups)], minlength=labels.max() + 1)


def _grouped(is_copy: NDArray[np.bool_]) -> Integers:
    """A photo joins the first one that it copies. Chains of copies could span a whole class."""
    rows = np.arange(len(is_copy))
    groups = rows.copy()
    for row in rows[is_copy.sum(1) > 1]:
        if groups[row] == row:
            groups[is_copy[row] & (groups == rows) & (rows > row)] = row
    return groups


def nearest_distances(distances: Tensor) -> Tensor:
    """Return each row's distances to its nearest, its third nearest and a further neighbour."""
    nearest = distances.topk(min(_FAR_RANK, distances.shape[1]), largest=False).values
    return torch.column_stack([nearest[:, 0], nearest[:, :3][:, -1], nearest[:, -1]])


def are_copies(nearest: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Tell which photos are copies of their nearest neighbours, given their `nearest_distances`."""
    first, third, far = nearest.T
    limits = np.maximum(_SHARE_OF_FAR * far, _SHARE_OF_THIRD * np.minimum(third, np.median(third)))
    is_copy: NDArray[np.bool_] = first <= limits + _ROUNDING
    return is_copy
