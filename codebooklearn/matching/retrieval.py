"""The steps of a search for the same object, from the queries' descriptors to their hits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.bags import Bag, Bags
from codebooklearn.core.arrays import Array, Integers, as_numpy
from codebooklearn.core.transfers import joined, to_device
from codebooklearn.matching.ids import Id
from codebooklearn.matching.index import InvertedIndex, Queries
from codebooklearn.matching.keypoint_pairs import Mask
from codebooklearn.matching.reranking import MOST_EXPANSIONS, Reranking

Excluded = Sequence[Sequence[Id]]

_MOST_MARKS = 4
# A trial with a few of a query's keypoints tells whether a search with its mirror image pays. Its
# best photo must lead its own score for the plain query by this much, and by this factor.
_TRIAL_KEYPOINTS, _MIRROR_LEAD, _MIRROR_GAIN = 128, 0.015, 1.5
# Other people's sizes and angles may follow another convention, or be placeholders. So this many
# of the best candidates are also verified by positions alone.
_VERIFIED_TWICE = 10
_VERIFIED_LENIENTLY = 20


class Hit(NamedTuple):
    """A photo that was found. A row of `inliers` is x and y in the query, then in the photo."""

    id: Id
    score: float
    inliers: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Retrieval:
    """The settings of one search.

    `examples` are the rows of indexed photos that join each query. `mirror` gives the bag of a
    photo's mirror image, if that can be had. `trusts_frames` says that sizes and angles are our
    own, and `has_keypoints` that they were measured, not laid out on a grid.
    """

    index: InvertedIndex
    k: int
    n_verified: int
    min_inliers: int
    expand: bool
    weights: Array
    examples: Integers
    mirror: Callable[[Bag], Bag] | None
    trusts_frames: bool
    has_keypoints: bool
    prefers_like_views: bool

    def hits(self, bags: Bags, excluded: Excluded) -> list[list[Hit]]:
        """Return each query's hits, best first."""
        hits, bags = self._without_marks(bags, excluded, _MOST_MARKS)
        can_mirror = (bags.n_dims, bags.frame_columns) == (128, 4) and self.index.n_photos
        if self.mirror is None or not self.n_verified or not can_mirror:
            return hits
        queries = self._alike_in_a_mirror(bags, self.mirror)
        mirrored = Bags([self.mirror(bags[query]) for query in queries])
        found, _ = self._without_marks(
            mirrored, [excluded[query] for query in queries], _MOST_MARKS
        )
        for query, bag, own in zip(queries, mirrored, found, strict=True):
            hits[query] = self._merged(hits[query], [_unmirrored(hit, bag.size[1]) for hit in own])
        return hits

    def _without_marks(
        self, bags: Bags, excluded: Excluded, n_tries: int
    ) -> tuple[list[list[Hit]], Bags]:
        """Search. A query that matches by a mark is searched again without that mark.

        It returns the hits, and the queries as they were last searched.
        """
        if not len(bags):
            return [], bags

        def of_batch(queries: Queries, rows: slice) -> list[tuple[list[Hit], Mask | None]]:
            reranking = Reranking(self.index, queries, self.weights, excluded[rows])
            self._improve(reranking)
            marks = reranking.dismiss_marks()
            return list(zip(self._hits_of(reranking), marks, strict=True))

        batches = self.index.map_queries(of_batch, bags, 1 + MOST_EXPANSIONS)
        hits, marks = map(list, zip(*(each for batch in batches for each in batch), strict=True))
        marked = [query for query, mark in enumerate(marks) if mark is not None and n_tries]
        if not marked:
            return hits, bags
        cleaned = Bags([bags[query].where(torch.from_numpy(~marks[query])) for query in marked])
        again = self._without_marks(cleaned, [excluded[query] for query in marked], n_tries - 1)
        queries = list(bags)
        for query, own, bag in zip(marked, *again, strict=True):
            hits[query], queries[query] = own, bag
        return hits, Bags(queries)

    def _improve(self, reranking: Reranking) -> None:
        if len(self.examples):
            reranking.add_examples(self.examples)
        n_indexed = self.index.frame_columns_
        n_columns = min(reranking.queries.frames.shape[1], 4 if n_indexed is None else n_indexed)
        if not self.n_verified or not n_columns:
            return
        reranking.verify(self.n_verified, by_frames=n_columns == 4)
        if n_columns == 4 and not self.trusts_frames:
            reranking.verify_again_by_positions(min(self.n_verified, _VERIFIED_TWICE))
        if self.expand and reranking.expand(self.min_inliers):
            reranking.verify(self.n_verified, by_frames=n_columns == 4)
        if self.prefers_like_views and self.has_keypoints and n_columns == 4:
            reranking.favour_aligned(self.min_inliers)
        elif self.prefers_like_views and self.trusts_frames and n_columns == 4:
            reranking.verify_leniently(min(self.n_verified, _VERIFIED_LENIENTLY), self.min_inliers)

    def _hits_of(self, reranking: Reranking) -> list[list[Hit]]:
        none = np.empty((0, 4), np.float32)
        return [
            [
                Hit(name, score, matches[row].points if row in matches else none)
                for row, name, score in zip(
                    rows.tolist(), reranking.segment_list.ids_at(rows), scores.tolist(), strict=True
                )
            ]
            for (rows, scores), matches in zip(
                reranking.best(self.k), reranking.matches, strict=True
            )
        ]

    def _alike_in_a_mirror(self, bags: Bags, mirror: Callable[[Bag], Bag]) -> list[int]:
        """List the queries whose mirror image resembles some photo far more than they do."""
        index, trials = self.index, [bag.where(slice(_TRIAL_KEYPOINTS)) for bag in bags]

        def best_of(queries: Queries, _: slice) -> tuple[Tensor, Tensor]:
            scores, rows = index.scores(queries).max(1)
            return scores, rows

        parts = index.map_queries(best_of, Bags([*map(mirror, trials)]))
        best_scores, best_rows = map(as_numpy, joined(list(parts)))
        if not len(likely := np.flatnonzero(best_scores >= _MIRROR_LEAD)):
            return []

        def for_best_rows(queries: Queries, batch: slice) -> Tensor:
            scores = index.scores(queries)
            return scores.gather(1, to_device(best_rows[likely[batch], None], scores.device))[:, 0]

        plain = as_numpy(joined(list(index.map_queries(for_best_rows, Bags(trials)[likely]))))
        needed = np.maximum(plain + _MIRROR_LEAD, plain * _MIRROR_GAIN)
        return [int(query) for query in likely[best_scores[likely] >= needed]]

    def _merged(self, hits: list[Hit], mirrored: list[Hit]) -> list[Hit]:
        """Add the mirror image's matches, where they are better than the query's own."""
        by_id = {hit.id: hit for hit in hits}
        for hit in mirrored:
            n_inliers = len(by_id[hit.id].inliers) if hit.id in by_id else 0
            if len(hit.inliers) >= max(self.min_inliers, _MIRROR_GAIN * n_inliers):
                by_id[hit.id] = hit
        return sorted(by_id.values(), key=lambda hit: -hit.score)[: self.k]


def _unmirrored(hit: Hit, width: int) -> Hit:
    return hit._replace(inliers=np.column_stack([width - hit.inliers[:, 0], hit.inliers[:, 1:]]))
