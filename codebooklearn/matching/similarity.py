"""The weighted histogram intersection kernel."""

import torch
from torch import Tensor

from codebooklearn.core.arrays import Array, as_histograms, as_tensor, match_input_type
from codebooklearn.core.dense import Rows
from codebooklearn.core.devices import device_for
from codebooklearn.core.errors import InputError
from codebooklearn.similarity import Intersection
from codebooklearn.weights.pyramid import weigh


def intersection_kernel(
    A: Array, B: Array = None, weights: Array = None, *, device: str = "auto"
) -> Array:
    """Compute the weighted histogram intersection, Σ w min(a, b), of all pairs of rows.

    Parameters
    ----------
    A : array-like, sparse matrix or tensor of shape (n_a, n_columns)
        Nonnegative histograms, one in each row.
    B : array-like, sparse matrix or tensor of shape (n_b, n_columns), default=None
        The histograms to compare them with. With None, `A` is compared with itself.
    weights : array-like of shape (n_words,) or (n_columns,), default=None
        A weight of at least 0 for each column, or for each visual word. A word's weight is shared
        by all cells of a spatial pyramid. With None, every weight is 1.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.

    Returns
    -------
    ndarray or tensor of shape (n_a, n_b)
        The float32 similarity of each row of `A` to each row of `B`, as a tensor if `A` is one.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> cl.intersection_kernel([[1, 2]], [[2, 1], [0, 5]], weights=[10, 1])
    array([[11.,  2.]], dtype=float32)
    """
    sides: list[Rows] = [as_histograms(side) for side in ([A] if B is None or B is A else [A, B])]
    where = device_for(device, *sides)
    if (n_columns := sides[0].n_columns) != sides[-1].n_columns:
        raise InputError(
            f"A has {n_columns} columns and B has {sides[-1].n_columns}: encode both alike"
        )
    if weights is not None:
        factors = as_weights(weights, n_columns, where)
        sides = [weigh(side, factors) for side in sides]
    return match_input_type(Intersection().matrix(sides[0], sides[-1], where), A)


def as_weights(weights: Array, n_columns: int, device: torch.device) -> Tensor:
    factors = as_tensor(weights, "weights", device)
    if factors.ndim != 1 or not len(factors) or n_columns % len(factors):
        raise InputError(
            f"got weights of shape {tuple(factors.shape)} for {n_columns} columns: give one a word"
        )
    if (factors < 0).any():
        raise InputError("some weights are negative: a similarity needs weights of at least 0")
    return factors
