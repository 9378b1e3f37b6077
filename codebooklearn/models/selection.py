"""Cross-validation of word weightings and classifiers on the training photos."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.progress import stage
from codebooklearn.core.sampling import USUAL_LANDMARKS, landmarks
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import joined, to_device
from codebooklearn.matching.calibration import Scores, balancing_weights
from codebooklearn.matching.classifiers import IntersectionClassifier, shared_similarities
from codebooklearn.matching.copies import LEAST_GROUPS, count_groups, groups_of_copies
from codebooklearn.matching.external import class_scores, fit_classifier
from codebooklearn.similarity import Similarity
from codebooklearn.weights.base import WordWeights
from codebooklearn.weights.fixed import EqualWeights

Pair = tuple[str, str]
"""The names of a weighting and a classifier."""

_ENOUGH_HELD_OUT = 1500
_FEWEST_SAMPLED, _LEAST_OF_A_CLASS = 200, 15
# A later candidate must lead by this many standard errors of the paired difference. That takes at
# least four photos, so one lucky photo never decides.
_CLEAR_LEAD = 1.96


@dataclass(frozen=True)
class Comparison:
    """The outcome of cross-validation.

    `scores` maps each pair to its class scores for the `held_out` rows. `weights` holds each
    weighting as it was fitted on the last fold.
    """

    held_out: Integers
    scores: dict[Pair, Scores] = field(default_factory=dict)
    weights: dict[str, WordWeights] = field(default_factory=dict)


def compare(
    vectors: SparseRows,
    labels: NDArray[Any],
    weightings: Mapping[str, Any],
    rules: Mapping[str, Any],
    n_folds: int,
    rng: np.random.Generator,
    similarity: Similarity,
    device: torch.device,
) -> Comparison:
    """Score every weighting with every classifier in `rules`, on each fold of held-out rows.

    The scores stay on the device until the last fold is done.
    """
    classes, numbers = np.unique(labels, return_inverse=True)
    n_landmarks = min(
        getattr(unfrozen(rule), "n_landmarks", USUAL_LANDMARKS) for rule in rules.values()
    )
    n_rows = max(min(max(n_landmarks, _FEWEST_SAMPLED), USUAL_LANDMARKS), 3 * len(classes))
    least = int(np.clip(n_rows // (2 * len(classes)), 3, _LEAST_OF_A_CLASS))
    rows = landmarks(numbers, n_rows, rng, least)
    sample = (vectors if len(rows) == len(vectors) else vectors[rows]).to(device)
    labels, numbers = labels[rows], numbers[rows]
    scores: dict[Pair, list[Tensor]] = {(name, rule): [] for rule in rules for name in weightings}
    fitted = {}
    with stage("validation"):
        gram = shared_similarities(sample, sample, similarity, device)
        groups = groups_of_copies(gram, numbers)
        if not (folds := stratified_folds(numbers, groups, n_folds, rng)):
            return Comparison(rows[:0])
        for held_out in folds:
            fold = _Fold(sample, labels, gram, held_out, similarity)
            for name, weighting in weightings.items():
                fitted[name], found = fold.scores(weighting, rules)
                for rule, rule_scores in found.items():
                    scores[name, rule].append(rule_scores)
    return Comparison(
        rows[np.concatenate(folds)],
        {pair: as_numpy(joined(parts).double()) for pair, parts in scores.items()},
        fitted,
    )


class _Fold:
    """Some held-out rows, and the others. `gram` has the unweighted similarities of all rows."""

    def __init__(
        self,
        vectors: SparseRows,
        labels: NDArray[Any],
        gram: Tensor,
        held_out: Integers,
        similarity: Similarity,
    ) -> None:
        kept = np.setdiff1d(np.arange(len(labels)), held_out)
        self.training, self.testing, self.labels = vectors[kept], vectors[held_out], labels[kept]
        self.rows = [to_device(rows, gram.device) for rows in (kept, held_out)]
        self.gram, self.similarity = gram, similarity

    def scores(
        self, weighting: Any, rules: Mapping[str, Any]
    ) -> tuple[WordWeights, dict[str, Tensor]]:
        """Fit the weighting, and score the held-out rows with each classifier."""
        weights = unfrozen(deepcopy(weighting).fit(self.training, self.labels))
        training, testing = map(weights.transform, (self.training, self.testing))

        @cache
        def matrices() -> list[Tensor]:
            """The similarities to the training rows, which the classifiers share."""
            if type(weights) is EqualWeights:
                return [self.gram[rows][:, self.rows[0]] for rows in self.rows]
            return [
                shared_similarities(rows, training, self.similarity, self.gram.device)
                for rows in (training, testing)
            ]

        def scores_of(rule: Any) -> Tensor:
            # A subclass that overrides `fit` cannot take this shortcut, which would bypass it.
            if type(rule).fit is IntersectionClassifier.fit:
                scores: Tensor = rule._validate(training, self.labels, testing, *matrices())
                return scores
            return class_scores(fit_classifier(rule, training, self.labels), testing)

        return weights, {name: scores_of(deepcopy(rule)) for name, rule in rules.items()}


def best_pair(guesses: Mapping[Pair, Integers], truth: Integers) -> Pair:
    """Return the best of the pairs that clearly beat the first one, or else the first one."""
    weights = balancing_weights(truth)
    first = next(iter(guesses))
    gains = {
        pair: weights * ((own == truth).astype(int) - (guesses[first] == truth))
        for pair, own in guesses.items()
    }
    better = [
        pair
        for pair, gain in gains.items()
        if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain) + 1e-9
    ]
    return max(better, key=lambda pair: gains[pair].sum(), default=first)


def stratified_folds(
    labels: Integers, groups: Integers, n_folds: int, rng: np.random.Generator
) -> list[Integers]:
    """Return the held-out rows of each fold, with each class spread evenly over the folds.

    `groups` gives each row the first row among its copies, and copies share a fold. A class with
    fewer than three distinct photos always stays in training. With three folds or more, every other
    class keeps in training the two photos that a triplet needs. For a large collection, only enough
    folds are returned to hold out about `_ENOUGH_HELD_OUT` photos.
    """
    is_too_small = count_groups(groups, labels) < LEAST_GROUPS
    shuffled = rng.permutation(np.setdiff1d(groups, groups[is_too_small[labels]]))
    dealt = shuffled[np.argsort(labels[shuffled], kind="stable")]
    folds = [
        np.flatnonzero(np.isin(groups, dealt[fold::n_folds]))
        for fold in range(min(n_folds, len(dealt)))
    ]
    return folds[: -(-_ENOUGH_HELD_OUT // len(folds[0]))] if folds else []
