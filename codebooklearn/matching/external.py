"""Adapters that let any scikit-learn classifier be used instead of the built-in ones."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import get_tags
from torch import Tensor

from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.dense import DenseRows, Rows
from codebooklearn.core.registry import register
from codebooklearn.matching.classifiers import IntersectionClassifier


def fit_classifier(classifier: Any, vectors: Rows, labels: NDArray[Any]) -> Any:
    return classifier.fit(_input_for(classifier, vectors), labels)


def class_scores(classifier: Any, vectors: Rows) -> Tensor:
    """Return a float64 score for each vector and class, with the classes in sorted order."""
    if isinstance(classifier, IntersectionClassifier):
        scores: Tensor = classifier.class_scores(vectors)
        return scores.double()
    # scikit-learn refuses input that has no rows.
    if not len(vectors):
        return torch.empty(0, len(classifier.classes_), dtype=torch.float64, device="cpu")
    return _scores_of(classifier, _input_for(classifier, vectors))


def best_classes(classifier: Any, vectors: Rows, scores: NDArray[Any]) -> NDArray[Any]:
    """Return the column of each predicted class.

    It need not have the highest score, because a classifier may have a tuned threshold.
    """
    if isinstance(classifier, IntersectionClassifier) or not len(vectors):
        return np.asarray(scores.argmax(1))
    predicted = classifier.predict(_input_for(classifier, vectors))
    return np.asarray(np.searchsorted(np.sort(classifier.classes_), predicted))


def own_probabilities(classifier: Any, vectors: Rows) -> NDArray[np.float64] | None:
    """Return a scikit-learn classifier's probabilities, with the classes sorted, if it has any."""
    if not hasattr(classifier, "predict_proba") or not len(vectors):
        return None
    probabilities = classifier.predict_proba(_input_for(classifier, vectors))
    return np.array(probabilities, np.float64)[:, np.argsort(classifier.classes_)]


def takes_similarities(classifier: Any) -> bool:
    return bool(get_tags(classifier).input_tags.pairwise)


@register("on_similarities")
class OnSimilarities(IntersectionClassifier):
    """A classifier with a precomputed kernel is given the encoder's similarities.

    An SVM with ``kernel="precomputed"`` is one such classifier.
    """

    is_choice = False
    saved_fields: ClassVar[Any] = ("classifier_",)

    def __init__(
        self, classifier: Any, *, similarity: str = "intersection", device: str = "auto"
    ) -> None:
        self.classifier = classifier
        self.similarity = similarity
        self.device = device

    def _learn(self, histograms: Rows, labels: Tensor, gram: Tensor | None) -> None:
        if gram is None:
            gram = self._shared_similarities(histograms, histograms, self._device_for(histograms))
        self._learn_from_gram(gram, labels)
        self._keep(histograms, labels)

    def _learn_from_gram(self, gram: Tensor, labels: Tensor) -> None:
        self.classifier_ = clone(self.classifier).fit(as_numpy(gram), self.classes_[labels.numpy()])

    def _score(self, similarities: Tensor) -> Tensor:
        if not len(similarities):
            return similarities.new_empty(0, len(self.classes_))
        return _scores_of(self.classifier_, as_numpy(similarities))


def _input_for(classifier: Any, vectors: Rows) -> Any:
    if isinstance(classifier, IntersectionClassifier):
        return vectors
    if isinstance(vectors, DenseRows):
        return as_numpy(vectors.dense()).copy()
    matrix = vectors.as_scipy()
    return matrix.copy() if get_tags(classifier).input_tags.sparse else matrix.toarray()


def _scores_of(classifier: Any, inputs: Any) -> Tensor:
    if hasattr(classifier, "decision_function"):
        scores = np.asarray(classifier.decision_function(inputs))
        if scores.ndim == 1:  # the second of two classes, against the first
            scores = np.column_stack([-scores, scores]) / 2
    elif hasattr(classifier, "predict_proba"):
        scores = np.asarray(classifier.predict_proba(inputs))
    else:
        scores = np.asarray(classifier.predict(inputs))[:, None] == classifier.classes_
    return torch.from_numpy(scores[:, np.argsort(classifier.classes_)].astype(np.float64))
