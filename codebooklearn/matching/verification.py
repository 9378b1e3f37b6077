"""Geometric verification of candidate photos: which matches are tried, and how strictly."""

import math
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.memory import map_chunks
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.affine_inliers import Tolerances, affine_inliers
from codebooklearn.kernels.tentative_matches import tentative_matches
from codebooklearn.matching.index import InvertedIndex
from codebooklearn.matching.postings import Postings

# Two Hamming codes match if they differ in at most this share of their bits.
_DIFFERING_BITS, _LENIENT_BITS = 0.32, 0.38
# In an index that has outgrown its vocabulary, many unrelated descriptors share a word, and some of
# them line up by chance. So that share falls with each doubling of the crowding, a keypoint keeps
# only its best match, and the tolerances are closer.
_STRICTER_PER_DOUBLING = 0.01
_USUAL, _CROWDED = (0.08, 0.02, 0.6), (0.08, 0.01, 0.35)
_LENIENT = (0.08, 0.04, 0.6)
_FOR_POSITIONS = (0.03, 0.01, 0.0)  # bare positions often agree by chance
_INLIERS_FOR_HALF = 200
_BYTES_PER_CANDIDATE = 2**18


class Match(NamedTuple):
    """What verifying one candidate found, as in `kernels.affine_inliers.Verified`."""

    points: NDArray[np.float32]
    affine: NDArray[np.float32]
    alignment: float

    @property
    def evidence(self) -> int:
        """The inliers beyond the three that any affine map can fit."""
        return max(len(self.points) - 3, 0)


def verify(
    queries: Postings,
    index: InvertedIndex,
    candidates: Integers,
    by_frames: bool,
    is_lenient: bool = False,
) -> list[Match]:
    """Verify each candidate, which is a row of `queries` and the row of an indexed photo.

    With `by_frames`, both need frames of (x, y, size, angle). Otherwise only positions are read.
    `is_lenient` admits weaker matches, whose inliers can rank photos but prove nothing.
    """
    segment_list, device = index.segment_list_, queries.entries.device
    doublings = math.log2(segment_list.crowding) if segment_list.crowding >= 2 else 0
    share = (_LENIENT_BITS if is_lenient else _DIFFERING_BITS) - _STRICTER_PER_DOUBLING * doublings
    limits = _LENIENT if is_lenient else _CROWDED if doublings else _USUAL
    tolerances = Tolerances(*(limits if by_frames else _FOR_POSITIONS), only_best=bool(doublings))

    def of_some(part: slice) -> list[Match]:
        # Several queries often share a candidate photo, which is fetched and uploaded only once.
        rows, fetched = np.unique(candidates[part, 1], return_inverse=True)
        photos = segment_list.photos_at(rows).to(device)
        pairs = to_device(np.column_stack([candidates[part, 0], fetched]), device)
        matches = tentative_matches(
            pairs, queries.entries, queries.codes, photos.entries, photos.codes,
            int(share * index.hamming_.n_bits),
        )  # fmt: skip
        found = affine_inliers(
            pairs, queries.entries, queries.frames, photos.entries, photos.frames,
            matches, index.hamming_.agreement_on(device), tolerances,
        )  # fmt: skip
        points = as_numpy(found.points)
        inliers = (points[start:stop] for start, stop in pairwise(found.offsets.tolist()))
        return list(map(Match, inliers, as_numpy(found.affines), found.alignments.tolist()))

    if not len(candidates):
        return []
    row_bytes = _BYTES_PER_CANDIDATE * (1 if by_frames else 4)
    return list(chain.from_iterable(map_chunks(of_some, len(candidates), row_bytes, device)))


def boosted(scores: Any, evidence: Any) -> Any:
    """Raise scores towards 1, the further the more inliers speak for them."""
    return scores + (1 - scores) * (evidence / (evidence + _INLIERS_FOR_HALF))
