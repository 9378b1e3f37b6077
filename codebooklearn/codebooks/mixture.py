"""A mixture of Gaussians with diagonal covariances, as the codebook of Fisher vectors."""

import math
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from codebooklearn.bags import Bags, Chunk, as_bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.projection import Projection, is_dense_sift, layout_of
from codebooklearn.core.arrays import Array, Seed, as_generator, as_numpy, as_points
from codebooklearn.core.checks import check_intact, check_integer, check_number
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.progress import stage
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import draw_points, draw_rows
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.kernels.mixture_moments import mixture_moments, terms_of

_POINTS_IN_A_RUN = 4096  # which are summed in float32, before the runs are summed in float64
_ROUNDS_OF_KMEANS = 3
_SAMPLES_PER_PHOTO = (
    64  # enough to include one of its smallest patches, which sizes are relative to
)


@register("mixture")
class GaussianMixtureCodebook(Codebook):
    """Each visual word is a Gaussian, and a descriptor belongs to several words by degrees.

    The descriptors are first reduced by PCA, which also suits them to diagonal covariances. Each
    patch's position and size are then appended, so that a word can belong to a part of the photo,
    which takes the place of a spatial pyramid (Sánchez et al. 2012). The mixture is fitted by
    expectation-maximisation (EM), from a few rounds of k-means.

    For the descriptors of `DenseSIFT`, the Gaussians come in pairs that are each other's mirror
    image. A photo's mirror image can then be encoded at no cost.

    This is the codebook of `FisherVectors`. For any other stage, it assigns a descriptor to the
    words whose means are nearest.

    Parameters
    ----------
    n_words : int or None, default=256
        The number of Gaussians. None means one for every 64 descriptors, up to 256.
    n_components : int or None, default=61
        The most dimensions that PCA keeps. None keeps the descriptors' own axes.
    layout : float, default=1.5
        The weight of a patch's position and size beside its descriptor. 0 leaves them out, as does
        fitting on descriptors that have no positions and photo sizes.
    min_variance : float, default=0.03
        The least variance of a Gaussian along each axis, as a share of that of all the points.
    n_iterations : int, default=12
        The number of rounds of EM.
    samples_per_word : int, default=512
        Training reads a random sample of this many descriptors for each word asked for.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    words_ : ndarray of shape (n_words_, n_dims)
        The means of the Gaussians, mapped back to the units of the descriptors.
    n_words_ : int
        The number of Gaussians, which is lower than `n_words` if there are few descriptors.
    n_features_in_ : int
        The number of dimensions of a descriptor, `n_dims`.
    projection_ : Projection
        The map from descriptors and their frames to the points that the mixture models.
    means_ : torch.Tensor of shape (n_words_, n_coordinates)
        The mean of each Gaussian, in the coordinates of those points.
    variances_ : torch.Tensor of shape (n_words_, n_coordinates)
        The variance of each Gaussian along each axis.
    priors_ : torch.Tensor of shape (n_words_,)
        The share of the points that belongs to each Gaussian.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> book = cl.GaussianMixtureCodebook(n_words=2).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> book.words_[book.predict([[9.0]])].round(1)
    array([[10.5]])
    """

    saved_fields: ClassVar[Any] = ("projection_", "means_", "variances_", "priors_")

    def __init__(
        self,
        n_words: int | None = 256,
        *,
        n_components: int | None = 61,
        layout: float = 1.5,
        min_variance: float = 0.03,
        n_iterations: int = 12,
        samples_per_word: int = 512,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.n_words = n_words
        self.n_components = n_components
        self.layout = layout
        self.min_variance = min_variance
        self.n_iterations = n_iterations
        self.samples_per_word = samples_per_word
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        super().check_settings()
        if self.n_components is not None:
            check_integer("n_components", self.n_components)
        check_number("layout", self.layout, 0, 100)
        check_number("min_variance", self.min_variance, 1e-4, 1)

    def fit(self, X: Bags | Array, y: Any = None) -> Self:
        """Learn the projection and the mixture from a random sample of the descriptors.

        Parameters
        ----------
        X : Bags, or array-like of shape (n_descriptors, n_dims)
            The descriptors. Only `Bags` have positions.
        y : object, default=None
            Ignored. It is accepted for compatibility with scikit-learn.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.check_settings()
        rng = common_generator(as_generator(self.random_state))
        with stage("codebook"):
            descriptors, chunk, n_words = self._sample_with_frames(X, rng)
            layouts = layout_of(chunk) if chunk is not None and self.layout else None
            can_mirror = chunk is not None and is_dense_sift(chunk)
            self.projection_ = Projection.fit(
                descriptors, layouts, self.n_components, self.layout, can_mirror
            )
            points = self.projection_.transform(descriptors, layouts)
            self._learn_mixture(points, min(n_words, len(points)), rng)
            self._adopt(self.projection_.inverse_transform(self.means_), self.projection_.is_binary)
        self._warn_if_short(len(points), n_words)
        return self

    def score(self, X: Bags | Array, y: Any = None) -> float:
        """Measure how well the mixture fits some descriptors.

        Parameters
        ----------
        X : Bags, or array-like of shape (n_descriptors, n_dims)
            The descriptors, which are held in memory all at once.
        y : object, default=None
            Ignored. It is accepted for compatibility with scikit-learn.

        Returns
        -------
        float
            The mean log likelihood of the projected points, in the units of the descriptors.
        """
        self._check_fitted()
        if (bags := as_bags(X)) is None:
            self._check_n_features((given := as_points(X, "descriptors", min_rows=1)).shape[1])
            points = self.projection_.transform(to_device(given, self._device_for(given)), None)
        else:
            points = self.points_of(bags.whole(self._device_for(bags)))
        coefficients = self.coefficients(points.device)
        likelihoods = in_chunks(
            lambda rows: (terms_of(points[rows]) @ coefficients).logsumexp(1),
            len(points),
            16 * sum(coefficients.shape),
            points.device,
        )
        return float(likelihoods.mean()) - points.shape[1] * math.log(self.projection_.scale)

    def points_of(self, chunk: Chunk) -> Tensor:
        """Project the descriptors of some photos, and append their positions and sizes.

        Parameters
        ----------
        chunk : Chunk
            The photos' descriptors and frames, on the device.

        Returns
        -------
        torch.Tensor of shape (n_descriptors, n_coordinates)
            The float32 points that the mixture models.
        """
        if not len(chunk.descriptors):
            return chunk.frames.new_empty(0, self.means_.shape[1])
        self._check_n_features(chunk.descriptors.shape[1])
        layouts = layout_of(chunk) if self.projection_.n_layout_columns else None
        return self.projection_.transform(chunk.descriptors, layouts)

    def coefficients(self, device: torch.device) -> Tensor:
        """Write the log of each Gaussian's prior times its density as a quadratic in the point x.

        Parameters
        ----------
        device : torch.device
            The device on which the result is wanted.

        Returns
        -------
        torch.Tensor of shape (2 * n_coordinates + 1, n_words_)
            The float32 coefficients of x, of its squares, and of 1.
        """
        means, variances, priors = self._parameters_on(device)
        spreads = (means.square() / variances + (2 * math.pi * variances).log()).sum(1)
        columns = [means / variances, -0.5 / variances, priors.log() - spreads / 2]
        return torch.column_stack(columns).T.contiguous()

    def _parameters_on(self, device: torch.device) -> list[Tensor]:
        return [kept_on(part, device) for part in (self.means_, self.variances_, self.priors_)]

    def _size_for(self, n_descriptors: int) -> int:
        return self.n_words or min(super()._size_for(n_descriptors), 256)

    def _sample_with_frames(
        self, X: Bags | Array, rng: np.random.Generator
    ) -> tuple[Tensor, Chunk | None, int]:
        if (bags := as_bags(X)) is None:
            descriptors, n_words = self._sample(X, rng)
            return descriptors, None, n_words
        n_words, filled = self._size_for(int(bags.counts.sum())), np.flatnonzero(bags.counts)
        n_wanted = n_words * self.samples_per_word
        n_photos = math.ceil(n_wanted / min(_SAMPLES_PER_PHOTO, bags.counts[filled].mean()))
        sample = bags[filled[draw_rows(len(filled), n_photos, rng)]].sample(n_wanted, rng)
        chunk = sample.whole(self._device_for(sample))
        return chunk.descriptors, chunk, n_words

    def _mirrored(self, rows: Tensor) -> Tensor:
        """Return, for each Gaussian, its mirror twin's row as a mirror would show it.

        The twin of the first Gaussian is the last, and so on. A row starts with a value for each
        coordinate, whose sign may flip. What follows, such as squares, does not change.
        """
        assert self.projection_.mirror_signs is not None
        signs = kept_on(self.projection_.mirror_signs, rows.device)
        return rows.flip(-2) * pad(signs, (0, rows.shape[-1] - len(signs)), value=1)

    def _learn_mixture(self, points: Tensor, n_words: int, rng: np.random.Generator) -> None:
        n_dims, spread = points.shape[1], points.var(0, correction=0)
        least = (self.min_variance * spread).clamp(min=1e-4 * float(spread.mean()) or 1e-4)
        edges = [*range(0, len(points), _POINTS_IN_A_RUN), len(points)]
        offsets = to_device(edges, points.device)
        self.means_ = draw_points(points, n_words, rng)
        if is_symmetric := self.projection_.mirror_signs is not None:
            self.means_ = torch.cat(
                [self.means_[: n_words // 2], self._mirrored(self.means_)[n_words // 2 :]]
            )
        for round_ in range(_ROUNDS_OF_KMEANS + self.n_iterations):
            if round_ < _ROUNDS_OF_KMEANS:  # equal, narrow Gaussians give each point to the nearest
                self.variances_ = torch.full_like(self.means_, 0.01 * float(spread.mean()) or 1e-4)
                self.priors_ = torch.ones_like(self.means_[:, 0])
            runs = mixture_moments(points, offsets, self.coefficients(points.device))
            sums = runs.sum(0, dtype=torch.float64)
            # A trace of a point at its old mean keeps a Gaussian that has lost all its points.
            sums += 1e-3 * terms_of(self.means_)
            if is_symmetric:  # as if the mirror image of every point had been given too
                sums += self._mirrored(sums)
            means, squares = (sums[:, :-1] / sums[:, -1:]).split(n_dims, dim=1)
            self.means_ = means.float()
            self.variances_ = (squares - means.square()).float().maximum(least)
            masses = sums[:, -1] + 1  # a Fisher vector divides by the prior, so it is never tiny
            self.priors_ = (masses / masses.sum()).float()

    def _check_loaded(self) -> None:
        super()._check_loaded()
        shape = (self.n_words_, self.projection_.check(self.n_features_in_))
        is_sound = (
            self.means_.shape == self.variances_.shape == shape and self.priors_.shape == shape[:1]
        )
        check_intact(is_sound and as_numpy(self.variances_).min() > 0, "the Gaussians")
