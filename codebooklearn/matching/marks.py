"""Telling a mark that two photos share, such as a watermark or a date stamp, from a real match.

A mark is drawn onto the finished picture, so its keypoints line up to the pixel under a scaling and
a shift alone. Two shots of a real thing hardly ever do. Copies of one picture line up as well, but
then so does everything else that they both show. So a match is put down to a mark if it lines up
exactly, and the large keypoints around it, which belong to the photos themselves, do not.
"""

from collections.abc import Callable

import numpy as np

from codebooklearn.matching.keypoint_pairs import Mask, Rows, has_twin, pairs_within

# An inlier is exact within this share of the query's extent, the diagonal of the box around its
# keypoints. That is about a pixel.
_EXACT = 0.001
_MOST_TILT, _N_PAIRS = 0.02, 16
# A faint mark needs chance inliers to make a match. Other photos give it away with fewer, pure
# ones.
_FEWEST_INLIERS = 7
# A mark needs this share of exact inliers. Two shots from one spot can come near that, so the lower
# the share, the less agreement of the large keypoints it takes to show that the match is real.
_EXACT_SHARES, _AGREEMENTS = (0.6, 0.9), (0.05, 0.35)
_N_LARGEST = 60
# What covers more of the photos' overlap than this, and agrees throughout, is a picture of its own.
_MOST_AREA, _SOLID_AGREEMENT = 0.2, 0.5
# A keypoint that lies within this share of the extent from a mark is affected by it.
_AROUND = 0.02


def may_be_a_mark(inliers: Rows, affine: Rows) -> bool:
    """A quick test. A line of text fixes an affine map only along the line, so one axis will do."""
    return len(inliers) >= _FEWEST_INLIERS and bool(
        min(abs(affine[0, 1]), abs(affine[1, 0])) < _MOST_TILT * abs(affine[:2]).max()
    )


def lies_on(inliers: Rows, mark: Rows) -> bool:
    """Tell whether most inliers are among a known mark's keypoints, which spares a closer look."""
    return bool(np.isin(inliers[:, 0], mark[:, 0]).mean() > 0.5)


def keypoints_of_mark(query: Rows, read_hit: Callable[[], Rows], inliers: Rows) -> Mask | None:
    """Return a mask of the query's keypoints that lie on a shared mark, or None if there is none.

    `query` and the result of `read_hit` are the two photos' frames. A row of `inliers` is x and y
    in the query, then in the hit.
    """
    query_low, query_high = _corners(query)
    extent = float(np.hypot(*(query_high - query_low)))
    if (alignment := _exact_alignment(inliers, _EXACT * extent)) is None:
        return None
    scale, shift, is_exact = alignment
    hit = read_hit()[:, :3] * scale
    hit[:, :2] += shift
    hit_low, hit_high = _corners(hit)
    low, high = np.maximum(query_low, hit_low), np.minimum(query_high, hit_high)
    on_mark = inliers[is_exact, :2]

    is_large = np.ptp(on_mark, axis=0).prod() > _MOST_AREA * (high - low).prod()
    if query.shape[1] == 2 or hit.shape[1] == 2:  # without sizes, only the area is known
        if is_large:
            return None
    else:
        needed = np.interp(is_exact.mean(), _EXACT_SHARES, _AGREEMENTS)
        if _agreement(query, hit, low, high) >= needed or (
            is_large and _agreement(query, hit, *_corners(on_mark)) >= _SOLID_AGREEMENT
        ):
            return None
        on_mark = np.vstack([on_mark, query[has_twin(query, hit, _EXACT * extent), :2]])
    rows, _ = pairs_within(query, on_mark, np.full(len(query), _AROUND * extent))
    return np.bincount(rows, minlength=len(query)) > 0


def _exact_alignment(inliers: Rows, tolerance: float) -> tuple[float, Rows, Mask] | None:
    """Find a scale and a shift that map most of the inliers exactly, if there are any.

    Each of a few pairs of inliers that lie far apart proposes one.
    """
    ours, theirs = np.ascontiguousarray(inliers).view(np.complex64).T
    order = np.argsort(inliers[:, 0] if np.ptp(ours.real) > np.ptp(ours.imag) else inliers[:, 1])
    firsts = np.arange(_N_PAIRS) * len(order) // (2 * _N_PAIRS)
    left, right = order[firsts], order[firsts + len(order) // 2]
    scales = np.abs(ours[left] - ours[right]) / np.abs(theirs[left] - theirs[right]).clip(min=1e-9)
    shifts = ours[left] - scales * theirs[left]
    is_exact = np.abs(ours - scales[:, None] * theirs - shifts[:, None]) <= tolerance
    best = is_exact.sum(1).argmax()
    if is_exact[best].mean() < _EXACT_SHARES[0]:
        return None
    return float(scales[best]), np.array([shifts[best].real, shifts[best].imag]), is_exact[best]


def _agreement(query: Rows, hit: Rows, low: Rows, high: Rows) -> float:
    """Return the share of the largest keypoints within a box that both photos have."""
    sparser, denser = sorted((_inside(frames, low, high) for frames in (query, hit)), key=len)
    largest = sparser[np.argsort(-sparser[:, 2])[:_N_LARGEST]]
    return float(has_twin(largest, denser).mean()) if len(largest) else 1.0


def _corners(frames: Rows) -> tuple[Rows, Rows]:
    x, y = frames[:, 0], frames[:, 1]
    return np.array([x.min(), y.min()]), np.array([x.max(), y.max()])


def _inside(frames: Rows, low: Rows, high: Rows) -> Rows:
    x, y = frames[:, 0], frames[:, 1]
    inside: Rows = frames[(x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])]
    return inside
