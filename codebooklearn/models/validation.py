"""Cross-validation of word weightings and classifiers on the training photos."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.dense import Rows
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.sampling import USUAL_LANDMARKS, landmarks
from codebooklearn.core.transfers import joined, to_device
from codebooklearn.matching.calibration import Scores
from codebooklearn.matching.classifiers import IntersectionClassifier, shared_similarities
from codebooklearn.matching.copies import (
    LEAST_GROUPS,
    count_groups,
    distances_from,
    groups_of_copies,
    nearest_distances,
)
from codebooklearn.matching.external import class_scores, fit_classifier
from codebooklearn.similarity import Similarity
from codebooklearn.weights.base import WordWeights
from codebooklearn.weights.fixed import EqualWeights

_LEAST_OF_A_CLASS = 15


@dataclass(frozen=True)
class HeldOut:
    """What one weighting gave for the held-out `rows` of the training vectors.

    `scores` has the class scores of each classifier. `nearest` has each photo's
    `copies.nearest_distances`. `weights` is the weighting as it was fitted on the last fold.
    """

    rows: Integers
    scores: dict[str, Scores]
    nearest: NDArray[np.float32]
    weights: WordWeights


class Validation:
    """A sample of at most `n_rows` training photos, their similarities, and their copies."""

    def __init__(
        self,
        vectors: Rows,
        labels: NDArray[Any],
        n_rows: int,
        similarity: Similarity,
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        numbers = np.unique(labels, return_inverse=True)[1]
        self.rows = _sample_of(numbers, min(n_rows, USUAL_LANDMARKS), rng)
        self.vectors = (vectors if len(self.rows) == len(vectors) else vectors[self.rows]).to(
            device
        )
        self.labels, self.numbers = labels[self.rows], numbers[self.rows]
        self.similarity, self.rng = similarity, rng
        self.gram = shared_similarities(self.vectors, self.vectors, similarity, device)
        self.groups = groups_of_copies(self.gram, self.numbers)

    def folds(self, n_folds: int, n_rows: int = USUAL_LANDMARKS) -> list[tuple[Integers, Integers]]:
        """Divide up to `n_rows` of the sample, and return each fold's training and held-out rows.

        Each class is spread evenly over the folds, and copies share a fold. A class with fewer than
        three distinct photos always stays in training. With three folds or more, every other class
        keeps in training the two photos that a triplet needs.
        """
        rows = _sample_of(self.numbers, n_rows, self.rng)
        numbers = self.numbers[rows]
        _, firsts, inverse = np.unique(self.groups[rows], return_index=True, return_inverse=True)
        groups = firsts[inverse]
        is_too_small = count_groups(groups, numbers) < LEAST_GROUPS
        shuffled = self.rng.permutation(np.setdiff1d(groups, groups[is_too_small[numbers]]))
        dealt = shuffled[np.argsort(numbers[shuffled], kind="stable")]
        masks = (np.isin(groups, dealt[fold::n_folds]) for fold in range(min(n_folds, len(dealt))))
        return [(rows[~is_held_out], rows[is_held_out]) for is_held_out in masks]

    def held_out(
        self, folds: list[tuple[Integers, Integers]], weighting: Any, rules: Mapping[str, Any]
    ) -> HeldOut:
        """Score one weighting with every classifier. Results stay on the device until the end."""
        results = [self._fold(kept, held_out, weighting, rules) for kept, held_out in folds]
        scores, nearest, weights = zip(*results, strict=True)
        return HeldOut(
            self.rows[np.concatenate([held_out for _, held_out in folds])],
            {name: as_numpy(joined([own[name] for own in scores]).double()) for name in rules},
            as_numpy(joined(list(nearest))),
            weights[-1],
        )

    def _fold(
        self, kept: Integers, held_out: Integers, weighting: Any, rules: Mapping[str, Any]
    ) -> tuple[dict[str, Tensor], Tensor, WordWeights]:
        labels, device = self.labels[kept], self.gram.device
        if needs_only_gram(weighting, *rules.values()):
            weights, (ours, theirs) = (
                weighting,
                (to_device(rows, device) for rows in (kept, held_out)),
            )
            gram, crossed = (self.gram[rows[:, None], ours] for rows in (ours, theirs))
            to_themselves = self.gram.diagonal()[theirs]
        else:
            weights = unfrozen(deepcopy(weighting).fit(training := self.vectors[kept], labels))
            training, testing = map(weights.transform, (training, self.vectors[held_out]))
            gram, crossed = (
                shared_similarities(rows, training, self.similarity, device)
                for rows in (training, testing)
            )
            to_themselves = to_device(self.similarity.to_itself(testing), device)
        scores = {
            name: deepcopy(rule)._validate(labels, gram, crossed)
            if works_on_gram(rule)
            else class_scores(fit_classifier(deepcopy(rule), training, labels), testing)
            for name, rule in rules.items()
        }
        distances = distances_from(crossed, to_themselves, gram.diagonal())
        return scores, nearest_distances(distances), weights


def works_on_gram(rule: Any) -> bool:
    """A subclass that overrides `fit` cannot be given similarities, which would bypass it."""
    return type(rule).fit is IntersectionClassifier.fit


def needs_only_gram(weighting: Any, *rules: Any) -> bool:
    """Tell whether the unweighted similarities suffice, which makes a fold nearly free."""
    return type(weighting) is EqualWeights and all(map(works_on_gram, rules))


def _sample_of(numbers: Integers, n_rows: int, rng: np.random.Generator) -> Integers:
    """Draw rows in proportion to the classes, but enough of a small class to judge it by."""
    n_classes = int(numbers.max()) + 1
    least = int(np.clip(n_rows // (2 * n_classes), LEAST_GROUPS, _LEAST_OF_A_CLASS))
    return landmarks(numbers, max(n_rows, LEAST_GROUPS * n_classes), rng, least)
