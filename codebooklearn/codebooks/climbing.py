"""The mean-shift loop, and its two kinds of neighbourhood."""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from codebooklearn.codebooks.space import draw_points, rounded_like
from codebooklearn.core.sparse import SparseRows, offsets_of
from codebooklearn.core.team import in_shares
from codebooklearn.kernels.beam import beam
from codebooklearn.kernels.nearest import Words, nearest
from codebooklearn.kernels.pool import pool
from codebooklearn.kernels.shift import shift

_POINTS_PER_CELL, _MOST_CELLS = 256, 4096
_NEGLIGIBLE_SHARE = 0.01


class Kernel(NamedTuple):
    """exp(-falloff d²) up to d = reach, with d in bandwidths."""

    reach: float
    falloff: float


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

    Points are sorted into cells. If a mode is d from the nearest centre, a point within r of it is
    at most d + r from that centre, and so from its own: the two centres are at most 2 (d + r)
    apart. Cells farther off are skipped, which changes no result.
    """

    independent = True

    def __init__(
        self,
        points: Tensor,
        weights: Tensor,
        bandwidth: float,
        kernel: Kernel,
        rng: np.random.Generator,
    ) -> None:
        self.radius, self.falloff = kernel.reach * bandwidth, kernel.falloff / bandwidth**2
        self.points, self.weights = Words(points), weights
        self.centres = Words(
            draw_points(points, min(len(points) // _POINTS_PER_CELL + 1, _MOST_CELLS), rng)
        )
        self.separations = torch.cdist(self.centres.vectors.double(), self.centres.vectors.double())

    def sums(self, modes: Tensor) -> Tensor:
        return in_shares(lambda rows: self._sums(modes[rows]), len(modes))

    def _sums(self, modes: Tensor) -> Tensor:
        cells, distances = nearest(modes, self.centres, 1)
        groups = SparseRows.of_groups(cells[:, 0], len(self.centres))
        used = groups.lengths.nonzero()[:, 0]
        farthest = torch.segment_reduce(
            distances[groups.columns, 0].sqrt(), "max", offsets=groups.offsets
        )
        reaches = self.separations[used] <= 2.002 * (farthest[used, None] + self.radius)
        if reaches.float().mean() > 0.25:  # one large product is quicker than many small ones
            return shift(modes, self.points, self.weights, self.radius, self.falloff)
        sums = modes.new_empty(len(modes), modes.shape[1] + 1)
        for rows, is_reached in zip(
            groups.columns.split(groups.lengths[used].tolist()), reaches, strict=True
        ):
            near = self._cells[is_reached.nonzero()[:, 0]].columns
            origin = modes[rows[0]]  # measuring from nearby spares float32's precision
            points = Words(self.points.vectors[near] - origin)
            local = shift(
                modes[rows] - origin, points, self.weights[near], self.radius, self.falloff
            )
            local[:, :-1] += local[:, -1:] * origin
            sums[rows] = local
        return sums

    @cached_property
    def _cells(self) -> SparseRows:
        return SparseRows.of_groups(
            nearest(self.points.vectors, self.centres, 1)[0][:, 0], len(self.centres)
        )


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
            k = min(k, len(words))
            return in_shares(lambda rows: nearest(self.points[rows], words, k), len(self.points))
        return self._beam(self.parents, self.links, words, k)

    def sums(self, modes: Tensor) -> Tensor:
        ids, distances = self.search(modes, 1) if self.k == 1 else self._rivals(modes)
        shares = ((distances[:, :1] - distances) / (2 * self.variance)).exp_()
        shares /= shares.sum(1, keepdim=True)
        counts = shares > _NEGLIGIBLE_SHARE
        of_points = SparseRows(offsets_of(counts.sum(1)), ids[counts], shares[counts], len(modes))
        return shared_pool(of_points.transposed, self.points)

    def _rivals(self, modes: Tensor) -> tuple[Tensor, Tensor]:
        """Modes move less and less, so the shortlists are renewed only in rounds 1, 2, 4, 8..."""
        self._rounds += 1
        if self._rounds.bit_count() == 1:
            self._shortlists, distances = self.search(modes, 2 * self.k)
            return self._shortlists[:, : self.k], distances[:, : self.k]
        links = SparseRows.identity(len(modes), modes.device)
        return self._beam(self._shortlists, links, Words(rounded_like(modes, self.points)), self.k)

    def _beam(
        self, parents: Tensor, links: SparseRows, words: Words, k: int
    ) -> tuple[Tensor, Tensor]:
        return in_shares(
            lambda rows: beam(self.points[rows], parents[rows], links, words, k), len(self.points)
        )


def shared_pool(shares: SparseRows, points: Tensor) -> Tensor:
    """`pool`, with each process summing for some of the words."""
    return in_shares(lambda rows: pool(shares[rows], points), len(shares))
