"""The interface that every codebook shares, with its training sample and its search."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.bags import Bags, as_bags
from codebooklearn.codebooks.bits import are_packed_bits
from codebooklearn.codebooks.transform import DescriptorTransform
from codebooklearn.codebooks.vocabulary import Vocabulary, rounded_like
from codebooklearn.core.arrays import (
    Array,
    Seed,
    as_generator,
    as_numpy,
    as_points,
    match_input_type,
)
from codebooklearn.core.checks import MAX_WORDS, check_integer
from codebooklearn.core.devices import CPU
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.progress import stage
from codebooklearn.core.sampling import draw_points
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.nearest import Vectors

_MOST_PATHS = 1024


def usual_size(n_descriptors: int) -> int:
    return min(max(n_descriptors // 64, 1), 2**16)


def supported_size(n_words: int, n_descriptors: int) -> int:
    """Lower a codebook's size until there are four descriptors to learn each word from."""
    return max(1, min(n_words, n_descriptors // 4))


class Codebook(Estimator):
    """The base class of codebooks, which learn visual words and assign descriptors to them.

    To write your own codebook, subclass this and define `learn_words`, which receives a random
    sample of the descriptors. A codebook that needs labels defines `fit` instead, and ends it by
    calling `set_words`. Either kind may also define `assign`, to replace the exact search for the
    nearest words, and `check_settings`, to refuse invalid parameters.

    A subclass may also set two attributes. `samples_per_word`, 64 by default, is the number of
    descriptors sampled for each word asked for. `metric`, None by default, is a Mahalanobis matrix
    M that makes every squared distance (x - y)ᵀ M (x - y).

    Parameters
    ----------
    n_words : int, default=None
        The number of visual words to learn. None means one word for every 64 descriptors, up to
        65,536.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    words_ : ndarray of shape (n_words_, n_dims)
        The visual words, in the units of the descriptors.
    n_words_ : int
        The number of words learnt, which can be lower than `n_words`.
    n_features_in_ : int
        The number of dimensions of a descriptor, `n_dims`.
    transform_ : DescriptorTransform
        The map from descriptors to the coordinates in which distances are measured.
    vocabulary_ : Vocabulary
        The words in those coordinates, with any coarser layers that the search goes through.

    Examples
    --------
    >>> import numpy as np
    >>> import codebooklearn as cl

    This codebook sorts the descriptors by their first dimension, cuts them into equal groups, and
    takes the mean of each group as a word.

    >>> class SlicedCodebook(cl.Codebook):
    ...     def learn_words(self, descriptors, n_words, rng):
    ...         ordered = descriptors[descriptors[:, 0].argsort()]
    ...         return np.array([part.mean(0) for part in np.array_split(ordered, n_words)])
    >>> book = SlicedCodebook(n_words=2).fit([[0, 0], [2, 2], [10, 0], [12, 2]])
    >>> book.words_.tolist()
    [[1.0, 1.0], [11.0, 1.0]]
    >>> book.predict([[9, 1], [3, 0]]).tolist()
    [1, 0]
    """

    stage_group = "codebook"
    saved_fields: ClassVar[Any] = ("transform_", "vocabulary_", "n_features_in_")
    n_words: int | None = None
    paths: int | None = 1
    samples_per_word: int = 64
    n_iterations: int = 1
    metric: Array = None
    random_state: Seed = 0
    transform_: DescriptorTransform
    vocabulary_: Vocabulary

    def __init__(
        self, n_words: int | None = None, *, device: str = "auto", random_state: Seed = 0
    ) -> None:
        self.n_words = n_words
        self.device = device
        self.random_state = random_state

    def learn_words(
        self, descriptors: NDArray[Any], n_words: int, rng: np.random.Generator
    ) -> Array:
        """Learn the visual words from a sample of descriptors. A subclass defines this hook.

        Parameters
        ----------
        descriptors : ndarray of shape (n_samples, n_dims)
            A random sample of the training descriptors, as floats in their own units.
        n_words : int
            The most words to return. It is never more than `n_samples`.
        rng : numpy.random.Generator
            The generator to use for any random draw. It is seeded by `random_state`.

        Returns
        -------
        array-like of shape (n_learnt, n_dims)
            From 1 to `n_words` words, in the units of the descriptors. Words of byte descriptors,
            such as SIFT, are then rounded to bytes.
        """
        raise NotImplementedError(f"{type(self).__name__} must define learn_words or fit")

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        if self.n_words is not None:
            check_integer("n_words", self.n_words, high=MAX_WORDS)
        check_integer("samples_per_word", self.samples_per_word)
        check_integer("n_iterations", self.n_iterations)
        if self.paths is not None:
            check_integer("paths", self.paths, high=_MOST_PATHS)

    def fit(self, X: Bags | Array, y: Any = None) -> Self:
        """Learn the visual words from a random sample of the descriptors.

        It warns if there are fewer descriptors than words asked for.

        Parameters
        ----------
        X : Bags, or array-like of shape (n_descriptors, n_dims)
            The descriptors. Those of `Bags` are taken photo after photo.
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
            points, n_words = self._sample(X, rng)
            # A user's `learn_words` takes means of what it is given, which packed bits do not have.
            is_ours = type(self)._learn is not Codebook._learn
            self.transform_ = self._transform_for(points, is_ours and are_packed_bits(points))
            self.vocabulary_ = self._learn(
                self.transform_.transform(points), min(n_words, len(points)), rng
            )
            if self.transform_.is_binary:
                self.vocabulary_ = self.vocabulary_.by_majority()
        self.n_features_in_ = points.shape[1]
        self._warn_if_short(len(points), n_words)
        return self

    def set_words(self, words: Array) -> Self:
        """Use the given vectors as the visual words, instead of learning them.

        Descriptors are then assigned to these words by exact search.

        Parameters
        ----------
        words : array-like of shape (n_words, n_dims)
            The words, in the units of the descriptors.

        Returns
        -------
        self
            The fitted estimator.
        """
        vectors = as_points(words, "words", min_rows=1)
        return self._adopt(vectors, are_packed_bits(vectors))

    def _transform_for(self, points: Tensor, is_binary: bool) -> DescriptorTransform:
        if is_binary and self.metric is None:
            return DescriptorTransform(is_binary=True)
        return DescriptorTransform.fit(points, self.metric)

    def _adopt(self, vectors: Tensor, is_binary: bool) -> Self:
        self.transform_ = self._transform_for(vectors, is_binary)
        self.vocabulary_ = Vocabulary((Vectors(self.transform_.transform(vectors).clone()),))
        self.n_features_in_ = vectors.shape[1]
        return self

    @property
    def n_words_(self) -> int:
        """The number of words learnt, which can be lower than `n_words`."""
        return len(self.vocabulary_.words)

    @property
    def words_(self) -> NDArray[Any]:
        """The words that `predict` uses, as (n_words_, n_dims), in the descriptors' units."""
        return as_numpy(self.transform_.inverse_transform(self.vocabulary_.words.vectors))

    def predict(self, X: Bags | Array) -> Array:
        """Assign each descriptor to a visual word.

        Parameters
        ----------
        X : Bags, or array-like of shape (n_descriptors, n_dims)
            The descriptors. Those of `Bags` are taken photo after photo.

        Returns
        -------
        ndarray or tensor of shape (n_descriptors,)
            The id of each descriptor's word, which is its row in `words_`. It is a tensor if the
            descriptors were given as tensors.
        """
        return self.nearest(X, 1)[:, 0]

    def nearest(self, X: Bags | Array, k: int) -> Array:
        """Find the `k` nearest visual words of each descriptor.

        The search is approximate in a codebook of several layers, such as a tree.

        Parameters
        ----------
        X : Bags, or array-like of shape (n_descriptors, n_dims)
            The descriptors. Those of `Bags` are taken photo after photo.
        k : int
            The number of words to find for each descriptor.

        Returns
        -------
        ndarray or tensor of shape (n_descriptors, k)
            The ids of the words, nearest first, padded with -1 where fewer than `k` are found. It
            is a tensor if the descriptors were given as tensors.
        """
        check_integer("k", k)
        if (bags := as_bags(X)) is None:
            points = as_points(X, "descriptors")
            if (device := self._device_for(points)) == points.device:
                return match_input_type(self.assign(points, k).long(), X)

            def ids_of(rows: slice) -> Tensor:
                return self.assign(to_device(points[rows], device), k).to(points.device)

            row_bytes = 4 * points.shape[1] + 8 * k
            return match_input_type(in_chunks(ids_of, len(points), row_bytes, device).long(), X)
        home = bags.device if bags.gives_tensors else CPU
        parts = bags.map_chunks(
            lambda chunk: self.assign(chunk.descriptors, k).to(home), self._device_for(bags)
        )
        ids = torch.cat(list(parts)).long()
        return ids if bags.gives_tensors else as_numpy(ids)

    def assign(self, descriptors: Tensor, k: int = 1) -> Tensor:
        """Find the nearest words of descriptors that are already a tensor on the device.

        Other stages call this method, as do `predict` and `nearest`, so a subclass can override it
        to change how descriptors are assigned. It does not convert its input.

        Parameters
        ----------
        descriptors : torch.Tensor of shape (n_descriptors, n_dims)
            Finite descriptors, on the device that is to do the work. There may be none.
        k : int, default=1
            The number of words to find for each descriptor.

        Returns
        -------
        torch.Tensor of shape (n_descriptors, k)
            The int32 ids of the words, on the same device, nearest first and padded with -1.
        """
        self._check_fitted()
        if not len(descriptors):
            return descriptors.new_empty((0, k), dtype=torch.int32)
        self._check_n_features(descriptors.shape[1])
        points = self.transform_.transform(descriptors)
        return self.vocabulary_.search(points, k, self._n_paths(self.vocabulary_))[0]

    def assign_softly(self, descriptors: Tensor, k: int) -> Tensor:
        """Find several words for each descriptor, as `assign` does, but without padding.

        Parameters
        ----------
        descriptors : torch.Tensor of shape (n_descriptors, n_dims)
            Finite descriptors, on the device that is to do the work.
        k : int
            The number of words wanted for each descriptor.

        Returns
        -------
        torch.Tensor of shape (n_descriptors, min(k, n_words_))
            The ids of the words, nearest first. Where a beam search finds too few words, the
            nearest one is repeated.
        """
        words = self.assign(descriptors, min(k, self.n_words_))
        return torch.where(words >= 0, words, words[:, :1])

    def _warn_if_short(self, n_descriptors: int, n_words: int) -> None:
        if n_descriptors < n_words:
            warnings.warn(
                f"{n_descriptors} descriptors gave {self.n_words_} of the {n_words} words asked "
                "for: add photos or lower n_words",
                stacklevel=3,
            )

    def _n_paths(self, vocabulary: Vocabulary) -> int:
        if self.paths is None:  # each layer is another chance to lose the nearest word
            return 8 * max(len(vocabulary.links), 1)
        return check_integer("paths", self.paths, high=_MOST_PATHS)

    def _size_for(self, n_descriptors: int) -> int:
        if not n_descriptors:
            raise InputError(
                "no photo has any features to learn words from: use larger photos with some texture"
            )
        return int(self.n_words or usual_size(n_descriptors))

    def _learn(self, points: Tensor, n_words: int, rng: np.random.Generator) -> Vocabulary:
        """Learn a vocabulary, on the points' device, from points mapped by `transform_`."""
        descriptors = as_numpy(self.transform_.inverse_transform(points))
        words = as_points(self.learn_words(descriptors, n_words, rng), "words", points.device, 1)
        if words.shape[1] != descriptors.shape[1]:
            raise InputError(
                f"{type(self).__name__}.learn_words gave words of {words.shape[1]} dimensions, "
                f"for descriptors of {descriptors.shape[1]}"
            )
        if points.dtype == torch.uint8:
            words = rounded_like(words.float().clamp(0, 255), points)
        return Vocabulary((Vectors(self.transform_.transform(words)),))

    def _check_loaded(self) -> None:
        self.vocabulary_.check(self.transform_.check(self.n_features_in_))

    def _sample(self, X: Bags | Array, rng: np.random.Generator) -> tuple[Tensor, int]:
        """Return the training sample of descriptors, and the number of words wanted."""
        if (bags := as_bags(X)) is not None:
            n_words = self._size_for(int(bags.counts.sum()))
            sample = bags.sample(n_words * self.samples_per_word, rng)
            return sample.whole(self._device_for(sample)).descriptors, n_words
        points = as_points(X, "descriptors", min_rows=1)
        n_words = self._size_for(len(points))
        drawn = draw_points(points, n_words * self.samples_per_word, rng)
        return to_device(drawn, self._device_for(drawn)), n_words
