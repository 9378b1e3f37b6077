"""Choosing a weighting and a decision rule on held-out training photos."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.progress import stage
from codebooklearn.core.sparse import SparseRows
from codebooklearn.matching.classifiers import IntersectionClassifier
from codebooklearn.weights.learning import WordWeights
from codebooklearn.weights.sampling import Integers

_ENOUGH_HELD_OUT = 1500


def held_out_predictions(
    histograms: SparseRows,
    labels: Integers,
    weightings: Mapping[str, WordWeights],
    rules: Mapping[str, IntersectionClassifier],
    n_folds: int,
    rng: np.random.Generator,
) -> tuple[Integers, dict[tuple[str, str], Integers]]:
    """The photos that were held out, and each (weighting, rule)'s predictions for them."""
    folds = _stratified_folds(labels, n_folds, rng)
    predictions: dict[tuple[str, str], list[Any]] = {(weighting, rule): [] for rule, weighting in product(rules, weightings)}
    with stage("validation", len(folds) * len(weightings)) as advance:
        for held_out in folds:
            kept = np.setdiff1d(np.arange(len(labels)), held_out)
            parts = [histograms[torch.as_tensor(rows, device=histograms.device)] for rows in (kept, held_out)]
            for name, weighting in weightings.items():
                weights = clone(weighting).fit(parts[0], labels[kept])
                training, testing = map(weights.transform, parts)
                for rule, classifier in rules.items():
                    predicted = clone(classifier).fit(training, labels[kept]).predict(testing)
                    predictions[name, rule].append(as_numpy(predicted))
                advance(1)
    if not folds:
        return labels[:0], {}
    return np.concatenate(folds), {pair: np.concatenate(parts) for pair, parts in predictions.items()}


def _stratified_folds(labels: Integers, n_folds: int, rng: np.random.Generator) -> list[Integers]:
    """Photos are dealt out class by class. A class of under three always stays in training.

    With three folds or more, every class that is dealt keeps the two photos that a triplet needs.
    """
    shuffled = rng.permutation(np.flatnonzero(np.bincount(labels)[labels] >= 3))
    dealt = shuffled[np.argsort(labels[shuffled], kind="stable")]
    folds = [dealt[fold::n_folds] for fold in range(min(n_folds, len(dealt)))]
    return folds[: -(-_ENOUGH_HELD_OUT // len(folds[0]))] if folds else []
