"""Geometric verification (Philbin et al. 2007), of all of a query's candidates at once.

Each match of two frames proposes a similarity transform. The one that most other matches agree
with is refined into an affine one, and the matches that agree with that are the inliers.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from codebooklearn.core.sparse import SparseRows, expand_runs, offsets_of, sum_runs
from codebooklearn.kernels.pairs import pairs
from codebooklearn.matching.postings import Postings

_MOST_MATCHES, _MOST_PROPOSALS = 400, 24
# How far a match may land from its place, as a share of the query's extent.
_ROUGH, _FINE = 0.08, 0.02
_TURN = 0.6  # how far its turn and zoom, as a complex ratio to the proposal's, may be from 1
_DIFFERING_BITS = 0.32  # the share up to which two codes are a match


@dataclass(frozen=True, eq=False)
class Verified:
    """For each candidate: its inliers, and the map [x, y, 1] @ affine from it to the query."""

    offsets: Tensor
    points: Tensor  # for each inlier: x and y in the query, then in the candidate
    affines: Tensor

    @property
    def inliers(self) -> Tensor:
        return self.offsets.diff()


def verify(query: Postings, candidates: Postings) -> Verified:
    """Check the candidates against one query. Both need frames of (x, y, width, angle)."""
    owners, ours, theirs = _matches(query, candidates)
    offsets = offsets_of(torch.bincount(owners, minlength=len(candidates)))
    extent = float((query.frames[:, :2].amax(0) - query.frames[:, :2].amin(0)).norm().clamp(min=1))

    # As complex numbers, a similarity is z → a z + b, and a is the ratio of two frames.
    target, source = (torch.complex(frames[:, 0], frames[:, 1]) for frames in (ours, theirs))
    ratios = torch.complex((ours[:, 2] / theirs[:, 2]).log(), ours[:, 3] - theirs[:, 3]).exp()

    def agree(proposals: Tensor, matches: Tensor, reach: float) -> Tensor:
        a, change = ratios[proposals], ratios[matches] / ratios[proposals]
        miss = a * (source[matches] - source[proposals]) - (target[matches] - target[proposals])
        squares = torch.view_as_real(miss).square().sum(1)
        return (squares <= reach**2) & ((change - 1).abs() <= _TURN)

    proposers, proposals = expand_runs(offsets[:-1], offsets.diff().clamp(max=_MOST_PROPOSALS))
    trials, matches = expand_runs(offsets[proposers], offsets.diff()[proposers])
    support = torch.bincount(
        trials[agree(proposals[trials], matches, _ROUGH * extent)], minlength=len(proposals)
    )
    ranked = support.argsort(descending=True, stable=True)
    ranked = ranked[proposers[ranked].argsort(stable=True)]
    best = proposals[ranked[torch.searchsorted(proposers, owners)]]

    everyone = torch.arange(len(owners), device=owners.device)
    is_inlier, is_alike = agree(best, everyone, _ROUGH * extent), agree(best, everyone, torch.inf)
    sources = torch.column_stack([theirs[:, :2], torch.ones_like(owners)]).double()
    for reach in (2 * _FINE, _FINE, _FINE):
        affines = _fit_affines(sources * is_inlier[:, None], ours[:, :2].double(), offsets)
        misses = (sources[:, :, None] * affines[owners]).sum(1) - ours[:, :2]
        is_inlier = is_alike & (misses.norm(dim=1) <= reach * extent)

    # SIFT repeats a place under several angles, and one keypoint can match many.
    inliers = is_inlier.nonzero()[:, 0]
    for frames in (ours, theirs):
        inliers = inliers[_first_at_each_place(owners[inliers], frames[inliers])]
    counts = torch.bincount(owners[inliers], minlength=len(candidates))
    return Verified(
        offsets_of(counts),
        torch.column_stack([ours[inliers, :2], theirs[inliers, :2]]),
        affines.float(),
    )


def _matches(query: Postings, candidates: Postings) -> tuple[Tensor, Tensor, Tensor]:
    """Pairs in one word with near codes, best first: each one's candidate and both frames."""
    by_word = SparseRows.of_groups(query.entries.columns, query.entries.n_columns)
    limit = int(_DIFFERING_BITS * 64 * query.codes.shape[1])
    theirs, ours, distances = pairs(
        candidates.entries.columns, candidates.codes, by_word, query.codes, limit
    )
    owners = torch.searchsorted(candidates.entries.offsets, theirs, right=True) - 1
    order = (owners * 1024 + distances).argsort(stable=True)
    counts = torch.bincount(owners, minlength=len(candidates))
    owners, kept = expand_runs(offsets_of(counts)[:-1], counts.clamp(max=_MOST_MATCHES))
    return owners, query.frames[ours[order[kept]]], candidates.frames[theirs[order[kept]]]


def _fit_affines(sources: Tensor, targets: Tensor, offsets: Tensor) -> Tensor:
    """Least squares within each run of rows; a zero row of `sources` does not count."""
    moments = sum_runs(
        sources[:, :, None] * torch.column_stack([sources, targets])[:, None, :], offsets
    )
    steadying = 1e-6 * torch.eye(3, dtype=moments.dtype, device=moments.device)
    affines: Tensor = torch.linalg.solve_ex(moments[:, :, :3] + steadying, moments[:, :, 3:]).result
    return affines


def _first_at_each_place(owners: Tensor, frames: Tensor) -> Tensor:
    cells = (frames[:, :2] / 2).long() & 0xFFFFF
    keys, order = (owners << 40 | cells[:, 0] << 20 | cells[:, 1]).sort(stable=True)
    return order[offsets_of(keys.unique_consecutive(return_counts=True)[1])[:-1]].sort().values
