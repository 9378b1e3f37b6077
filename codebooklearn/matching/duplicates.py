"""Grouping the indexed photos that are copies of one picture. Only the index is read.

Each photo searches with a few of its keypoints, and with their mirror images. Its best candidates
are verified, and `same_picture` judges those that match.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import ConvexHull, QhullError
from torch import Tensor

from codebooklearn.bags import Chunk
from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.progress import stage
from codebooklearn.core.ranking import largest
from codebooklearn.core.sparse import expand_runs, offsets_of
from codebooklearn.core.transfers import to_device
from codebooklearn.data.stamps import contents_of
from codebooklearn.matching.ids import Id, id_order
from codebooklearn.matching.index import InvertedIndex, Queries
from codebooklearn.matching.postings import Postings
from codebooklearn.matching.same_picture import FEWEST_INLIERS, is_same_picture
from codebooklearn.matching.verification import Match, verify

Mirror = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From descriptors and their frames to those of the mirror image about x = 0."""

_N_PROBES, _N_CANDIDATES, _MIRROR_ASSIGNMENTS, _BATCH = 200, 5, 2, 64
# Copies that reach these shares of the largest picture, and of the largest file, are as good.
_AS_COMPLETE, _AS_DETAILED = 0.8, 0.7


class CopyFinder:
    """The groups of copies among an index's photos, which grow as copies are found."""

    def __init__(self, index: InvertedIndex, mirror: Mirror, device: torch.device) -> None:
        self.index, self.mirror, self.device = index, mirror, device
        self.segment_list = index.segment_list_
        self.groups = DisjointSet(self.segment_list.rows.tolist())

    def find(self) -> list[list[Id]]:
        """Return each group of two or more, with its best copy first."""
        waiting = deque(self._distinct_files())
        with stage("duplicates", len(waiting)) as advance:
            while waiting:
                rows = np.array([waiting.popleft() for _ in range(min(_BATCH, len(waiting)))])
                # A photo whose candidates were all copies may have more, so it searches again.
                waiting.extend(again := rows[self._join_copies_of(rows) >= _N_CANDIDATES].tolist())
                advance(len(rows) - len(again))
        groups = [self._best_first(rows) for rows in self.groups.subsets() if len(rows) > 1]
        return sorted(groups, key=lambda ids: id_order(ids[0]))

    def _distinct_files(self) -> list[int]:
        """Group the files whose bytes are equal, and return one photo of each."""
        rows, firsts = self.segment_list.rows, dict[object, int]()
        for row, content in zip(
            rows.tolist(), contents_of(self.segment_list.stamps_at(rows)), strict=True
        ):
            self.groups.merge(firsts.setdefault(content or row, row), row)
        return list(firsts.values())

    def _join_copies_of(self, rows: Integers) -> Integers:
        """Search with these photos, and return how many of each one's candidates were copies."""
        probes = _largest_keypoints(self.segment_list.photos_at(rows)).to(self.device)
        n_copies = np.zeros(len(rows), np.int64)
        if not probes.entries.numel():
            return n_copies
        for is_mirrored in (False, True):
            queries = self._mirrored(probes) if is_mirrored else Queries(probes)
            for query, other, match in self._matches(rows, queries):
                row = int(rows[query])
                if self.groups.connected(row, other) or self._are_copies(
                    row, other, match, is_mirrored
                ):
                    self.groups.merge(row, other)
                    n_copies[query] += 1
        return n_copies

    def _matches(self, rows: Integers, queries: Queries) -> Iterator[tuple[int, int, Match]]:
        """Verify the best candidates of each query, outside the group that it has so far."""
        scores = self.index.scores(queries)
        known = [(query, own) for query, row in enumerate(rows) for own in self.groups.subset(row)]
        scores[to_device(known, self.device).unbind(1)] = 0
        best_scores, best = map(as_numpy, largest(scores, _N_CANDIDATES))
        candidates = np.column_stack([np.nonzero(best_scores > 0)[0], best[best_scores > 0]])
        matches = verify(queries.postings, self.index, candidates, by_frames=True)
        for (query, other), match in zip(candidates.tolist(), matches, strict=True):
            if len(match.points) >= FEWEST_INLIERS:
                yield query, other, match

    def _mirrored(self, probes: Postings) -> Queries:
        """The index keeps no descriptors, so they are rebuilt from their words and codes."""
        assert self.index.codebook is not None
        descriptors = self.index.hamming_.rebuilt(probes, self.index.codebook)
        sizes = probes.entries.offsets.new_zeros(len(probes), 2)
        chunk = Chunk(*self.mirror(descriptors, probes.frames), probes.entries.rows, sizes)
        return self.index._quantised(chunk, _MIRROR_ASSIGNMENTS)

    def _are_copies(self, row: int, other: int, match: Match, is_mirrored: bool) -> bool:
        ours, theirs = map(self.segment_list.frames_at, (row, other))
        if is_mirrored:
            ours = (ours * [-1, 1, 1, -1] + [0, 0, 0, np.pi]).astype(np.float32)
        return is_same_picture(ours, theirs, match.points, match.affine)

    def _best_first(self, group: set[int]) -> list[Id]:
        """Order copies by the pixels that their keypoints span, then by file size, then by age.

        Unlike a photo's own size, that span leaves out borders and the corners of a rotated copy.
        """
        rows = np.array(sorted(group))
        frames = [self.segment_list.frames_at(row) for row in rows]
        areas = np.array([_area_of(own[:, :2]) for own in frames])
        areas = areas.clip(max=_AS_COMPLETE * areas.max())
        ids, (sizes, times) = (
            self.segment_list.ids_at(rows),
            self.segment_list.stamps_at(rows).T[:2],
        )
        sizes = sizes.clip(max=_AS_DETAILED * sizes[areas == areas.max()].max())

        def rank(place: int) -> tuple[object, ...]:
            # Of equal files, the one with the shortest name is seldom "photo (copy)".
            merits = (
                areas[place],
                sizes[place],
                -times[place],
                len(frames[place]),
                -len(str(ids[place])),
            )
            return *(-merit for merit in merits), id_order(ids[place])

        return [ids[place] for place in sorted(range(len(rows)), key=rank)]


def _largest_keypoints(photos: Postings) -> Postings:
    """These are the ones that outlast shrinking and compression."""
    entries = photos.entries
    if not entries.numel():
        return photos
    by_size = photos.frames[:, 2].argsort(descending=True, stable=True)
    order = by_size[entries.rows[by_size].argsort(stable=True)]
    counts = entries.lengths.clamp(max=_N_PROBES)
    return photos.take(order[expand_runs(entries.offsets[:-1], counts)[1]], offsets_of(counts))


def _area_of(points: np.ndarray) -> float:
    try:
        return float(ConvexHull(points).volume)
    except (QhullError, ValueError):  # they lie on one line, or there are none
        return 0.0
