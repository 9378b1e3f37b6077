"""Classifiers that work on the similarities of encoded photos, by default their intersection.

To use a weighted similarity, weight the vectors first with a `WordWeights` stage.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from torch import Tensor

from codebooklearn.core.arrays import (
    Array,
    Seed,
    as_classes,
    as_generator,
    as_numpy,
    match_input_type,
)
from codebooklearn.core.checks import check_intact
from codebooklearn.core.dense import DenseRows, Rows
from codebooklearn.core.distributed import common_generator, in_shares
from codebooklearn.core.estimator import HistogramEstimator
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.sampling import landmarks
from codebooklearn.core.transfers import to_device
from codebooklearn.matching.copies import distances_from, nearest_distances
from codebooklearn.similarity import Similarity, similarity_named


class IntersectionClassifier(ClassifierMixin, HistogramEstimator, ABC):  # type: ignore[misc]
    """The base of classifiers that score a vector by its similarities to training `references_`."""

    saved_fields: ClassVar[Any] = ("references_", "classes_", "n_features_in_", "labels_")
    n_landmarks: int
    random_state: Seed
    references_: Rows
    labels_: Tensor
    classes_: NDArray[Any]

    @abstractmethod
    def _learn(self, histograms: Rows, labels: Tensor, gram: Tensor | None) -> None:
        """Fit to `labels`, which are on the host. `gram`, if given, has the rows' similarities."""

    @abstractmethod
    def _learn_from_gram(self, gram: Tensor, labels: Tensor) -> None:
        """Fit all that `_score` needs, from the similarities among the training photos."""

    @abstractmethod
    def _score(self, similarities: Tensor) -> Tensor: ...

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        similarity_named(self.similarity)

    def fit(self, X: Array, y: Array) -> Self:
        """Learn the classes from labelled vectors.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_images, n_columns)
            The histogram, or other encoded vector, of each photo.
        y : array-like of shape (n_images,)
            The class of each photo. There must be at least two classes.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(self._training_histograms(X), y)

    def _validate(self, y: Array, gram: Tensor, crossed: Tensor) -> Tensor:
        """Score held-out photos from similarities alone, which other classifiers can use too.

        `gram` is training x training, and `crossed` is held-out x training.
        """
        self.classes_, labels = as_classes(y, len(gram))
        self._learn_from_gram(gram, torch.from_numpy(labels))
        return self._score(crossed)

    def _fit(self, histograms: Rows, y: Array, gram: Tensor | None = None) -> Self:
        classes, labels = as_classes(y, len(histograms))
        self.check_settings()
        self.classes_, self.n_features_in_ = classes, histograms.n_columns
        self._learn(histograms, torch.from_numpy(labels), gram)
        return self

    def _keep(self, references: Rows, labels: Tensor) -> None:
        self.references_ = references.packed() if isinstance(references, DenseRows) else references
        self.labels_ = labels

    def class_scores(self, X: Array) -> Array:
        """Score each photo for each class. The class with the highest score is the prediction.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_images, n_columns)
            The histogram, or other encoded vector, of each photo.

        Returns
        -------
        ndarray or tensor of shape (n_images, n_classes)
            The scores, in the order of `classes_`. They are not probabilities. The result is a
            tensor if `X` is.
        """
        return match_input_type(self._class_scores(X), X)

    def decision_function(self, X: Array) -> Array:
        """Score each photo, in the shape that scikit-learn expects.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_images, n_columns)
            The histogram, or other encoded vector, of each photo.

        Returns
        -------
        ndarray or tensor of shape (n_images, n_classes) or (n_images,)
            The result of `class_scores` or, if there are two classes, the score of the second less
            that of the first.
        """
        scores = self._class_scores(X)
        return match_input_type(
            scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores, X
        )

    def predict(self, X: Array) -> Array:
        """Predict the class of each photo.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_images, n_columns)
            The histogram, or other encoded vector, of each photo.

        Returns
        -------
        ndarray or tensor of shape (n_images,)
            The class with the highest score. The result is a tensor if `X` is one and the classes
            are numbers or booleans.
        """
        best = as_numpy(self._class_scores(X).argmax(1))
        labels = self.classes_[best]
        gives_tensor = isinstance(X, Tensor) and labels.dtype.kind in "biuf"
        return torch.as_tensor(labels, device=X.device) if gives_tensor else labels

    def score(self, X: Array, y: Array) -> float:
        """Measure the accuracy of the predictions.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_images, n_columns)
            The histogram, or other encoded vector, of each photo.
        y : array-like of shape (n_images,)
            The true class of each photo.

        Returns
        -------
        float
            The share of the photos that are classified correctly.
        """
        return float(np.average(as_numpy(self.predict(X)) == as_numpy(y).reshape(-1)))

    def _class_scores(self, X: Array) -> Tensor:
        histograms = self._new_histograms(X)
        return over_similarities(
            histograms,
            self.references_,
            similarity_named(self.similarity),
            lambda block, _: self._score(block).to(histograms.device),
            self._device_for(histograms),
        )

    def _nearest_distances(self, histograms: Rows) -> NDArray[np.float32]:
        """Return each row's `copies.nearest_distances` among the references."""
        similarity = similarity_named(self.similarity)
        of_rows, of_references = map(similarity.to_itself, (histograms, self.references_))

        def nearest(block: Tensor, rows: slice) -> Tensor:
            own = (to_device(each, block.device) for each in (of_rows[rows], of_references))
            return nearest_distances(distances_from(block, *own))

        device = self._device_for(histograms)
        found = over_similarities(histograms, self.references_, similarity, nearest, device)
        return as_numpy(found)

    def _shared_similarities(
        self, histograms: Rows, references: Rows, device: torch.device
    ) -> Tensor:
        return shared_similarities(
            histograms, references, similarity_named(self.similarity), device
        )

    def _check_loaded(self) -> None:
        self.references_.check_entries(ascending=True)
        references, labels = self.references_, self.labels_
        is_float = isinstance(references, DenseRows) or references.values.dtype == torch.float32
        check_intact(is_float and references.n_columns == self.n_features_in_, "the references")
        if labels is not None and self.classes_ is not None:
            is_class = (labels >= 0) & (labels < len(self.classes_))
            check_intact(len(is_class) == len(references) and is_class.all(), "the labels")

    def _landmarks(self, labels: Tensor) -> Tensor:
        rng, n = common_generator(as_generator(self.random_state)), self.n_landmarks
        return torch.from_numpy(landmarks(as_numpy(labels), n, rng))


def shared_similarities(
    histograms: Rows, references: Rows, similarity: Similarity, device: torch.device
) -> Tensor:
    """Compute the similarity of all pairs, with each process computing some of the rows."""
    return in_shares(
        lambda rows: similarity.matrix(histograms[rows], references, device), len(histograms)
    )


def over_similarities(
    histograms: Rows,
    references: Rows,
    similarity: Similarity,
    reduce: Callable[[Tensor, slice], Tensor],
    device: torch.device,
) -> Tensor:
    """Apply `reduce` to each block of rows of the similarity matrix, and join the results."""
    kept = references.kept_on(device)

    def of_share(share: slice) -> Tensor:
        def of_chunk(chunk: slice) -> Tensor:
            rows = slice(share.start + chunk.start, share.start + chunk.stop)
            return reduce(similarity.matrix(histograms[rows], kept, device), rows)

        row_bytes = 32 * len(references) + 8 * histograms.mean_length * (
            histograms.device != device
        )
        return in_chunks(of_chunk, share.stop - share.start, row_bytes, device)

    return in_shares(of_share, len(histograms))
