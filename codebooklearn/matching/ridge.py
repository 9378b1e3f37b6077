"""Kernel ridge regression, exact or through landmarks."""

from functools import reduce
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from codebooklearn.core.arrays import Array, Seed
from codebooklearn.core.checks import check_integer, check_positive
from codebooklearn.core.dense import DenseRows, Rows
from codebooklearn.core.memory import in_chunks, map_chunks
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import USUAL_LANDMARKS
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.matching.classifiers import IntersectionClassifier, shared_similarities
from codebooklearn.similarity import Similarity, similarity_named

# This size is fixed, so that all processes cut the rows into the same blocks.
_SIMILARITIES_IN_A_BLOCK = 2**23


@register("ridge")
class IntersectionRidge(IntersectionClassifier):
    """Kernel ridge regression scores each class from similarities to training photos.

    The target of each class is 1 for its own photos and 0 for the others. This is about as accurate
    as an SVM, and takes only one linear solve.

    Parameters
    ----------
    alpha : float, default=0.1
        The strength of the regularisation (the ridge), as a share of the mean similarity of a
        training vector to itself.
    n_landmarks : int, default=5000
        If there are more training photos than this, the scores are built from the similarities to a
        random subset of this many, and the full similarity matrix is never formed. All training
        photos still count in the fit.
    similarity : {"intersection", "dot"}, default="intersection"
        How two vectors are compared: by histogram intersection, Σ min(a, b), which needs
        nonnegative values, or by the dot product, which takes values of any sign.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in sorted order.
    references_ : SparseRows or DenseRows of shape (n_references, n_columns)
        The training vectors, or the subset of them, that a new photo is compared with. Long dense
        ones are kept in four bits a value.
    labels_ : torch.Tensor of shape (n_references,)
        The index in `classes_` of each reference's class.
    directions_ : torch.Tensor of shape (n_columns, n_classes) or None
        For dense vectors, the sum of the references times their coefficients. A photo is then
        scored by one product with it.
    coefficients_ : torch.Tensor of shape (n_references, n_classes)
        The weight of the similarity to each reference in each class's score.
    intercepts_ : torch.Tensor of shape (n_classes,)
        The constant term of each class's score.
    n_features_in_ : int
        The number of columns of the training vectors.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> cl.IntersectionRidge().fit([[3, 0], [0, 3]], ["a", "b"]).predict([[2, 1]]).tolist()
    ['a']
    """

    directions_: Tensor | None
    saved_fields = ("coefficients_", "intercepts_", "directions_")

    def __init__(
        self,
        alpha: float = 0.1,
        *,
        n_landmarks: int = USUAL_LANDMARKS,
        similarity: str = "intersection",
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.alpha = alpha
        self.n_landmarks = n_landmarks
        self.similarity = similarity
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        super().check_settings()
        check_integer("n_landmarks", self.n_landmarks)
        check_positive("alpha", self.alpha)

    def _learn(self, histograms: Rows, labels: Tensor, gram: Tensor | None) -> None:
        self.fit_targets(histograms, one_hot(labels, len(self.classes_)).double(), gram)

    def _learn_from_gram(self, gram: Tensor, labels: Tensor) -> None:
        self._solve_exactly(gram, one_hot(labels, len(self.classes_)).double())

    def fit_targets(self, histograms: Rows, targets: Tensor, gram: Tensor | None = None) -> Self:
        """Fit the regression to any real targets, which `class_scores` then predicts.

        Other stages, such as `TagEmbedding`, call this method. Unlike `fit`, it neither converts
        its input nor sets `classes_`.

        Parameters
        ----------
        histograms : Rows of shape (n_images, n_columns)
            The training vectors, in the library's own sparse format.
        targets : torch.Tensor of shape (n_images, n_targets)
            The float64 values to predict.
        gram : torch.Tensor of shape (n_images, n_images), default=None
            The float32 similarities among the training vectors, if they are already known. They are
            not used if there are more than `n_landmarks` vectors.

        Returns
        -------
        self
            The fitted estimator.
        """
        device, labels = self._device_for(histograms), targets.argmax(1)
        if len(histograms) <= self.n_landmarks:
            references = histograms
            if gram is None:
                gram = self._shared_similarities(histograms, histograms, device)
            self._solve_exactly(gram, targets)
        else:
            rows, similarity = self._landmarks(labels), similarity_named(self.similarity)
            references, labels = histograms[rows].to(device), labels[rows]
            scale = float(similarity.to_itself(histograms).mean()) or 1.0
            equations = _normal_equations(
                histograms, references, targets, similarity, scale, float(self.alpha)
            )
            self._solve(*equations, scale)
        self.directions_, self.n_features_in_ = None, histograms.n_columns
        if isinstance(references, DenseRows):
            self.directions_ = _weighted_sum(references, self.coefficients_.float())
        self._keep(references, labels)
        return self

    def _solve_exactly(self, gram: Tensor, targets: Tensor) -> None:
        scale = float(gram.diagonal().mean()) or 1.0
        # The constant added to the kernel acts as an intercept.
        system = gram.double().div_(scale).add_(1)
        system.diagonal().add_(float(self.alpha))
        self._solve(system, to_device(targets, gram.device), scale)

    def _solve(self, system: Tensor, right_side: Tensor, scale: float) -> None:
        coefficients = torch.cholesky_solve(right_side, torch.linalg.cholesky(system))
        self.coefficients_, self.intercepts_ = coefficients / scale, coefficients.sum(0)

    def _class_scores(self, X: Array) -> Tensor:
        vectors = self._new_histograms(X)
        if self.directions_ is None:
            return super()._class_scores(vectors)
        device = self._device_for(vectors)
        directions, intercepts = (
            kept_on(part, device) for part in (self.directions_, self.intercepts_)
        )

        def scores(rows: slice) -> Tensor:
            products = vectors[rows].to(device).dense() @ directions
            return (products + intercepts).to(vectors.device)

        return in_chunks(scores, len(vectors), 32 * vectors.n_columns, device)

    def _score(self, similarities: Tensor) -> Tensor:
        coefficients, intercepts = (
            kept_on(part, similarities.device) for part in (self.coefficients_, self.intercepts_)
        )
        return similarities.double() @ coefficients + intercepts


def _weighted_sum(references: DenseRows, coefficients: Tensor) -> Tensor:
    def of(rows: slice) -> Tensor:
        return references[rows].to(coefficients.device).dense().T @ coefficients[rows]

    parts = map_chunks(of, len(references), 8 * references.n_columns, coefficients.device)
    return reduce(torch.add, parts)


def _normal_equations(
    histograms: Rows,
    references: Rows,
    targets: Tensor,
    similarity: Similarity,
    scale: float,
    ridge: float,
) -> tuple[Tensor, Tensor]:
    """Return KₙₘᵀKₙₘ + ridge Kₘₘ and KₙₘᵀY, on the landmarks' device.

    Kₙₘ is the kernel between the n rows and the m landmarks, and Y holds the targets.
    """
    device = references.device

    def kernel(rows: Rows) -> Tensor:
        return (
            shared_similarities(rows, references, similarity, device).double().div_(scale).add_(1)
        )

    system = kernel(references).mul_(ridge)
    system.diagonal().add_(1e-4)  # repeated photos make Kₘₘ singular
    right_side = system.new_zeros(len(references), targets.shape[1])
    row_length = histograms.mean_length // (8 if isinstance(histograms, DenseRows) else 1)
    block_rows = _SIMILARITIES_IN_A_BLOCK // max(len(references), int(row_length)) + 1
    for first in range(0, len(histograms), block_rows):
        block = kernel(histograms[first : first + block_rows])
        system.addmm_(block.T, block)
        right_side.addmm_(block.T, to_device(targets[first : first + block_rows], device))
    return system, right_side
