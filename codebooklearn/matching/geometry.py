"""Geometric verification (Philbin et al. 2007), of many queries' candidates at once.

Each match of two frames proposes a similarity transform. So does each pair of matches, which is
all there is if keypoints have no size and angle. The transform that most other matches agree with
is refined into an affine one, and the matches that agree with that are the inliers.

Points are complex numbers here, so that a similarity transform is z → ratio · z + shift.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from codebooklearn.core.sparse import (
    expand_runs,
    max_of_runs,
    offsets_of,
    offsets_of_sorted,
    sum_runs,
    where_true,
)
from codebooklearn.kernels.tentative_matches import tentative_matches
from codebooklearn.matching.postings import Postings

_MOST_MATCHES, _MOST_PROPOSALS, _MOST_PAIRS = 400, 24, 66
_MOST_ZOOM = 8
# Two Hamming codes match if they differ in at most this share of their bits.
_DIFFERING_BITS = 0.32
# In an index that has outgrown its vocabulary, many unrelated descriptors share a word, and some of
# them line up by chance. So that share falls with each doubling of the crowding, a keypoint keeps
# only its best match, and the tolerances are closer.
_STRICTER_PER_DOUBLING = 0.01
# Angles beyond two full turns can only be degrees.
_MOST_RADIANS = 4 * math.pi


class _Tolerances(NamedTuple):
    """How far a match may be from agreeing with a transform.

    `rough` and `fine` limit the distance from a mapped keypoint to its match, for the proposal and
    for the affine map. They are shares of the query's extent, the diagonal of the box around its
    keypoints. `turn` limits how far a match's ratio, divided by the proposal's, is from 1. It is
    None if frames are not used.
    """

    rough: float
    fine: float
    turn: float | None


_USUAL, _CROWDED = _Tolerances(0.08, 0.02, 0.6), _Tolerances(0.08, 0.01, 0.35)
_FOR_POSITIONS = _Tolerances(0.03, 0.01, None)  # bare positions often agree by chance


@dataclass(frozen=True, eq=False)
class Verified:
    """Each candidate's inliers, and the map `[x, y, 1] @ affine` from its pixels to the query's."""

    offsets: Tensor
    points: Tensor  # for each inlier: x and y in the query, then in the candidate
    affines: Tensor


@dataclass(frozen=True, eq=False)
class _Matches:
    """Tentative matches, grouped by candidate and best first, with their frames in both photos."""

    offsets: Tensor
    candidate_index: Tensor
    ours: Tensor
    theirs: Tensor

    @property
    def targets(self) -> Tensor:
        return torch.complex(self.ours[:, 0], self.ours[:, 1])

    @property
    def sources(self) -> Tensor:
        return torch.complex(self.theirs[:, 0], self.theirs[:, 1])


def verify(
    queries: Postings, photos: Postings, candidates: Tensor, by_frames: bool, crowding: float
) -> Verified:
    """Check each candidate, which is a row of (row of `queries`, row of `photos`).

    With `by_frames`, both need frames of (x, y, size, angle). Otherwise only positions are read.
    `crowding` is the factor by which the collection has outgrown its vocabulary.
    """
    doublings = math.log2(crowding) if crowding >= 2 else 0
    matches = _matches(queries, photos, candidates, doublings)
    offsets, candidate_index = matches.offsets, matches.candidate_index
    ours, theirs = matches.ours[:, :2], matches.theirs[:, :2]
    low, high = bounding_boxes(queries)
    extents = (high - low).norm(dim=1).clamp(min=1e-6)[candidates[:, 0]][candidate_index]

    rough, fine, turn = (_CROWDED if doublings else _USUAL) if by_frames else _FOR_POSITIONS
    is_alike, is_inlier = _best_similarity(matches, rough * extents, turn)
    sources = torch.column_stack([theirs, torch.ones_like(candidate_index)]).double()
    for reach in (2 * fine, fine, fine):
        affines = _fit_affines(sources * is_inlier[:, None], ours.double(), offsets)
        misses = (sources[:, :, None] * affines[candidate_index]).sum(1) - ours
        is_inlier = is_alike & (misses.norm(dim=1) <= reach * extents)

    # SIFT repeats a keypoint at several angles, and one keypoint can match many others, so only one
    # inlier is kept in each cell of either photo. A cell is 2 pixels, or less if units are larger.
    inliers, cell_sizes = where_true(is_inlier), (extents / 100).clamp(max=2)[:, None]
    for cells in (ours / cell_sizes, theirs / cell_sizes):
        inliers = inliers[_first_in_each_cell(candidate_index[inliers], cells[inliers])]
    return Verified(
        offsets_of_sorted(candidate_index[inliers], len(candidates)),
        torch.column_stack([ours[inliers], theirs[inliers]]),
        affines.float(),
    )


def bounding_boxes(photos: Postings) -> tuple[Tensor, Tensor]:
    """Return the least and the greatest (x, y) of each photo's keypoints."""
    positions, offsets = photos.frames[:, :2], photos.entries.offsets
    return -max_of_runs(-positions, offsets), max_of_runs(positions.contiguous(), offsets)


def _best_similarity(
    matches: _Matches, reaches: Tensor, turn: float | None
) -> tuple[Tensor, Tensor]:
    """Find the proposal that most of each candidate's matches agree with.

    It returns whether each match has that proposal's rotation and scale, and whether it also lands
    within its reach.
    """
    offsets, targets, sources = matches.offsets, matches.targets, matches.sources
    n_matches = offsets.diff()
    if turn is not None:
        own_ratios = _ratios_of_frames(matches)
        proposers, anchors = expand_runs(offsets[:-1], n_matches.clamp(max=_MOST_PROPOSALS))
        ratios = own_ratios[anchors]
    else:
        proposers, anchors, others = _pairs_of_matches(offsets)
        ratios = (targets[others] - targets[anchors]) / (sources[others] - sources[anchors])
    shifts = targets[anchors] - ratios * sources[anchors]

    def compare(proposals: Tensor, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        ratio = ratios[proposals]
        miss = ratio * sources[rows] + shifts[proposals] - targets[rows]
        if turn is not None:
            is_alike = _squared(own_ratios[rows] / ratio - 1) <= turn**2
        else:  # a map that shrinks a photo to a point would agree with anything near that point
            is_alike = _squared(ratio).log().abs() <= 2 * math.log(_MOST_ZOOM)
        return is_alike, is_alike & (_squared(miss) <= reaches[rows].square())

    n_agreeing = offsets_of(
        compare(*expand_runs(offsets[proposers], n_matches[proposers]))[1].long()
    )
    support = n_agreeing[offsets_of(n_matches[proposers])].diff()
    ranked = (proposers * (_MOST_MATCHES + 1) - support).argsort(stable=True)
    best = ranked[offsets_of_sorted(proposers, len(n_matches))[matches.candidate_index]]
    return compare(best, slice(None))


def _ratios_of_frames(matches: _Matches) -> Tensor:
    def radians(frames: Tensor) -> Tensor:
        angles = frames[:, 3]
        are_degrees = max_of_runs(angles.abs(), matches.offsets) > _MOST_RADIANS
        return angles.deg2rad().where(are_degrees[matches.candidate_index], angles)

    zooms = matches.ours[:, 2] / matches.theirs[:, 2]
    return torch.complex(zooms.log(), radians(matches.ours) - radians(matches.theirs)).exp()


def _pairs_of_matches(offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Pair up each candidate's best matches, and return the candidate and the two matches.

    Pair number p is (i, j) with j < i and p = i (i - 1) / 2 + j. A lone match is paired with
    itself.
    """
    n_matches = offsets.diff()
    n_pairs = (n_matches * (n_matches - 1) // 2).clamp(max=_MOST_PAIRS).maximum(n_matches.sign())
    proposers, numbers = expand_runs(torch.zeros_like(n_pairs), n_pairs)
    later = ((1 + (1 + 8 * numbers.double()).sqrt()) / 2).long()
    earlier = numbers - later * (later - 1) // 2
    starts = offsets[proposers]
    return proposers, starts + earlier, starts + later.minimum(n_matches[proposers] - 1)


def _squared(points: Tensor) -> Tensor:
    return points.real.square() + points.imag.square()


def _matches(queries: Postings, photos: Postings, candidates: Tensor, doublings: float) -> _Matches:
    """Find the tentative matches: pairs of descriptors of one word whose codes are close."""
    limit = int(
        (_DIFFERING_BITS - _STRICTER_PER_DOUBLING * doublings) * 64 * queries.codes.shape[1]
    )
    found = tentative_matches(
        candidates, queries.entries, queries.codes, photos.entries, photos.codes, limit
    )
    candidate_index, ours, theirs, distances = _mutually_best(*found) if doublings else found
    order = (candidate_index * 1024 + distances).argsort(stable=True)
    offsets = offsets_of_sorted(candidate_index, len(candidates))
    counts = offsets.diff().clamp(max=_MOST_MATCHES)
    candidate_index, kept = expand_runs(offsets[:-1], counts)
    frames = queries.frames[ours[order[kept]]], photos.frames[theirs[order[kept]]]
    return _Matches(offsets_of(counts), candidate_index, *frames)


def _mutually_best(
    candidate_index: Tensor, ours: Tensor, theirs: Tensor, distances: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Keep the matches that have the least distance among those of both their entries."""
    is_best = torch.ones_like(ours, dtype=torch.bool)
    for entries in (ours, theirs):
        keys = candidate_index << 40 | entries
        groups = torch.searchsorted(keys.sort().values, keys)
        least = distances.scatter_reduce(0, groups, distances, "amin", include_self=False)
        is_best &= distances == least[groups]
    kept = where_true(is_best)
    return candidate_index[kept], ours[kept], theirs[kept], distances[kept]


def _fit_affines(sources: Tensor, targets: Tensor, offsets: Tensor) -> Tensor:
    """Fit an affine map to each run of rows by least squares, ignoring zero rows of `sources`."""
    moments = sum_runs(
        sources[:, :, None] * torch.column_stack([sources, targets])[:, None, :], offsets
    )
    steadying = 1e-6 * torch.eye(3, dtype=moments.dtype, device=moments.device)
    affines: Tensor = torch.linalg.solve_ex(moments[:, :, :3] + steadying, moments[:, :, 3:]).result
    return affines


def _first_in_each_cell(candidate_index: Tensor, positions: Tensor) -> Tensor:
    cells = positions.long() & 0xFFFFF
    keys, order = (candidate_index << 40 | cells[:, 0] << 20 | cells[:, 1]).sort(stable=True)
    return order[offsets_of(keys.unique_consecutive(return_counts=True)[1])[:-1]].sort().values
