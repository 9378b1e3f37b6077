"""The mean-shift loop, and its two kinds of neighbourhood."""

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from codebooklearn.codebooks.space import draw_points, rounded_like
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.sparse import SparseRows, offsets_of
from codebooklearn.kernels.beam import beam
from codebooklearn.kernels.nearest import Words, nearest
from codebooklearn.kernels.pool import pool
from codebooklearn.kernels.shift import shift

GAUSSIAN_REACH = 4.0
"""A Gaussian kernel is cut off at this many bandwidths."""

_POINTS_PER_CELL = 512
_NEGLIGIBLE_SHARE = 0.01


class Neighbourhood(Protocol):
    independent: bool
    """Whether a mode's neighbours do not depend on the other modes, so that it can stop alone."""

    def sums(self, modes: Tensor) -> Tensor:
        """For each mode, its neighbours' weighted sum and, in a last column, their weight."""


def climb(
    seeds: Tensor, neighbourhood: Neighbourhood, max_iter: int, tolerance: float
) -> tuple[Tensor, Tensor, int]:
    """Move each seed to its neighbours' mean until it rests. Gives modes, masses and steps."""
    modes = seeds.to(torch.float32, copy=True)
    masses = modes.new_zeros(len(modes))
    moving = torch.arange(len(modes), device=modes.device)
    n_steps = 0
    while len(moving) and n_steps < max_iter:
        current = modes[moving]
        sums = neighbourhood.sums(current)
        mass = sums[:, -1:]
        moved = torch.where(mass > 0, sums[:, :-1] / mass, current)
        modes[moving], masses[moving] = moved, mass[:, 0]
        is_moving = (moved - current).norm(dim=1) > tolerance
        if neighbourhood.independent or not is_moving.any():
            moving = moving[is_moving]
        n_steps += 1
    return modes, masses, n_steps


class WithinRadius:
    """Classic mean shift: the points within a radius of each mode.

    Points are sorted into cells. A point of the cell around b is at least (d_b² - d_a²) / 2|a - b|
    from a mode whose distances to the centres a and b are d_a and d_b, since it lies beyond their
    bisector. Cells for which that exceeds the radius are skipped, which changes no result.
    """

    independent = True

    def __init__(
        self,
        points: Tensor,
        weights: Tensor,
        bandwidth: float,
        gaussian: bool,
        rng: np.random.Generator,
    ) -> None:
        self.radius = bandwidth * GAUSSIAN_REACH if gaussian else bandwidth
        self.falloff = min(0.5 / bandwidth**2, 1e30) if gaussian else 0.0
        n_cells = min(max(len(points) // _POINTS_PER_CELL, 1), math.isqrt(len(points)))
        self.centres = draw_points(points, n_cells, rng)
        self.separations = _distances(self.centres, self.centres)
        cells = nearest(points, Words(self.centres), 1)[0][:, 0]
        order = cells.argsort(stable=True)
        self.points, self.weights = points[order], weights[order]
        self.edges = offsets_of(torch.bincount(cells, minlength=n_cells)).tolist()

    def sums(self, modes: Tensor) -> Tensor:
        return in_chunks(
            lambda rows: self._sums(modes[rows]), len(modes), 16 * len(self.centres), modes.device
        )

    def _sums(self, modes: Tensor) -> Tensor:
        distances = _distances(modes, self.centres).square()
        least, own = distances.min(1, keepdim=True)
        reaches = distances * 0.999 - least <= 2 * self.radius * self.separations[own[:, 0]]
        if reaches.float().mean() > 0.5:  # one large product is quicker than many small ones
            return shift(modes, self.points, self.weights, self.radius, self.falloff)
        sums = modes.new_zeros(len(modes), modes.shape[1] + 1)
        groups = reaches.T.nonzero()[:, 1].split(reaches.sum(0).tolist())
        for rows, start, stop in zip(groups, self.edges, self.edges[1:], strict=False):
            if len(rows) and stop > start:
                origin = self.points[start]  # measuring from nearby spares float32's precision
                points, weights = self.points[start:stop] - origin, self.weights[start:stop]
                local = shift(modes[rows] - origin, points, weights, self.radius, self.falloff)
                local[:, :-1] += local[:, -1:] * origin
                sums[rows] += local
        return sums


class NearestModes:
    """Modes that compete: each point shares its weight among its `k` nearest.

    The shares are a Gaussian kernel of this `variance`, normalised over the modes, which makes the
    loop a soft k-means; with k = 1 it is Lloyd's. Given each point's `parents` in a coarser layer
    and `links` from there to the modes, a point meets only the modes of its own cells.
    """

    independent = False

    def __init__(
        self, points: Tensor, parents: Tensor | None = None, links: SparseRows | None = None
    ) -> None:
        self.points, self.parents, self.links = points, parents, links
        self.k, self.variance = 1, 1.0
        self._shortlists, self._rounds = points.new_empty(0), 0

    def search(self, modes: Tensor, k: int) -> tuple[Tensor, Tensor]:
        words = Words(rounded_like(modes, self.points))
        if self.parents is None or self.links is None:
            return nearest(self.points, words, min(k, len(words)))
        return beam(self.points, self.parents, self.links, words, k)

    def sums(self, modes: Tensor) -> Tensor:
        ids, distances = self.search(modes, 1) if self.k == 1 else self._rivals(modes)
        shares = ((distances[:, :1] - distances) / (2 * self.variance)).exp_()
        shares /= shares.sum(1, keepdim=True)
        counts = shares > _NEGLIGIBLE_SHARE
        of_points = SparseRows(offsets_of(counts.sum(1)), ids[counts], shares[counts], len(modes))
        return pool(of_points.transposed, self.points)

    def _rivals(self, modes: Tensor) -> tuple[Tensor, Tensor]:
        """Modes move less and less, so the shortlists are renewed only in rounds 1, 2, 4, 8..."""
        self._rounds += 1
        if self._rounds.bit_count() == 1:
            self._shortlists, distances = self.search(modes, 2 * self.k)
            return self._shortlists[:, : self.k], distances[:, : self.k]
        words = Words(rounded_like(modes, self.points))
        return beam(
            self.points,
            self._shortlists,
            SparseRows.identity(len(words), modes.device),
            words,
            self.k,
        )


def _distances(left: Tensor, right: Tensor) -> Tensor:
    return torch.cdist(left.double(), right.double())
