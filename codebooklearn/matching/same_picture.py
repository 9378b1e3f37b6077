"""Telling a copy of a picture from another shot of the same thing.

Two shots match only roughly. The viewpoint moves, so no affine map carries one onto the other, and
the detector fires at slightly different places. A copy is an affine image of its original, so the
very same keypoints recur, to a hundredth of their size, all over the part that both show.
"""

import numpy as np

from codebooklearn.core.arrays import Integers
from codebooklearn.matching.keypoint_pairs import Mask, Rows, pairs_within

FEWEST_INLIERS = 6
_FEWEST_TWINS, _FEWEST_COMPARED, _MOST_COMPARED = 8, 30, 300
_MOST_ZOOM = 30
# Twins differ by less than these: in place as a share of their size, in log size, and in radians.
_SAME_PLACE, _SAME_SIZE, _SAME_ANGLE = 0.05, 0.12, 0.25
# The share of the large keypoints that must have a twin: in all, and in most parts of the overlap.
_LEAST_REPEATED, _LEAST_REPEATED_LOCALLY = 0.15, 0.1
_LEAST_OVERLAP = 0.5  # of the keypoints of one of the photos
_LEAST_THICKNESS = 0.12  # twins along one line are a caption that both photos were given
# The twins' median distance as a share of their size, plus how far the map is from a similarity,
# plus its bend. Heavy compression raises the first, and a slight change of viewpoint all three.
_MOST_INEXACTNESS, _OF_A_STRETCH = 0.016, 0.006


def is_same_picture(ours: Rows, theirs: Rows, inliers: Rows, affine: Rows) -> bool:
    """Judge two photos by their frames, and by the inliers and the map of their match."""
    affine = _refined(inliers.astype(float), affine)
    linear, shift = affine[:2], affine[2]
    if not _MOST_ZOOM**-2 < (area_ratio := np.linalg.det(linear)) < _MOST_ZOOM**2:
        return False
    if (skew := _skew(linear)) > _MOST_INEXACTNESS:
        return False
    turn = np.arctan2(linear[0, 1] - linear[1, 0], linear.trace())
    mapped = np.column_stack(
        [theirs[:, :2] @ linear + shift, theirs[:, 2] * area_ratio**0.5, theirs[:, 3] + turn]
    )
    shared = _within((ours[:, :2] - shift) @ np.linalg.inv(linear), theirs), _within(mapped, ours)
    if max(own.mean() for own in shared) < _LEAST_OVERLAP:
        return False

    # The photo with fewer keypoints is the coarser, so the other should have all its large ones.
    sparser, denser = sorted((ours[shared[0]], mapped[shared[1]]), key=len)
    n_compared = np.clip(len(sparser) // 3, _FEWEST_COMPARED, _MOST_COMPARED)
    large = sparser[np.argsort(-sparser[:, 2])[:n_compared]]
    misses = _distances_to_twins(large, denser)
    has_twin = np.isfinite(misses)
    return bool(
        has_twin.sum() >= max(_FEWEST_TWINS, _LEAST_REPEATED * len(large))
        and _are_everywhere(large[:, :2], has_twin)
        and np.median(misses[has_twin]) + skew + _bend(sparser, denser) <= _MOST_INEXACTNESS
    )


def _refined(inliers: Rows, affine: Rows) -> Rows:
    """Fit the map again, twice, to the inliers that agree with it best."""
    sources, targets = np.column_stack([inliers[:, 2:], np.ones(len(inliers))]), inliers[:, :2]
    for _ in range(2):
        misses = np.sort(unsorted := np.hypot(*(sources @ affine - targets).T))
        is_close = unsorted <= max(1.5 * misses[len(misses) // 2], misses[FEWEST_INLIERS - 2])
        affine = np.linalg.lstsq(sources[is_close], targets[is_close])[0]
    return affine


def _skew(linear: Rows) -> float:
    """How far a map is from a similarity. A photo may be stretched along its own axes, though."""
    longer, shorter = np.linalg.svdvals(linear)
    tilt = min(np.abs(part.diagonal()).max() for part in (linear, linear[::-1])) / longer
    return float(min(np.log(longer / shorter), _OF_A_STRETCH + tilt))


def _within(points: Rows, frames: Rows) -> Mask:
    (x, y), (xs, ys) = points.T[:2], frames.T[:2]
    inside: Mask = (x >= xs.min()) & (x <= xs.max()) & (y >= ys.min()) & (y <= ys.max())
    return inside


def _twins(frames: Rows, others: Rows) -> tuple[Integers, Rows]:
    """The rows that have a twin, and their shifts from it as shares of their size."""
    rows, near = pairs_within(frames, others, _SAME_PLACE * frames[:, 2])
    own, other = frames[rows], others[near]
    is_twin = np.abs(np.log(own[:, 2] / other[:, 2])) < _SAME_SIZE
    is_twin &= np.cos(own[:, 3] - other[:, 3]) > np.cos(_SAME_ANGLE)
    return rows[is_twin], ((own - other)[:, :2] / own[:, 2:3])[is_twin]


def _distances_to_twins(frames: Rows, others: Rows) -> Rows:
    """Each keypoint's distance to its twin as a share of its size, or infinity if it has none."""
    (rows, shifts), distances = _twins(frames, others), np.full(len(frames), np.inf)
    np.minimum.at(distances, rows, np.hypot(*shifts.T))
    return distances


def _bend(frames: Rows, others: Rows) -> float:
    """The root mean square of the twins' shifts that a cubic map explains and an affine one cannot.

    A far building looks all but the same to everyone who photographs it from one spot. But lenses
    and perspective shift neighbouring keypoints alike, whereas a copy shifts them at random.
    """
    rows, shifts = _twins(frames, others)
    # SIFT repeats a keypoint at several angles, and those repeats would pass for a pattern.
    points, distinct = np.unique(frames[rows, :2].round(2), axis=0, return_index=True)
    x, y = ((points - points.mean(0)) / points.std()).T
    terms = [x ** (degree - power) * y**power for degree in range(4) for power in range(degree + 1)]
    design, shifts = np.column_stack(terms) / frames[rows[distinct], 2:3], shifts[distinct]

    def variance_left(n_terms: int) -> float:
        misses = shifts - design[:, :n_terms] @ np.linalg.lstsq(design[:, :n_terms], shifts)[0]
        return float(np.square(misses).sum() / max(len(shifts) - n_terms, 1))

    if len(shifts) < 2 * len(terms):  # a cubic would fit so few whatever they were
        return 0.0
    return float(np.sqrt(max(variance_left(3) - variance_left(len(terms)), 0)))


def _are_everywhere(points: Rows, has_twin: Mask) -> bool:
    """Tell whether twins are found in three quarters of the cells of a 3 x 3 grid."""
    thinnest, widest = np.linalg.eigvalsh(np.cov(points[has_twin].T))
    column, row = (3 * points.argsort(0).argsort(0) // len(points)).T
    cells = 3 * row + column
    counts = np.bincount(cells)
    shares = np.bincount(cells, has_twin)[counts > 0] / counts[counts > 0]
    is_spread = np.sort(shares)[len(shares) // 4] >= _LEAST_REPEATED_LOCALLY
    return bool(is_spread and thinnest >= _LEAST_THICKNESS**2 * widest)
