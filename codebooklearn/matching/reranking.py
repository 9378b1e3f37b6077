"""Reranking by geometric verification and query expansion.

The best candidates are verified, and those that pass are then used as further queries. Each photo
that searches on behalf of a query, including the query itself, is called a view.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.arrays import Array, Integers, as_numpy
from codebooklearn.core.sparse import offsets_of_sorted, sum_runs
from codebooklearn.core.transfers import to_device
from codebooklearn.matching.best_photos import Ranking, best_photos
from codebooklearn.matching.ids import Id
from codebooklearn.matching.index import InvertedIndex, Queries
from codebooklearn.matching.keypoint_pairs import Mask
from codebooklearn.matching.marks import keypoints_of_mark, lies_on, may_be_a_mark
from codebooklearn.matching.postings import Postings
from codebooklearn.matching.verification import Match, boosted, verify

MOST_EXPANSIONS = 10
_INLIERS_PER_ALIGNMENT = 40
_RIVAL_SHARE = 0.5  # of the best match's inliers


class Reranking:
    """The rankings of a batch of queries, as they are improved.

    A candidate is a query and the row of an indexed photo. Arrays of them have two columns,
    in order of query.
    """

    def __init__(
        self,
        index: InvertedIndex,
        queries: Queries,
        weights: Array,
        excluded: Sequence[Sequence[Id]],
    ) -> None:
        self.index, self.segment_list, self.queries = index, index.segment_list_, queries.postings
        self.is_own, self.weights, self.excluded = queries.is_own, weights, excluded
        self.scores = index.scores(queries, weights)
        # Each row of scores is the mean over this many views.
        self.n_views = np.ones(len(excluded), np.float32)
        self.matches: list[dict[int, Match]] = [{} for _ in excluded]
        # For each query and candidate, what speaks for it besides its inliers, counted in inliers.
        self.hints: list[dict[int, float]] = [{} for _ in excluded]

    def verify(self, n: int, by_frames: bool) -> None:
        """Find the inliers of each query's best `n` candidates, except those already checked."""
        rankings = best_photos(self.scores, self.segment_list, n, self.excluded)
        candidates = _candidates(
            sorted(set(ranking.rows.tolist()) - set(checked))
            for ranking, checked in zip(rankings, self.matches, strict=True)
        )
        for query, row, match in self._matches_of(candidates, by_frames):
            self.matches[query][row] = match

    def verify_again_by_positions(self, n: int) -> None:
        """Check the best `n` again by their positions alone, and keep a far better result."""
        rankings = best_photos(self.scores, self.segment_list, n, self.excluded)
        candidates = _candidates(ranking.rows for ranking in rankings)
        for query, row, match in self._matches_of(candidates, by_frames=False):
            if len(match.points) > 2 * len(self.matches[query][row].points):
                self.matches[query][row] = match

    def favour_aligned(self, min_inliers: int) -> None:
        """Favour candidates whose keypoints are as upright, as large and as high as the query's.

        Most photos are upright, so this tells much where few matches survive, as between night and
        day. If the query has a match, it decides only among that one's rivals, and so picks the
        view from the same spot. Otherwise a shared background would outrank a turned object.
        """
        for matches, hints in zip(self.matches, self.hints, strict=True):
            by_chance = median([match.alignment for match in matches.values()] or [0])
            most = max((len(match.points) for match in matches.values()), default=0)
            fewest = max(_RIVAL_SHARE * most, min_inliers) if most >= min_inliers else 0
            for row, match in matches.items():
                if len(match.points) >= fewest:
                    hints[row] = _INLIERS_PER_ALIGNMENT * max(match.alignment - by_chance, 0)

    def verify_leniently(self, n: int, min_inliers: int) -> None:
        """For each query that has no match, rank its best `n` candidates by weaker matches."""
        rankings = best_photos(self.scores, self.segment_list, n, self.excluded)
        candidates = _candidates(
            [] if _best_matches(own, min_inliers) else ranking.rows
            for ranking, own in zip(rankings, self.matches, strict=True)
        )
        for query, row, match in self._matches_of(candidates, by_frames=True, is_lenient=True):
            self.hints[query][row] = match.evidence

    def dismiss_marks(self) -> list[Mask | None]:
        """Forget the matches that only a shared mark explains.

        For each query, it returns a mask of its descriptors that lie on such marks, or None.
        """
        return [self._dismiss_marks_of(query) for query in range(len(self.matches))]

    def expand(self, min_inliers: int) -> bool:
        """Search again with each query's best verified photos, and average in their scores.

        Only their keypoints that map into the query's area are used. It returns whether any photo
        had enough inliers.
        """
        views = _candidates(_best_matches(own, min_inliers) for own in self.matches)
        if not len(views):
            return False
        device = self.scores.device
        photos = self.segment_list.photos_at(views[:, 1]).to(device)
        query_index, view_of_entries = to_device(views[:, 0], device), photos.entries.rows
        affines = np.stack([self.matches[query][row].affine for query, row in views.tolist()])
        of_entries = to_device(affines, device)[view_of_entries]
        mapped = (photos.frames[:, :2, None] * of_entries[:, :2]).sum(1) + of_entries[:, 2]
        low, high = (
            corner[query_index[view_of_entries]] for corner in self.queries.bounding_boxes()
        )
        scores = self._scores_of_views(
            photos.where(((mapped >= low) & (mapped <= high)).all(1)), views[:, 1]
        )
        self._average_in(sum_runs(scores, offsets_of_sorted(query_index, len(self.scores))), views)
        return True

    def add_examples(self, rows: Integers) -> None:
        """Use these indexed photos as further views of each query that has features."""
        photos = self.segment_list.photos_at(rows).to(self.scores.device)
        has_features = self.queries.entries.lengths > 0
        sums = self._scores_of_views(photos, rows).sum(0) * has_features[:, None]
        self._average_in(sums, _candidates(rows if has else [] for has in has_features.tolist()))

    def best(self, k: int) -> list[Ranking]:
        """Return the final rankings. The more inliers a photo has, the nearer to 1 it is raised."""
        scores = self.scores.clamp(max=1)
        evidence = [
            match.evidence + hints.get(row, 0)
            for matches, hints in zip(self.matches, self.hints, strict=True)
            for row, match in matches.items()
        ]
        if evidence:
            checked = to_device(_candidates(self.matches), scores.device).unbind(1)
            scores[checked] = boosted(
                scores[checked], to_device(evidence, scores.device, torch.float32)
            )
        return best_photos(scores, self.segment_list, k, self.excluded)

    def _dismiss_marks_of(self, query: int) -> Mask | None:
        matches, marks = self.matches[query], None
        for row, match in sorted(matches.items(), key=lambda item: -len(item[1].points)):
            if not may_be_a_mark(match.points, match.affine):
                continue
            frames = self._query_frames[query]
            if marks is not None and lies_on(match.points, frames[marks]):
                del matches[row]
                continue
            read_hit = partial(self.segment_list.frames_at, row)
            if (mark := keypoints_of_mark(frames, read_hit, match.points)) is not None:
                marks = mark if marks is None else marks | mark
                del matches[row]
        return marks

    @cached_property
    def _query_frames(self) -> list[NDArray[np.float32]]:
        """The frames of each query, with a row for each of its descriptors."""
        own = self.queries if self.is_own is None else self.queries.where(self.is_own)
        return np.split(as_numpy(own.frames), as_numpy(own.entries.offsets)[1:-1])

    def _matches_of(
        self, candidates: Integers, by_frames: bool, is_lenient: bool = False
    ) -> Iterator[tuple[int, int, Match]]:
        matches = verify(self.queries, self.index, candidates, by_frames, is_lenient)
        return zip(candidates[:, 0].tolist(), candidates[:, 1].tolist(), matches, strict=True)

    def _scores_of_views(self, photos: Postings, rows: Integers) -> Tensor:
        """Score indexed photos as queries, giving each a score of zero against itself."""
        scores = self.index.scores(Queries(photos), self.weights).clamp_(max=1)
        return scores.scatter_(1, to_device(rows[:, None], scores.device), 0)

    def _average_in(self, sums: Tensor, views: Integers) -> None:
        """Add the summed scores of each query's new views to its running mean."""
        device = sums.device
        totals = to_device(self.n_views[:, None], device) * self.scores + sums
        # A view's similarity to itself is no evidence, so the query's current score for that photo
        # is used instead.
        queries, rows = to_device(views, device).T
        totals[queries, rows] += self.scores[queries, rows]
        self.n_views = self.n_views + np.float32(np.bincount(views[:, 0], minlength=len(totals)))
        self.scores = totals / to_device(self.n_views[:, None], device)


def _candidates(rows_of_queries: Iterable[Iterable[int]]) -> Integers:
    pairs = [(query, row) for query, own in enumerate(rows_of_queries) for row in own]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _best_matches(matches: dict[int, Match], min_inliers: int) -> list[int]:
    verified = [row for row, match in matches.items() if len(match.points) >= min_inliers]
    return sorted(verified, key=lambda row: -len(matches[row].points))[:MOST_EXPANSIONS]
