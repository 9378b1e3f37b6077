"""From an index's scores to a final ranking: verify the best, and search again with what passed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.arrays import Array, as_numpy
from codebooklearn.matching.catalogue import Places
from codebooklearn.matching.geometry import verify
from codebooklearn.matching.index import InvertedIndex, Queries
from codebooklearn.matching.postings import Postings
from codebooklearn.matching.segment import Id

_MOST_EXPANSIONS = 10
_INLIERS_FOR_HALF = 200


@dataclass
class Reranking:
    """One query's ranking, as it is improved."""

    index: InvertedIndex
    query: Postings
    weights: Array
    excluded: Sequence[Id]
    scores: Tensor
    n_views: int = 1  # that `scores` is the mean of
    matches: dict[int, NDArray[np.float32]] = field(default_factory=dict)
    affines: dict[int, Tensor] = field(default_factory=dict)

    def verify(self, n: int) -> None:
        """Find the inliers of those among the best `n` that have not been checked."""
        places, _ = self.index.best(self.scores, n, self.excluded)
        places = np.sort(places[~np.isin(places, list(self.matches))])
        if len(places):
            found = verify(self.query, self.index.catalogue_.photos_at(places))
            points = np.split(as_numpy(found.points), as_numpy(found.offsets)[1:-1])
            self.matches.update(zip(places.tolist(), points, strict=True))
            self.affines.update(zip(places.tolist(), found.affines, strict=True))

    def expand(self, min_inliers: int) -> bool:
        """Let each verified match search too, with its features from the query's area."""
        ranked = sorted(self.matches, key=lambda place: -len(self.matches[place]))
        verified = [place for place in ranked if len(self.matches[place]) >= min_inliers]
        places = verified[:_MOST_EXPANSIONS]
        if not places:
            return False
        photos = self.index.catalogue_.photos_at(np.array(places))
        affines = torch.stack([self.affines[place] for place in places])[photos.entries.rows]
        mapped = (photos.frames[:, :2, None] * affines[:, :2]).sum(1) + affines[:, 2]
        low, high = self.query.frames[:, :2].aminmax(dim=0)
        self.add_examples(
            photos.where(((mapped >= low) & (mapped <= high)).all(1)), np.array(places)
        )
        return True

    def add_examples(self, photos: Postings, places: Places) -> None:
        """Average in the scores of other views of the same thing."""
        theirs = self.index.scores(Queries(photos), self.weights).clamp_(max=1)
        rows, columns = (
            torch.as_tensor(part, device=theirs.device) for part in (np.arange(len(places)), places)
        )
        theirs[rows, columns] = self.scores[columns]  # a photo's likeness to itself says nothing
        total = self.n_views * self.scores + theirs.sum(0)
        self.n_views += len(places)
        self.scores = total / self.n_views

    def best(self, k: int) -> tuple[Places, NDArray[Any]]:
        """The final ranking, in which inliers close part of the distance from a score to 1."""
        inliers = np.array([len(points) for points in self.matches.values()], np.float32)
        evidence = (inliers - 3).clip(min=0)  # any three points fit an affine map
        boost = torch.as_tensor(
            evidence / (evidence + _INLIERS_FOR_HALF), device=self.scores.device
        )
        places = torch.tensor(list(self.matches), dtype=torch.int64, device=self.scores.device)
        scores = self.scores.clamp(max=1)
        scores[places] += (1 - scores[places]) * boost
        return self.index.best(scores, k, self.excluded)
