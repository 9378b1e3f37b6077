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
    SparseRows,
    expand_runs,
    max_of_runs,
    offsets_of,
    offsets_of_sorted,
    sum_runs,
    where_true,
)
from codebooklearn.kernels.dispatch import primitive

MOST_MATCHES, MOST_PROPOSALS, MOST_PAIRS = 400, 24, 66
MOST_ZOOM, STEADYING = 8, 1e-6
MOST_RADIANS = 4 * math.pi  # angles beyond two full turns can only be degrees
# How much a keypoint turns, in radians, and grows, in log size, between two like views of a place.
USUAL_TURN, USUAL_ZOOM = 0.25, 0.3
USUAL_RISE = 0.05  # and how far it moves up or down, as a share of the photo's extent
# Entries' values are normalised, so this makes a match weigh 1 between photos of the usual size.
USUAL_KEYPOINTS, MOST_WEIGHT = 2000, 2.0

Tentative = tuple[Tensor, Tensor, Tensor, Tensor]
"""What `tentative_matches` gives."""


class Tolerances(NamedTuple):
    """How far a match may be from agreeing with a transform.

    `rough` and `fine` limit the distance from a mapped keypoint to its match, for the proposal and
    for the affine map. They are shares of the query's extent, the diagonal of the box around its
    keypoints. `turn` limits how far a match's ratio, divided by the proposal's, is from 1. If it is
    0, sizes and angles are not read. With `only_best`, a keypoint keeps only its nearest matches.
    """

    rough: float
    fine: float
    turn: float
    only_best: bool


@dataclass(frozen=True, eq=False)
class Verified:
    """Each candidate's inliers, and the map `[x, y, 1] @ affine` from its pixels to the query's.

    Its alignment is the weight of its matches, inliers or not, whose keypoints have about the same
    angle, and the same size and height beside their photos. That extends the weak geometric
    consistency of Jégou et al. (2008): a level camera moves sideways far more than up or down.
    """

    offsets: Tensor
    points: Tensor  # for each inlier: x and y in the query, then in the candidate
    affines: Tensor
    alignments: Tensor


@dataclass(frozen=True, eq=False)
class _Matches:
    """Tentative matches, grouped by candidate and best first, with their frames in both photos."""

    offsets: Tensor
    candidate_index: Tensor
    ours: Tensor
    theirs: Tensor
    weights: Tensor

    @property
    def targets(self) -> Tensor:
        return torch.complex(self.ours[:, 0], self.ours[:, 1])

    @property
    def sources(self) -> Tensor:
        return torch.complex(self.theirs[:, 0], self.theirs[:, 1])


@primitive
def affine_inliers(
    candidates: Tensor,
    queries: SparseRows,
    query_frames: Tensor,
    photos: SparseRows,
    photo_frames: Tensor,
    matches: Tentative,
    agreement: Tensor,
    tolerances: Tolerances,
) -> Verified:
    """Check each candidate, which is a row of (row of `queries`, row of `photos`).

    There is a frame for each entry, and `agreement` is a weight for each Hamming distance.
    """
    rough, fine, turn, only_best = tolerances
    offsets, candidate_index, our_entries, their_entries, distances = _best_first(
        _mutually_best(*matches) if only_best else matches, len(candidates)
    )
    weights = USUAL_KEYPOINTS * queries.values[our_entries] * photos.values[their_entries]
    chosen = _Matches(
        offsets,
        candidate_index,
        query_frames[our_entries],
        photo_frames[their_entries],
        weights.clamp(max=MOST_WEIGHT) * agreement[distances],
    )
    ours, theirs = chosen.ours[:, :2], chosen.theirs[:, :2]
    extents = _extents(queries, query_frames)[candidates[:, 0]][candidate_index]
    alignments = extents.new_zeros(len(candidates))
    if turn:
        usual_zooms = extents / _extents(photos, photo_frames)[candidates[:, 1]][candidate_index]
        alignments = _alignments(chosen, usual_zooms, extents)

    is_alike, is_inlier = _best_similarity(chosen, rough * extents, turn)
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
        alignments,
    )


def _extents(photos: SparseRows, frames: Tensor) -> Tensor:
    """The diagonal of the box around each photo's keypoints."""
    positions = frames[:, :2].contiguous()
    sides = max_of_runs(positions, photos.offsets) + max_of_runs(-positions, photos.offsets)
    extents: Tensor = sides.norm(dim=1)
    return extents.clamp(min=1e-6)


def _alignments(matches: _Matches, usual_zooms: Tensor, extents: Tensor) -> Tensor:
    logs = (_ratios_of_frames(matches) / usual_zooms).log()
    squares = (logs.real / USUAL_ZOOM).square() + (logs.imag / USUAL_TURN).square()
    rises = (matches.ours[:, 1] - usual_zooms * matches.theirs[:, 1]) / extents
    squares += (rises / USUAL_RISE).square()
    return sum_runs(matches.weights * (-squares / 2).exp().nan_to_num(), matches.offsets)


def _best_similarity(matches: _Matches, reaches: Tensor, turn: float) -> tuple[Tensor, Tensor]:
    """Find the proposal that most of each candidate's matches agree with.

    It returns whether each match has that proposal's rotation and scale, and whether it also lands
    within its reach.
    """
    offsets, targets, sources = matches.offsets, matches.targets, matches.sources
    n_matches = offsets.diff()
    if turn:
        own_ratios = _ratios_of_frames(matches)
        proposers, anchors = expand_runs(offsets[:-1], n_matches.clamp(max=MOST_PROPOSALS))
        ratios = own_ratios[anchors]
    else:
        proposers, anchors, others = _pairs_of_matches(offsets)
        ratios = (targets[others] - targets[anchors]) / (sources[others] - sources[anchors])
    shifts = targets[anchors] - ratios * sources[anchors]

    def compare(proposals: Tensor, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        ratio = ratios[proposals]
        miss = ratio * sources[rows] + shifts[proposals] - targets[rows]
        if turn:
            is_alike = _squared(own_ratios[rows] / ratio - 1) <= turn**2
        else:  # a map that shrinks a photo to a point would agree with anything near that point
            is_alike = _squared(ratio).log().abs() <= 2 * math.log(MOST_ZOOM)
        return is_alike, is_alike & (_squared(miss) <= reaches[rows].square())

    n_agreeing = offsets_of(
        compare(*expand_runs(offsets[proposers], n_matches[proposers]))[1].long()
    )
    support = n_agreeing[offsets_of(n_matches[proposers])].diff()
    ranked = (proposers * (MOST_MATCHES + 1) - support).argsort(stable=True)
    best = ranked[offsets_of_sorted(proposers, len(n_matches))[matches.candidate_index]]
    return compare(best, slice(None))


def _ratios_of_frames(matches: _Matches) -> Tensor:
    def radians(frames: Tensor) -> Tensor:
        angles = frames[:, 3]
        are_degrees = max_of_runs(angles.abs(), matches.offsets) > MOST_RADIANS
        return angles.deg2rad().where(are_degrees[matches.candidate_index], angles)

    zooms = matches.ours[:, 2] / matches.theirs[:, 2]
    return torch.complex(zooms.log(), radians(matches.ours) - radians(matches.theirs)).exp()


def _pairs_of_matches(offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Pair up each candidate's best matches, and return the candidate and the two matches.

    Pair number p is (i, j) with j < i and p = i (i - 1) / 2 + j. A lone match is paired with
    itself.
    """
    n_matches = offsets.diff()
    n_pairs = (n_matches * (n_matches - 1) // 2).clamp(max=MOST_PAIRS).maximum(n_matches.sign())
    proposers, numbers = expand_runs(torch.zeros_like(n_pairs), n_pairs)
    later = ((1 + (1 + 8 * numbers.double()).sqrt()) / 2).long()
    earlier = numbers - later * (later - 1) // 2
    starts = offsets[proposers]
    return proposers, starts + earlier, starts + later.minimum(n_matches[proposers] - 1)


def _squared(points: Tensor) -> Tensor:
    return points.real.square() + points.imag.square()


def _best_first(matches: Tentative, n_candidates: int) -> tuple[Tensor, ...]:
    """Keep each candidate's nearest matches, in order. Their offsets come first."""
    order = (matches[0] * 1024 + matches[3]).argsort(stable=True)
    offsets = offsets_of_sorted(matches[0], n_candidates)
    counts = offsets.diff().clamp(max=MOST_MATCHES)
    kept = order[expand_runs(offsets[:-1], counts)[1]]
    return offsets_of(counts), *(part[kept] for part in matches)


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
    steadying = STEADYING * torch.eye(3, dtype=moments.dtype, device=moments.device)
    affines: Tensor = torch.linalg.solve_ex(moments[:, :, :3] + steadying, moments[:, :, 3:]).result
    return affines


def _first_in_each_cell(candidate_index: Tensor, positions: Tensor) -> Tensor:
    cells = positions.long() & 0xFFFFF
    keys, order = (candidate_index << 40 | cells[:, 0] << 20 | cells[:, 1]).sort(stable=True)
    return order[offsets_of(keys.unique_consecutive(return_counts=True)[1])[:-1]].sort().values
