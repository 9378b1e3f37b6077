"""Cai et al., Table 2: fifteen kinds of scene."""

from typing import Any

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from codebooklearn.bags import Bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.kmeans import KMeansCodebook
from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.core.sparse import SparseRows
from codebooklearn.data.datasets import read_labelled
from codebooklearn.encoding import BagOfWords
from codebooklearn.experiments.findings import Findings, Setup
from codebooklearn.kernels.intersection import intersection
from codebooklearn.matching.classifiers import IntersectionKNN
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.weights.learning import CodewordWeights, EqualWeights, IdfWeights, WordWeights

PLAIN_VOTE = IntersectionKNN(voting="votes", hubness=0)


def scene15(
    setup: Setup, *, repeats: int = 10, n_training: int = 100, n_words: int = 2000, n_few_words: int = 200, n_triplets: int = 90_000
) -> Findings:
    many, few = f"{n_words} words, levels 0-1", f"{n_few_words} words, levels 0-2"
    ours = f"{n_words} words, levels 0-1, soft counts"
    findings = Findings(
        "Scene-15: mean accuracy of the classes, %",
        "The paper does not give its SIFT settings; ours are the classifier's defaults. Each split "
        "learns its own vocabulary from its training photos. Soft counts are ours, not the paper's.",
        {(few, "equal weights"): 70.3, (few, "the paper's method"): 70.8, (many, "equal weights"): 68.8, (many, "the paper's method"): 73.4, (many, "SVM"): 83.5},
    )
    photos, names = read_labelled(setup.data)
    labels = np.unique(names, return_inverse=True)[1]
    bags = setup.describe(ImageClassifier.default_features, photos)
    with stage("splits", repeats) as advance:
        for seed in range(repeats):
            split = Split(setup, labels, n_training, seed)
            default = setup.make(ImageClassifier(), seed)
            book, small = (setup.make(KMeansCodebook(size), seed).fit(bags[split.training]) for size in (n_words, n_few_words))
            hard, soft = encode_each(setup, bags, book, [BagOfWords(), default.encoder(book)])
            (coarse,) = encode_each(setup, bags, small, [BagOfWords(levels=2)])
            for setting, histograms, size in ((few, coarse, small.n_words_), (many, hard, book.n_words_)):
                findings.record(setting, "equal weights", split.knn(histograms, EqualWeights(size), PLAIN_VOTE))
                findings.record(setting, "the paper's method", split.knn(histograms, paper_weights(size, n_triplets), PLAIN_VOTE))
            findings.record(many, "idf", split.knn(hard, IdfWeights(book.n_words_), PLAIN_VOTE))
            findings.record(many, "SVM", split.svm(hard))

            findings.record(ours, "equal weights, hubness", split.knn(soft, EqualWeights(), IntersectionKNN()))
            findings.record(ours, "local triplets, hubness", split.knn(soft, CodewordWeights(book.n_words_), IntersectionKNN()))
            findings.record(ours, "SVM", split.svm(soft))
            training, testing = split.of(soft)
            default.fit_matching(training, labels[split.training], book.n_words_)
            guesses = default.classifier_.predict(default.weights_.transform(testing))
            findings.record(ours, "default ImageClassifier", split.accuracy(guesses))
            findings.record(ours, "the same, as a share of all photos", 100 * np.mean(guesses == labels[split.testing]))
            advance(1)
    return findings


def paper_weights(n_words: int | None, n_triplets: int, rounds: int = 3) -> CodewordWeights:
    """Random triplets, bootstrapped."""
    return CodewordWeights(n_words, c=3e4, sampling="random", n_triplets=n_triplets, rounds=rounds)


def encode_each(setup: Setup, bags: Bags, book: Codebook, encoders: list[BagOfWords]) -> list[SparseRows]:
    """The histograms of several encoders, from one search for the words."""
    encoders = [setup.make(encoder).set_params(codebook=book).fit(bags) for encoder in encoders]
    parts = []
    for chunk in bags.chunks(resolve_device(setup.device)):
        words = book.assign(chunk.descriptors, max(encoder.n_assignments for encoder in encoders))
        parts.append([encoder.pyramids(chunk, words[:, : encoder.n_assignments]) for encoder in encoders])
    return [SparseRows.stack(column) for column in zip(*parts, strict=True)]


class Split:
    """`n_training` random photos of each class for training, and the rest, or `n_testing`, for testing."""

    def __init__(self, setup: Setup, labels: Any, n_training: int, seed: int, n_testing: int | None = None) -> None:
        if not 0 < n_training < (fewest := np.bincount(labels).min()):
            raise InputError(f"a class has only {fewest} photos: set experiment.n_training between 0 and that")
        rng = np.random.default_rng(seed)
        members = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
        self.training = np.sort(np.concatenate([rows[:n_training] for rows in members]))
        self.testing = np.sort(np.concatenate([rows[n_training:][:n_testing] for rows in members]))
        self.setup, self.labels, self.seed = setup, labels, seed

    def of(self, histograms: SparseRows) -> tuple[SparseRows, SparseRows]:
        training, testing = (torch.as_tensor(rows, device=histograms.device) for rows in (self.training, self.testing))
        return histograms[training], histograms[testing]

    def accuracy(self, guesses: Any) -> float:
        return 100 * float(balanced_accuracy_score(self.labels[self.testing], guesses))

    def knn_scores(self, histograms: SparseRows, weights: WordWeights, rule: IntersectionKNN) -> Any:
        training, testing = self.of(histograms)
        weights = self.setup.make(weights, self.seed).fit(training, self.labels[self.training])
        rule = self.setup.make(rule).fit(weights.transform(training), self.labels[self.training])
        return as_numpy(rule.class_scores(weights.transform(testing)))

    def knn(self, histograms: SparseRows, weights: WordWeights, rule: IntersectionKNN) -> float:
        return self.accuracy(self.knn_scores(histograms, weights, rule).argmax(1))

    def svm_scores(self, histograms: SparseRows) -> Any:
        training, testing = self.of(histograms)
        machine = OneVsRestClassifier(SVC(kernel="precomputed", C=10))
        machine.fit(as_numpy(intersection(training, training)), self.labels[self.training])
        scores = machine.decision_function(as_numpy(intersection(testing, training)))
        return scores if scores.ndim == 2 else np.column_stack([-scores, scores])

    def svm(self, histograms: SparseRows) -> float:
        return self.accuracy(self.svm_scores(histograms).argmax(1))
