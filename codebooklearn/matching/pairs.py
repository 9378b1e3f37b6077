"""Choosing the pairs of photos that are worth matching for a 3D reconstruction."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch.nn.functional import max_pool1d

from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.memory import map_chunks
from codebooklearn.core.progress import stage
from codebooklearn.core.ranking import largest
from codebooklearn.core.transfers import to_device
from codebooklearn.matching.ids import Id
from codebooklearn.matching.index import InvertedIndex, Queries
from codebooklearn.matching.postings import Postings
from codebooklearn.matching.verification import boosted, verify

Pair = tuple[int, int]
"""The places of two photos in their order, the earlier one first."""

_CANDIDATES_PER_PAIR, _FEWEST_CANDIDATES = 2, 20
_PEAK_REACH = 2  # a loop closure must score higher than the frames this near to it
_BYTES_PER_PHOTO, _BYTES_PER_SCORE = 2**21, 32


class Pairs(list[tuple[Id, Id, float]]):
    """The result of `ImageSearch.pairs`: a list of (id, id, score), with each pair once.

    Parameters
    ----------
    pairs : iterable of tuple
        The ids of two photos and their score, from 0 to 1.
    components : list of list of str or int
        The sets of photos that verified pairs, or neighbouring frames, connect. The largest comes
        first. Each can become at most one reconstruction.

    Attributes
    ----------
    components : list of list of str or int
        As above.
    """

    def __init__(self, pairs: Iterable[tuple[Id, Id, float]], components: list[list[Id]]) -> None:
        super().__init__(pairs)
        self.components = components

    @property
    def unconnected(self) -> list[Id]:
        """The photos that were not found to overlap any other."""
        return [ids[0] for ids in self.components if len(ids) == 1]


class PairFinder:
    """Scores and verifies the likely partners of each photo. `rows` are the photos in order."""

    def __init__(
        self, index: InvertedIndex, rows: Integers, min_inliers: int, device: torch.device
    ) -> None:
        self.index, self.rows, self.min_inliers, self.device = index, rows, min_inliers, device
        self.scores: dict[Pair, float] = {}
        self.is_verified: dict[Pair, bool] = {}

    def find(self, k: int, sequential: int) -> Pairs:
        n_photos = len(self.rows)
        row_bytes = _BYTES_PER_PHOTO + _BYTES_PER_SCORE * n_photos
        with stage("pairs", n_photos) as advance:
            for n_done in map_chunks(
                lambda part: self._judge(np.arange(n_photos)[part], k, sequential),
                n_photos, row_bytes, self.device,
            ):  # fmt: skip
                advance(n_done)
        ranked = sorted(self.scores, key=lambda pair: (-self.scores[pair], pair))
        neighbours = [pair for pair in ranked if pair[1] - pair[0] <= sequential]
        others = [pair for pair in ranked if pair[1] - pair[0] > sequential]
        sure = [pair for pair in others if self.is_verified[pair]]
        # A false loop closure bends a whole trajectory, so a video gets only verified ones.
        chosen = {*neighbours, *_best_of_each(sure if sequential else others, k)}

        # The best k partners of a photo may all lie in its own cluster, so clusters are joined by
        # the best verified pairs between them.
        components = DisjointSet(range(n_photos))
        links = [*neighbours, *sorted(sure, key=lambda pair: pair not in chosen)]
        chosen |= {pair for pair in links if components.merge(*pair)}
        ids = self.index.segment_list_.ids_at(self.rows)
        ordered = sorted(map(sorted, components.subsets()), key=lambda own: (-len(own), own))
        return Pairs(
            (
                (ids[first], ids[second], self.scores[first, second])
                for first, second in sorted(chosen)
            ),
            [[ids[place] for place in own] for own in ordered],
        )

    def _judge(self, places: Integers, k: int, sequential: int) -> int:
        """Record the scores of these photos with their candidates and the frames after them."""
        segment_list, device = self.index.segment_list_, self.device
        photos = segment_list.photos_at(self.rows[places]).to(device)
        scores = self.index.scores(Queries(photos))[:, to_device(self.rows, device)].clamp_(max=1)
        following = np.minimum(places[:, None] + np.arange(1, sequential + 1), len(self.rows) - 1)
        of_following = as_numpy(scores.gather(1, to_device(following, device)))
        for place, others, own in zip(
            places.tolist(), following.tolist(), of_following.tolist(), strict=True
        ):
            self.scores |= {
                (place, other): score
                for other, score in zip(others, own, strict=True)
                if other > place
            }

        if sequential:  # the frames around a peak would crowd out other visits to the place
            scores *= scores == max_pool1d(scores, 2 * _PEAK_REACH + 1, 1, _PEAK_REACH)
        gaps = torch.arange(len(self.rows), device=device) - to_device(places[:, None], device)
        scores *= gaps.abs() > sequential
        n_candidates = max(_CANDIDATES_PER_PAIR * k, _FEWEST_CANDIDATES) if k else 1
        best_scores, best = map(as_numpy, largest(scores, n_candidates))

        new: dict[Pair, tuple[int, int, float]] = {}
        for query, rank in np.argwhere(best_scores > 0).tolist():
            place, other = int(places[query]), int(best[query, rank])
            if (pair := (min(place, other), max(place, other))) not in self.scores:
                new.setdefault(pair, (query, self.rows[other], float(best_scores[query, rank])))
        candidates = np.array([each[:2] for each in new.values()], np.int64).reshape(-1, 2)
        for pair, n_inliers in zip(new, self._count_inliers(photos, candidates), strict=True):
            self.scores[pair] = boosted(new[pair][2], max(n_inliers - 3, 0))
            self.is_verified[pair] = n_inliers >= self.min_inliers or not self.index.frame_columns_
        return len(places)

    def _count_inliers(self, photos: Postings, candidates: Integers) -> list[int]:
        if not (n_columns := self.index.frame_columns_):
            return [0] * len(candidates)
        matches = verify(photos, self.index, candidates, by_frames=n_columns == 4)
        return [len(match.points) for match in matches]


def _best_of_each(ranked: Sequence[Pair], k: int) -> list[Pair]:
    """Return the pairs that are among the best `k` of either of their photos."""
    n_better: Counter[int] = Counter()
    chosen = []
    for pair in ranked:
        if min(n_better[place] for place in pair) < k:
            chosen.append(pair)
        n_better.update(pair)
    return chosen
