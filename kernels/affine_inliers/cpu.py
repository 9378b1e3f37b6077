"""One candidate at a time, with all its matches in the cache."""

import cmath
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.sparse import SparseRows, offsets_of_sorted
from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels import affine_inliers as plain
from codebooklearn.kernels.affine_inliers import Tentative, Tolerances, Verified
from codebooklearn.kernels.simd import compiled, inlined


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
    offsets = offsets_of_sorted(matches[0], len(candidates)).numpy()
    sides = tuple(
        (rows.offsets.numpy(), rows.values.numpy(), frames.contiguous().numpy())
        for rows, frames in ((queries, query_frames), (photos, photo_frames))
    )
    lists = (offsets, *(part.contiguous().numpy() for part in matches[1:]))
    inputs = (candidates.contiguous().numpy(), *sides, lists, agreement.numpy(), *tolerances)
    points, is_inlier = np.empty((offsets[-1], 4), np.float32), np.zeros(offsets[-1], bool)
    affines = np.zeros((len(candidates), 3, 2), np.float32)
    alignments = np.zeros(len(candidates), np.float32)
    split_over_threads(
        lambda start, stop: _verify(*inputs, start, stop, points, is_inlier, affines, alignments),
        len(candidates),
        200 * len(points),
    )
    inliers = np.flatnonzero(is_inlier)
    results = (np.searchsorted(inliers, offsets), points[inliers], affines, alignments)
    return Verified(*map(torch.from_numpy, results))


@compiled
def _verify(
    candidates: Any, queries: Any, photos: Any, lists: Any, agreement: Any,
    rough: float, fine: float, turn: float, only_best: bool, start: int, stop: int,
    points: Any, is_inlier: Any, affines: Any, alignments: Any,
) -> None:  # fmt: skip
    offsets, query_entries, photo_entries, distances = lists
    last_query, extent = -1, 1.0
    for candidate in range(start, stop):
        first, end = offsets[candidate], offsets[candidate + 1]
        if first == end:
            continue
        query, photo = candidates[candidate]
        if query != last_query:
            last_query, extent = query, _extent(queries, query)
        own = slice(first, end)
        chosen = first + _best_first(
            query_entries[own], photo_entries[own], distances[own], only_best
        )
        ours, theirs = queries[2][query_entries[chosen]], photos[2][photo_entries[chosen]]
        ratios = np.ones(len(chosen), np.complex128)
        if turn:
            _write_ratios(ours, theirs, ratios)
            usual_zoom = extent / _extent(photos, photo)
            for place, match in enumerate(chosen):
                values = queries[1][query_entries[match]] * photos[1][photo_entries[match]]
                weight = min(plain.USUAL_KEYPOINTS * values, plain.MOST_WEIGHT)
                weight *= agreement[distances[match]]
                rise = (ours[place, 1] - usual_zoom * theirs[place, 1]) / extent
                alignments[candidate] += weight * _likeness(ratios[place], usual_zoom, rise)

        is_alike, agrees = _best_similarity(ours, theirs, ratios, rough * extent, turn)
        for reach in (2 * fine, fine, fine):
            affine = _fit_affine(ours, theirs, agrees)
            for place in range(len(chosen)):
                agrees[place] = (
                    is_alike[place] and _miss(ours[place], theirs[place], affine) <= reach * extent
                )
        cell_size = np.float32(min(extent / 100, 2))
        _keep_first_in_each_cell(ours, cell_size, agrees)
        _keep_first_in_each_cell(theirs, cell_size, agrees)
        for place in range(len(chosen)):
            is_inlier[first + place] = agrees[place]
            for axis in range(2):
                points[first + place, axis] = ours[place, axis]
                points[first + place, 2 + axis] = theirs[place, axis]
        for row in range(3):
            affines[candidate, row, 0], affines[candidate, row, 1] = affine[row, 0], affine[row, 1]


@compiled
def _extent(side: Any, row: int) -> float:
    offsets, _, frames = side
    left = top = np.float32(np.inf)
    right = bottom = -left
    for entry in range(offsets[row], offsets[row + 1]):
        x, y = frames[entry, 0], frames[entry, 1]
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    return max(math.hypot(right - left, bottom - top), 1e-6)


@compiled
def _best_first(ours: Any, theirs: Any, distances: Any, only_best: bool) -> Any:
    """The places of the matches to use, by distance."""
    is_used = np.ones(len(distances), np.bool_)
    if only_best:
        for entries in (ours, theirs):
            low = entries.min()
            least = np.full(entries.max() - low + 1, 1024)
            for place, entry in enumerate(entries):
                least[entry - low] = min(least[entry - low], distances[place])
            for place, entry in enumerate(entries):
                is_used[place] &= distances[place] == least[entry - low]
    # Distances are small whole numbers, so counting them sorts them.
    starts = np.zeros(distances.max() + 2, np.int64)
    for place, distance in enumerate(distances):
        starts[distance + 1] += is_used[place]
    starts = starts.cumsum()
    order = np.empty(starts[-1], np.int64)
    for place, distance in enumerate(distances):
        if is_used[place]:
            order[starts[distance]] = place
            starts[distance] += 1
    return order[: plain.MOST_MATCHES]


@compiled
def _write_ratios(ours: Any, theirs: Any, ratios: Any) -> None:
    our_unit, their_unit = _radians_per_unit(ours), _radians_per_unit(theirs)
    for place in range(len(ratios)):
        angle = ours[place, 3] * our_unit - theirs[place, 3] * their_unit
        ratios[place] = (
            ours[place, 2] / theirs[place, 2] * complex(math.cos(angle), math.sin(angle))
        )


@inlined
def _radians_per_unit(frames: Any) -> float:
    most = 0.0
    for frame in frames:
        most = max(most, abs(frame[3]))
    return math.pi / 180 if most > plain.MOST_RADIANS else 1.0


@inlined
def _likeness(ratio: complex, usual_zoom: float, rise: float) -> float:
    zoom = math.log(abs(ratio) / usual_zoom) / plain.USUAL_ZOOM
    turn = cmath.phase(ratio) / plain.USUAL_TURN
    squares = zoom**2 + turn**2 + (rise / plain.USUAL_RISE) ** 2
    return math.exp(-squares / 2) if abs(zoom) < 10 else 0.0


@compiled
def _best_similarity(
    ours: Any, theirs: Any, ratios: Any, reach: float, turn: float
) -> tuple[Any, Any]:
    n = len(ours)
    targets, sources = np.empty(n, np.complex128), np.empty(n, np.complex128)
    for place in range(n):
        targets[place] = complex(ours[place, 0], ours[place, 1])
        sources[place] = complex(theirs[place, 0], theirs[place, 1])
    is_alike, agrees, best_support = np.zeros(n, np.bool_), np.zeros(n, np.bool_), -1
    n_pairs = max(min(n * (n - 1) // 2, plain.MOST_PAIRS), 1)
    for proposal in range(min(n, plain.MOST_PROPOSALS) if turn else n_pairs):
        anchor, ratio = proposal, ratios[min(proposal, n - 1)]
        if not turn:
            later = int((1 + math.sqrt(1 + 8 * proposal)) / 2)
            anchor, other = proposal - later * (later - 1) // 2, min(later, n - 1)
            span = sources[other] - sources[anchor]
            ratio = (targets[other] - targets[anchor]) / span if span else 0j
        shift, size = targets[anchor] - ratio * sources[anchor], _squared(ratio)
        is_sane = 0 < size < np.inf if turn else plain.MOST_ZOOM**-2.0 <= size <= plain.MOST_ZOOM**2
        if not is_sane:
            best_support = max(best_support, 0)
            continue
        # The first round only counts. If this proposal is the best so far, the second records it.
        for is_recorded in (False, True):
            support = 0
            for place in range(n):
                alike = not turn or _squared(ratios[place] - ratio) <= turn**2 * size
                near = (
                    alike and _squared(ratio * sources[place] + shift - targets[place]) <= reach**2
                )
                support += near
                if is_recorded:
                    is_alike[place], agrees[place] = alike, near
            if support <= best_support:
                break
        best_support = max(best_support, support)
    return is_alike, agrees


@inlined
def _squared(point: complex) -> float:
    return point.real**2 + point.imag**2


@compiled
def _fit_affine(ours: Any, theirs: Any, is_used: Any) -> Any:
    """Solve the normal equations by Gauss-Jordan elimination. They are positive definite."""
    system = np.zeros((3, 5))
    for place in range(len(ours)):
        if is_used[place]:
            x, y = np.float64(theirs[place, 0]), np.float64(theirs[place, 1])
            terms = (x, y, 1.0, np.float64(ours[place, 0]), np.float64(ours[place, 1]))
            for row in range(3):
                for column in range(5):
                    system[row, column] += terms[row] * terms[column]
    for row in range(3):
        system[row, row] += plain.STEADYING
    for pivot in range(3):
        for row in range(3):
            factor = system[row, pivot] / system[pivot, pivot] * (row != pivot)
            for column in range(5):
                system[row, column] -= factor * system[pivot, column]
    for row in range(3):
        for column in (3, 4):
            system[row, column] /= system[row, row]
    return system[:, 3:]


@inlined
def _miss(target: Any, source: Any, affine: Any) -> float:
    across = source[0] * affine[0, 0] + source[1] * affine[1, 0] + affine[2, 0] - target[0]
    down = source[0] * affine[0, 1] + source[1] * affine[1, 1] + affine[2, 1] - target[1]
    return math.sqrt(across**2 + down**2)


@compiled
def _keep_first_in_each_cell(frames: Any, cell_size: Any, is_kept: Any) -> None:
    taken, n_taken = np.empty(len(frames), np.int64), 0
    for place in range(len(frames)):
        if is_kept[place]:
            cell = int(frames[place, 0] / cell_size) * 2**20 + int(frames[place, 1] / cell_size)
            for other in range(n_taken):
                is_kept[place] &= taken[other] != cell
            taken[n_taken] = cell
            n_taken += 1
