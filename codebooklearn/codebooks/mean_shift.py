"""Mean shift (Comaniciu and Meer 2002) under a Mahalanobis metric."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from codebooklearn.codebooks.mode_seeking import shift_to_modes
from codebooklearn.codebooks.transform import DescriptorTransform
from codebooklearn.codebooks.vocabulary import Vocabulary, distinct_rows
from codebooklearn.codebooks.within_radius import Kernel, within_radius
from codebooklearn.core.arrays import (
    Array,
    Seed,
    as_generator,
    as_numpy,
    as_points,
    as_tensor,
    match_input_type,
)
from codebooklearn.core.checks import check_choice, check_integer, check_positive
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import draw_points
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.nearest import Vectors
from codebooklearn.kernels.shift.radius_search import radius_search

_KERNELS = {"flat": Kernel(1, 0), "gaussian": Kernel(4, 0.5)}
_MERGE_BLOCK = 256


@register("mean_shift")
class MeanShift(ClusterMixin, Estimator):  # type: ignore[misc]
    """Mean shift clusters points around the modes (peaks) of their kernel density.

    Each seed moves to the weighted mean of the points around it until it stops, and seeds that stop
    near each other are merged. One step costs at most n_seeds x n_points x n_dims operations.

    Parameters
    ----------
    bandwidth : float, default=None
        The radius of the flat kernel, or the standard deviation of the Gaussian, measured under
        `metric`. With None, it is estimated from a sample of 1,000 points as the mean distance
        within which a point has 30% of the others, and halved for the Gaussian.
    kernel : {"flat", "gaussian"}, default="flat"
        How the points around a seed are weighted. The Gaussian is cut off at four bandwidths.
    metric : array-like of shape (n_dims, n_dims), default=None
        A symmetric positive semidefinite (Mahalanobis) matrix M, which makes every squared distance
        (x - y)ᵀ M (x - y). None means Euclidean distance.
    seeds : array-like of shape (n_seeds, n_dims), default=None
        The starting points. With None, the training points are the seeds.
    max_seeds : int, default=10000
        If `seeds` is None and there are more points than this, this many are drawn at random as the
        seeds.
    max_iter : int, default=300
        The most steps. Reaching it gives a `ConvergenceWarning`.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_modes, n_dims)
        The modes, in order of the total weight of the points around them, heaviest first. No mode
        is within a bandwidth of a heavier one.
    labels_ : ndarray of shape (n_points,)
        The index of each training point's nearest mode.
    bandwidth_ : float
        The bandwidth that was used, whether given or estimated.
    n_iter_ : int
        The number of steps taken.
    n_features_in_ : int
        The number of dimensions of a point, `n_dims`.
    transform_ : DescriptorTransform
        The map from points to the coordinates in which distances are measured.
    vocabulary_ : Vocabulary
        The modes in those coordinates.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> cl.MeanShift(bandwidth=2).fit([[0], [1], [2], [10], [11]]).cluster_centers_
    array([[ 1. ],
           [10.5]])
    """

    saved_fields = (
        "transform_",
        "vocabulary_",
        "bandwidth_",
        "n_iter_",
        "n_features_in_",
        "labels_",
    )

    def __init__(
        self,
        bandwidth: float | None = None,
        *,
        kernel: str = "flat",
        metric: Array = None,
        seeds: Array = None,
        max_seeds: int = 10_000,
        max_iter: int = 300,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.metric = metric
        self.seeds = seeds
        self.max_seeds = max_seeds
        self.max_iter = max_iter
        self.device = device
        self.random_state = random_state

    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> Self:
        """Find the modes of the points' density.

        Parameters
        ----------
        X : array-like of shape (n_points, n_dims)
            The points to cluster.
        y : object, default=None
            Ignored. It is accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_points,), default=None
            A weight of at least 0 for each point, not all zero. None gives equal weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        kernel = _KERNELS[check_choice("kernel", self.kernel, _KERNELS)]
        max_iter, rng = (
            check_integer("max_iter", self.max_iter),
            common_generator(as_generator(self.random_state)),
        )
        given = as_points(X, "points", min_rows=1)
        # A step can measure every pair of points, so that is the size of the work.
        device = resolve_device(self.device, len(given) ** 2) if given.is_cpu else self._device
        given = to_device(given, device)
        transform = DescriptorTransform.fit(given, self.metric, allow_bytes=False)
        points = transform.transform(given)
        weights = _as_weights(sample_weight, points)
        if self.bandwidth is None:
            bandwidth = _estimate_bandwidth(points, rng) / (2 if kernel.falloff else 1)
        else:
            bandwidth = check_positive("bandwidth", self.bandwidth) / transform.scale

        seeds = self._seeds(
            points[weights > 0] if sample_weight is not None else points,
            given.shape[1],
            transform,
            rng,
        )
        modes, n_iter, have_settled = find_modes(
            points, weights, seeds, bandwidth, kernel, max_iter
        )
        if not have_settled:
            warnings.warn(
                f"some seeds still moved after {max_iter} steps: raise max_iter",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.transform_, self.vocabulary_ = transform, Vocabulary((Vectors(modes),))
        self.bandwidth_, self.n_iter_ = bandwidth * transform.scale, n_iter
        self.n_features_in_ = given.shape[1]
        self.labels_ = as_numpy(self.vocabulary_.search(points, 1)[0][:, 0].long())
        return self

    @property
    def cluster_centers_(self) -> NDArray[Any]:
        """The modes, heaviest first, as an array of shape (n_modes, n_dims)."""
        return as_numpy(self.transform_.inverse_transform(self.vocabulary_.words.vectors))

    def predict(self, X: Array) -> Array:
        """Assign each point to its nearest mode.

        Parameters
        ----------
        X : array-like of shape (n_points, n_dims)
            The points to assign.

        Returns
        -------
        ndarray or tensor of shape (n_points,)
            The row in `cluster_centers_` of each point's nearest mode. It is a tensor if `X` is.
        """
        points = as_points(X, "points")
        points = to_device(points, self._device_for(points))
        self._check_n_features(points.shape[1])
        return match_input_type(
            self.vocabulary_.search(self.transform_.transform(points), 1)[0][:, 0].long(), X
        )

    def _check_loaded(self) -> None:
        self.vocabulary_.check(self.transform_.check(self.n_features_in_))

    def _seeds(
        self, points: Tensor, n_dims: int, transform: DescriptorTransform, rng: np.random.Generator
    ) -> Tensor:
        if self.seeds is None:
            return draw_points(points, check_integer("max_seeds", self.max_seeds), rng)
        seeds = as_points(self.seeds, "seeds", points.device, min_rows=1)
        if seeds.shape[1] != n_dims:
            raise InputError(
                f"seeds have {seeds.shape[1]} dimensions, and points {n_dims}: match them"
            )
        return transform.transform(seeds)


def find_modes(
    points: Tensor, weights: Tensor, seeds: Tensor, bandwidth: float, kernel: Kernel, max_iter: int
) -> tuple[Tensor, int, bool]:
    """Return the merged modes, heaviest first, the number of steps, and whether all stopped."""
    bandwidth = min(max(bandwidth, 1e-15), 1e15)  # beyond these, float32 sees no difference
    neighbourhood, seeds = within_radius(points, weights, seeds, bandwidth, kernel)
    found = shift_to_modes(seeds, neighbourhood, max_iter, 1e-3 * bandwidth)
    modes, masses = found.positions.cpu(), found.masses.cpu()
    if not masses.any():
        raise InputError(
            "no point is within the bandwidth of any seed: raise it, or give other seeds"
        )
    merged = _merge(modes[masses > 0], masses[masses > 0], bandwidth)
    return to_device(merged, points.device), found.n_steps, found.have_settled


def _merge(modes: Tensor, masses: Tensor, radius: float) -> Tensor:
    """From the heaviest down, keep each mode that is not within the radius of a kept one."""
    order = np.lexsort((*as_numpy(modes).T[:3][::-1], as_numpy(masses)))[::-1].copy()
    ranked = distinct_rows(modes[order])
    remaining, kept = np.arange(len(ranked)), []
    while len(remaining):
        rest = ranked[remaining]
        pairs, is_within = radius_search(rest[:_MERGE_BLOCK], rest, radius)
        near = pairs.where(is_within)
        is_open = np.ones(len(rest), bool)
        for row, neighbours in enumerate(
            np.split(as_numpy(near.columns), as_numpy(near.offsets)[1:-1])
        ):
            if is_open[row]:
                kept.append(remaining[row])
                is_open[neighbours] = is_open[row] = False
        remaining = remaining[is_open]
    return ranked[np.array(kept)]


def _estimate_bandwidth(points: Tensor, rng: np.random.Generator) -> float:
    sample = draw_points(points, 1000, rng).double()
    rank = min(max(int(0.3 * len(sample)), 2), len(sample))
    return float(torch.cdist(sample, sample).kthvalue(rank).values.mean()) or 1e-3


def _as_weights(sample_weight: Array, points: Tensor) -> Tensor:
    if sample_weight is None:
        return points.new_ones(len(points))
    weights = as_tensor(sample_weight, "sample_weight", points.device).double()
    if weights.shape != (len(points),) or (weights < 0).any() or not weights.any():
        raise InputError(
            "sample_weight must give each point a weight of at least 0, and not all zero"
        )
    return (weights / weights.max()).float()
