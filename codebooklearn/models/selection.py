"""Choosing the word weights and the classifier, fitting them, and calibrating their scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator

from codebooklearn.core.arrays import Integers
from codebooklearn.core.dense import DenseRows, Rows
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.progress import stage
from codebooklearn.core.sampling import USUAL_LANDMARKS
from codebooklearn.matching.calibration import Calibration, Scores, balancing_weights
from codebooklearn.matching.classifiers import IntersectionClassifier
from codebooklearn.matching.external import fit_classifier
from codebooklearn.matching.knn import IntersectionKNN
from codebooklearn.matching.ridge import IntersectionRidge
from codebooklearn.models.validation import HeldOut, Validation, needs_only_gram, works_on_gram
from codebooklearn.similarity import Similarity

Pair = tuple[str, str]
"""The names of a weighting and a classifier."""

_FEWEST_SAMPLED, _ENOUGH_HELD_OUT = 200, 1500
_MOST_DENSE_COMPARED = 1500  # each weighting needs its own similarities, which are costly here
# A later candidate must lead by this many standard errors of the paired difference. That takes at
# least three photos, so one lucky photo never decides.
_CLEAR_LEAD = 1.5
# With more folds, the held-out scores are more like those of the final model.
_FOLDS_FOR_CALIBRATION, _FOLDS_FOR_MANY, _MANY = 10, 5, 2000


@dataclass
class Selection:
    """The fitted pair, and how it did on the `held_out` rows. Its `scores` are corrected."""

    weights: Any
    classifier: Any
    calibration: Calibration
    held_out: Integers
    scores: Scores
    nearest: NDArray[np.float32] | None
    table: list[dict[str, Any]] = field(default_factory=list)
    learnt_weights: Any = None


def select(
    vectors: Rows,
    labels: NDArray[Any],
    weightings: Mapping[str, Any],
    rules: Mapping[str, Any],
    n_folds: int,
    similarity: Similarity,
    device: torch.device,
    rng: np.random.Generator,
) -> Selection:
    """Compare every weighting with every classifier in `rules`, and fit the best pair."""
    classes, numbers = np.unique(labels, return_inverse=True)
    first_rule, chosen = next(iter(rules.values())), (next(iter(weightings)), next(iter(rules)))
    # Any other classifier decides by itself, as its user has set it up.
    sizes = (
        np.bincount(numbers)
        if isinstance(first_rule, IntersectionRidge | IntersectionKNN)
        else None
    )
    results: dict[str, HeldOut] = {}
    table: list[dict[str, Any]] = []
    has_choice, gram = len(weightings) * len(rules) > 1, None

    # A frozen classifier has seen the photos already, so none can be held out from it.
    if has_choice or not isinstance(first_rule, FrozenEstimator):
        with stage("validation"):
            n_rows = min(getattr(rule, "n_landmarks", USUAL_LANDMARKS) for rule in rules.values())
            validation = Validation(
                vectors, labels, max(n_rows, _FEWEST_SAMPLED), similarity, device, rng
            )
            if has_choice or not needs_only_gram(weightings[chosen[0]], first_rule):
                results = _compare(validation, weightings, rules, n_folds)
            if has_choice and results:
                chosen, table = _choose(results, numbers, sizes)
            if needs_only_gram(weighting := weightings[chosen[0]], rule := rules[chosen[1]]):
                is_large = len(validation.rows) > _MANY
                if folds := validation.folds(
                    _FOLDS_FOR_MANY if is_large else _FOLDS_FOR_CALIBRATION
                ):
                    results[chosen[0]] = validation.held_out(folds, weighting, {chosen[1]: rule})
                gram = validation.gram if len(validation.rows) == len(labels) else None
            del validation

    weights = unfrozen(weightings[chosen[0]].fit(vectors, labels))
    classifier = _fitted(rules[chosen[1]], weights.transform(vectors), labels, gram)
    learnt = weights if chosen[0] == "learnt" else getattr(results.get("learnt"), "weights", None)
    rows, scores, nearest = numbers[:0], np.empty((0, len(classes))), None
    if result := results.get(chosen[0]):
        rows, scores = result.rows, result.scores[chosen[1]]
        nearest = result.nearest if isinstance(classifier, IntersectionClassifier) else None
    calibration = Calibration.fit(scores, numbers[rows], sizes)
    corrected = calibration.corrected(scores)
    return Selection(weights, classifier, calibration, rows, corrected, nearest, table, learnt)


def best_pair(guesses: Mapping[Pair, Integers], truth: Integers) -> Pair:
    """Return the best of the pairs that clearly beat the first one, or else the first one."""
    weights, first = balancing_weights(truth), next(iter(guesses))
    gains = {
        pair: weights * ((own == truth).astype(int) - (guesses[first] == truth))
        for pair, own in guesses.items()
    }
    better = [
        pair for pair, gain in gains.items() if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain)
    ]
    return max(better, key=lambda pair: gains[pair].sum(), default=first)


def _compare(
    validation: Validation, weightings: Mapping[str, Any], rules: Mapping[str, Any], n_folds: int
) -> dict[str, HeldOut]:
    """Score all pairs on the same folds: as many as it takes to hold out enough photos."""
    is_dense = isinstance(validation.vectors, DenseRows)
    folds = validation.folds(n_folds, _MOST_DENSE_COMPARED if is_dense else USUAL_LANDMARKS)
    if not folds:
        return {}
    folds = folds[: -(-_ENOUGH_HELD_OUT // len(folds[0][1]))]
    return {name: validation.held_out(folds, each, rules) for name, each in weightings.items()}


def _choose(
    results: Mapping[str, HeldOut], numbers: Integers, sizes: Integers | None
) -> tuple[Pair, list[dict[str, Any]]]:
    """Return the pair to keep, and a row for each pair with its class-balanced accuracy."""
    first = next(iter(results.values()))
    truth, guesses = numbers[first.rows], {}
    for rule in first.scores:
        for name, result in results.items():
            scores = result.scores[rule]
            guesses[name, rule] = Calibration.fit(scores, truth, sizes).corrected(scores).argmax(1)
    chosen = best_pair(guesses, truth)
    return chosen, [
        {
            "weights": pair[0],
            "classifier": pair[1],
            "accuracy": float(balancing_weights(truth) @ (own == truth)),
            "chosen": pair == chosen,
        }
        for pair, own in guesses.items()
    ]


def _fitted(rule: Any, vectors: Rows, labels: NDArray[Any], gram: torch.Tensor | None) -> Any:
    with stage("classifier"):
        if works_on_gram(rule):
            rule._fit(vectors, labels, gram)
        elif not isinstance(rule, FrozenEstimator):
            fit_classifier(rule, vectors, labels)
    if not np.array_equal(np.sort(rule.classes_), classes := np.unique(labels)):
        raise InputError(
            f"the classifier knows the classes {list(rule.classes_)}, and the photos have "
            f"{classes.tolist()}: give it the same ones"
        )
    return unfrozen(rule)
