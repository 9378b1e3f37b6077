"""The classifier's accuracy and confidence beside simple peers, for docs/choosing.md.

Each data set is a folder of class folders. Every figure is a mean over draws of the training
photos.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss

import codebooklearn as cl
from benchmarks.tables import table
from codebooklearn.core.arrays import as_numpy
from codebooklearn.data.datasets import read_labelled

Figures = Iterator[tuple[str, str, float]]
"""The row, the column and the value of each figure of one draw."""

_FEATURES = {"dense": cl.ImageClassifier.default_features, "dinov2": cl.DINOv2(max_side=224)}
_ENCODERS = {
    "fisher": cl.FisherVectors(),
    "vlad": cl.VLAD(),
    "bag_of_words": cl.BagOfWords(n_assignments=3, power=0.5),
}
_BINS = 10


def default(bags: cl.Bags, labels: Any, training: Any, seed: int) -> Figures:
    """The default model."""
    model = cl.ImageClassifier(random_state=seed).fit(bags[training], labels[training])
    yield "default", "accuracy", _accuracy(labels[~training], model.predict(bags[~training]))


def encoders(bags: cl.Bags, labels: Any, training: Any, seed: int) -> Figures:
    """Each encoder, with equal and with learnt weights, for ridge and for kNN."""
    for name, encoder in _ENCODERS.items():
        vectors = encoder.fit(bags[training]).encode(bags)
        known, new = (vectors[np.flatnonzero(rows)] for rows in (training, ~training))
        shared = {"similarity": encoder.similarity}
        weightings = {
            "equal": cl.EqualWeights(**shared),
            "learnt": cl.CodewordWeights(encoder.n_words_, prune=True, random_state=seed, **shared),
        }
        for weighting, weights in weightings.items():
            weighted = weights.fit(known, labels[training]).transform(known), weights.transform(new)
            for rule, kind in (("ridge", cl.IntersectionRidge), ("kNN", cl.IntersectionKNN)):
                guesses = kind(**shared).fit(weighted[0], labels[training]).predict(weighted[1])
                yield name, f"{rule}, {weighting}", _accuracy(labels[~training], guesses)


def probe(bags: cl.Bags, labels: Any, training: Any, seed: int) -> Figures:
    """The default model, and logistic regression on the class token and the mean patch token."""
    yield from default(bags, labels, training, seed)
    tokens = np.array([bag.global_descriptor for bag in bags])
    for C in (0.01, 0.1, 1, 10):
        peer = LogisticRegression(C=C, max_iter=200).fit(tokens[training], labels[training])
        yield (
            f"probe, C={C}",
            "accuracy",
            _accuracy(labels[~training], peer.predict(tokens[~training])),
        )


def confidence(bags: cl.Bags, labels: Any, training: Any, seed: int) -> Figures:
    """Probabilities and "none of these", with a fifth of the classes withheld."""
    n_classes = labels.max() + 1
    is_unknown = np.isin(
        labels, np.random.default_rng(seed).permutation(n_classes)[: n_classes // 5]
    )
    training, testing = training & ~is_unknown, ~training & ~is_unknown
    model = cl.ImageClassifier(random_state=seed).fit(bags[training], labels[training])
    answers = model.classify(bags)
    truth, ours = np.searchsorted(model.classes_, labels[testing]), answers.probabilities[testing]
    yield "ours", "calibration error", _calibration_error(ours, truth)
    yield "ours", "log loss", log_loss(truth, ours)

    vectors = model.encoder_.transform(bags)
    # Coordinates in the span of the training vectors give the same regression, far sooner.
    similarities = vectors @ vectors[training].T
    values, axes = np.linalg.eigh(similarities[training].astype(np.float64))
    coordinates = similarities @ axes / np.sqrt(values.clip(min=1e-6))
    for C in (10, 100, 1000, 10_000):
        peer = LogisticRegression(C=C, max_iter=200).fit(coordinates[training], labels[training])
        theirs = peer.predict_proba(coordinates[testing])
        yield f"logistic regression, C={C}", "log loss", log_loss(truth, theirs)

    yield "ours", "known kept", (kept := answers.is_known[testing].mean())
    yield "ours", "unknown rejected", 1 - answers.is_known[is_unknown].mean()
    signs = {"top probability": answers.probabilities, "nearest neighbour": similarities}
    for name, sign in ((name, rows.max(1)) for name, rows in signs.items()):
        threshold = np.quantile(sign[testing], 1 - kept)
        yield name, "unknown rejected", (sign[is_unknown] < threshold).mean()


def _accuracy(truth: Any, guesses: Any) -> float:
    return 100 * float(balanced_accuracy_score(truth, as_numpy(guesses)))


def _calibration_error(probabilities: Any, truth: Any) -> float:
    confidences = probabilities.max(1)
    bins = (confidences * _BINS).astype(int).clip(max=_BINS - 1)
    excess = np.bincount(bins, confidences - (probabilities.argmax(1) == truth))
    return float(np.abs(excess).sum() / len(truth))


def _training_mask(labels: Any, size: str, seed: int) -> Any:
    """`size` is the number of photos of each class, or "even" for every second photo."""
    if size == "even":
        return np.arange(len(labels)) % 2 == 1  # the photos are numbered from 1
    rng, is_training = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        is_training[rng.permutation(np.flatnonzero(labels == label))[: int(size)]] = True
    return is_training


def main() -> None:
    measures: dict[str, Callable[..., Figures]] = {
        each.__name__: each for each in (default, encoders, probe, confidence)
    }
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", nargs="+", help='training photos a class, or "even"')
    parser.add_argument("--features", choices=_FEATURES, default="dense")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--last", type=int, default=0, help="use only each class's last photos")
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()

    photos, names = map(np.array, read_labelled(options.folder))
    used = np.concatenate(
        [np.flatnonzero(names == name)[-options.last :] for name in np.unique(names)]
    )
    bags = _FEATURES[options.features].transform(photos[used], cache=options.cache)
    labels = np.unique(names[used], return_inverse=True)[1]
    warnings.simplefilter("ignore")  # that a peer has not quite converged
    for size in options.sizes:
        found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for seed in range(options.draws):
            training = _training_mask(labels, size, seed)
            for row, column, value in measures[options.measure](bags, labels, training, seed):
                found[row][column].append(value)
        columns = list(dict.fromkeys(column for own in found.values() for column in own))
        rows = [
            [
                row,
                *(
                    f"{np.mean(own[key]):.3f} ± {np.std(own[key]):.3f}" if key in own else ""
                    for key in columns
                ),
            ]
            for row, own in found.items()
        ]
        print(*table([f"{options.folder.name}, {size}", *columns], rows), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
