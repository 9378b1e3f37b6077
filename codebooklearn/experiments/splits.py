"""What the classification protocols share: encoding once, and scoring methods on a split."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from codebooklearn.bags import Bags, Chunk
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.kmeans import KMeansCodebook
from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.dense import Rows
from codebooklearn.core.devices import device_for
from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.core.sparse import SparseRows
from codebooklearn.data.datasets import read_labelled
from codebooklearn.encoders.bag_of_words import BagOfWords
from codebooklearn.experiments.findings import Setup
from codebooklearn.kernels.intersection import intersection
from codebooklearn.matching.classifiers import IntersectionClassifier
from codebooklearn.matching.knn import IntersectionKNN
from codebooklearn.metrics import equal_error_rate
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.weights.base import WordWeights
from codebooklearn.weights.learning import CodewordWeights

PLAIN_VOTE = IntersectionKNN(voting="votes", hubness=0)
RANK_CONFIDENCE = IntersectionKNN(voting="rank", hubness=0)


def paper_weights(n_words: int | None, n_triplets: int, rounds: int = 3) -> CodewordWeights:
    """Random triplets, bootstrapped."""
    return CodewordWeights(n_words, c=3e4, sampling="random", n_triplets=n_triplets, rounds=rounds)


def encoded_photos(setup: Setup, n_words: int) -> tuple[SparseRows, Any, int]:
    photos, names = read_labelled(setup.data)
    bags = setup.describe(ImageClassifier.default_features, photos)
    book = setup.make(KMeansCodebook(n_words)).fit(bags)
    with stage("encoding"):
        return encode_each(setup, bags, book, [BagOfWords()])[0], np.array(names), book.n_words_


def encode_each(
    setup: Setup, bags: Bags, book: Codebook, encoders: list[BagOfWords]
) -> list[SparseRows]:
    """The histograms of several encoders, from one search for the words."""
    encoders = [setup.make(encoder).set_params(codebook=book).fit(bags) for encoder in encoders]

    def encode(chunk: Chunk) -> list[SparseRows]:
        words = book.assign_softly(chunk.descriptors, max(each.n_assignments for each in encoders))
        return [encoder.pyramids(chunk, words[:, : encoder.n_assignments]) for encoder in encoders]

    parts = bags.map_chunks(encode, device_for(setup.device, bags))
    return [SparseRows.stack(column) for column in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Split:
    setup: Setup
    labels: Any
    training: Any
    testing: Any
    seed: int

    @classmethod
    def drawn(
        cls, setup: Setup, labels: Any, n_training: int, seed: int, n_testing: int | None = None
    ) -> "Split":
        """Of each class, `n_training` random photos train, and the rest or `n_testing` test."""
        if not 0 < n_training < (fewest := np.bincount(labels).min()):
            raise InputError(
                f"a class has only {fewest} photos: set experiment.n_training between 0 and that"
            )
        rng = np.random.default_rng(seed)
        members = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
        training = np.sort(np.concatenate([rows[:n_training] for rows in members]))
        testing = np.sort(np.concatenate([rows[n_training:][:n_testing] for rows in members]))
        return cls(setup, labels, training, testing, seed)

    def of[Vectors: Any](self, histograms: Vectors) -> tuple[Vectors, Vectors]:
        return histograms[self.training], histograms[self.testing]

    def accuracy(self, guesses: Any) -> float:
        return 100 * float(balanced_accuracy_score(self.labels[self.testing], guesses))

    def knn_scores(
        self, histograms: Rows, weights: WordWeights, rule: IntersectionClassifier
    ) -> Any:
        training, testing = self.of(histograms)
        weights = self.setup.make(weights, self.seed).fit(training, self.labels[self.training])
        rule = self.setup.make(rule).fit(weights.transform(training), self.labels[self.training])
        return as_numpy(rule.class_scores(weights.transform(testing)))

    def knn(self, histograms: Rows, weights: WordWeights, rule: IntersectionClassifier) -> float:
        return self.accuracy(self.knn_scores(histograms, weights, rule).argmax(1))

    def svm_scores(self, histograms: SparseRows) -> Any:
        training, testing = self.of(histograms)
        machine = OneVsRestClassifier(SVC(kernel="precomputed", C=10))
        machine.fit(as_numpy(intersection(training, training)), self.labels[self.training])
        scores = machine.decision_function(as_numpy(intersection(testing, training)))
        return scores if scores.ndim == 2 else np.column_stack([-scores, scores])

    def svm(self, histograms: SparseRows) -> float:
        return self.accuracy(self.svm_scores(histograms).argmax(1))


def accuracy_at_equal_error(split: Split, scores: Any) -> float:
    return 100 * (1 - equal_error_rate(split.labels[split.testing], scores[:, 1]))
