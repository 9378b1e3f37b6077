"""The base class of the encoders."""

from copy import copy
from typing import Any, ClassVar, Self

import torch
from sklearn.base import TransformerMixin, clone
from torch import Tensor

from codebooklearn.bags import Bag, Bags, Chunk, require_bags
from codebooklearn.codebooks.base import Codebook, supported_size
from codebooklearn.codebooks.kmeans import KMeansCodebook
from codebooklearn.core.arrays import Array, as_points, as_tensor, as_vectors, match_input_type
from codebooklearn.core.dense import DenseRows, Rows, gather
from codebooklearn.core.devices import CPU
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator, is_fitted, unfrozen
from codebooklearn.core.progress import counted, stage
from codebooklearn.core.sparse import SparseRows
from codebooklearn.similarity import similarity_named

_MOST_WORDS = 2000


class Encoder(TransformerMixin, Estimator):  # type: ignore[misc]
    """The base class of the stages that turn each photo's descriptors into one vector.

    To write your own encoder, subclass this class and define `encode_bag`, which encodes one photo.
    To work on many photos at once on the device, define `encode_chunk` instead. Both can use the
    fitted `codebook_`. Decorate the class with `register` to make it savable and selectable by
    name.

    Parameters
    ----------
    codebook : Codebook, default=None
        The visual words. A fitted codebook is used as it is, and an unfitted one is cloned and
        fitted. None means `default_codebook` or, inside a model, the model's codebook.
    device : str, default="auto"
        Where to compute: "auto", "cpu", "cuda" or "cuda:n". "auto" uses a supported GPU if there is
        one, unless the work is too small to gain from it.

    Attributes
    ----------
    similarity : {"intersection", "dot"}
        A class attribute that says how two vectors are compared. The default, "intersection", is
        histogram intersection and needs nonnegative values. "dot" is the dot product and allows any
        sign.
    uses_codebook : bool
        A class attribute, True by default. A subclass that needs no visual words sets it to False.
    default_codebook : Codebook
        A class attribute, `KMeansCodebook(None)` by default: what is fitted if none is given. It
        gets up to 2,000 words.
    codebook_ : Codebook or None
        The fitted codebook, or None if `uses_codebook` is False.
    n_words_ : int
        The number of visual words, or 1 without a codebook.
    n_features_in_ : int
        The number of dimensions of a descriptor.

    Examples
    --------
    This encoder records which visual words occur in a photo, however often they do.

    >>> import numpy as np
    >>> import codebooklearn as cl
    >>> class WordPresence(cl.Encoder):
    ...     similarity = "dot"
    ...
    ...     def encode_bag(self, bag):
    ...         vector = np.zeros(self.n_words_)
    ...         vector[self.codebook_.predict(bag.descriptors.numpy())] = 1
    ...         return vector / np.linalg.norm(vector)
    >>> bags = cl.Bags.from_arrays([[[0.0], [0.0], [9.0], [0.0]], [[9.0]]])
    >>> vectors = WordPresence(cl.KMeansCodebook(2)).fit_transform(bags).toarray()
    >>> [f"{value:.2f}" for value in vectors[0]]
    ['0.71', '0.71']
    """

    stage_group = "encoder"
    saved_fields: ClassVar[Any] = ("codebook_", "n_features_in_")
    similarity = "intersection"
    uses_codebook = True
    default_codebook: ClassVar[Codebook] = KMeansCodebook(None)
    codebook_kind: ClassVar[type] = Codebook
    codebook: Any = None
    _gives_dense: ClassVar[bool] = False

    def __init__(self, codebook: Codebook | None = None, *, device: str = "auto") -> None:
        self.codebook = codebook
        self.device = device

    def encode_bag(self, bag: Bag) -> Array:
        """Compute one photo's vector. A subclass defines either this method or `encode_chunk`.

        Parameters
        ----------
        bag : Bag
            The photo's descriptors and frames, as tensors on the CPU. The bag is never empty: a
            photo without descriptors gets a vector of zeros.

        Returns
        -------
        array-like of shape (n_words,) or (n_words, n_values)
            One value, or one row of values, for each visual word. If `uses_codebook` is False, it
            can be any flat vector. The shape must be the same for every photo.
        """
        raise NotImplementedError(f"{type(self).__name__} must define encode_bag or encode_chunk")

    def encode_chunk(self, chunk: Chunk) -> Array:
        """Compute the vectors of several photos. By default, this calls `encode_bag` for each.

        Parameters
        ----------
        chunk : Chunk
            The photos' descriptors and frames, on the device. Some photos may have no descriptors.

        Returns
        -------
        array, tensor or sparse matrix of shape (n_images, n_values * n_words)
            A row for each photo. Column c belongs to the visual word c modulo `n_words_`.
        """
        bags = chunk.bags()
        if vectors := [self._flat(self.encode_bag(bag)) for bag in bags if len(bag)]:
            shapes = {len(vector) for vector in vectors}
        else:  # every bag is empty, so a made-up descriptor is encoded to find the vectors' length
            made_up = Bag(torch.ones(1, self.n_features_in_), torch.ones(1, 4), (2, 2))
            shapes = {len(self._flat(self.encode_bag(made_up)))}
        if len(shapes) > 1:
            raise InputError(f"{type(self).__name__} gave vectors of the lengths {sorted(shapes)}")
        zeros, given = torch.zeros(shapes.pop(), device=CPU), iter(vectors)
        return torch.stack([next(given) if len(bag) else zeros for bag in bags] or [zeros])[
            : len(bags)
        ]

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter of the encoder or of its codebook is invalid."""
        similarity_named(self.similarity)
        if self.codebook is not None:
            unfrozen(self.codebook).check_settings()

    def fit(self, bags: Bags, y: object = None) -> Self:
        """Fit the codebook, unless it is fitted already or the encoder uses none.

        Parameters
        ----------
        bags : Bags
            The descriptors of the training photos.
        y : sequence of length n_images, default=None
            Labels or tags, which are passed to the codebook's `fit`.

        Returns
        -------
        Encoder
            The fitted encoder itself.
        """
        self.check_settings()
        self.codebook_: Any = None
        if self.uses_codebook:
            given = unfrozen(self.codebook)
            if given is None:
                n_words = self._usual_words(require_bags(bags))
                given = clone(self.default_codebook).set_params(n_words=n_words, device=self.device)
            # The copy keeps these words even if the caller fits their codebook again.
            self.codebook_ = (
                copy(given) if is_fitted(given) else clone(given).fit(require_bags(bags), y)
            )
        self.n_features_in_ = (
            self.codebook_.n_features_in_ if self.uses_codebook else require_bags(bags).n_dims
        )
        return self

    @property
    def n_words_(self) -> int:
        """The number of words that can be weighted, which is 1 without a codebook."""
        return int(self.codebook_.n_words_) if self.uses_codebook else 1

    def transform(self, bags: Bags) -> Array:
        """Encode each photo as one vector.

        Parameters
        ----------
        bags : Bags
            The descriptors of the photos.

        Returns
        -------
        sparse matrix or ndarray of shape (n_images, n_columns)
            A scipy CSR matrix, or an array for Fisher vectors and VLAD. It is a
            tensor if the bags were made from tensors.
        """
        bags = require_bags(bags)
        vectors = self._encode(bags, torch.float32)
        if isinstance(vectors, DenseRows) and not self._gives_dense:
            vectors = SparseRows.from_dense(vectors.values)
        example = vectors.values.new_empty(0, 0) if bags.gives_tensors else None
        if example is not None and not self._gives_dense:
            example = example.to_sparse()
        return match_input_type(vectors, example)

    def encode(self, bags: Bags) -> Rows:
        """Encode each photo, and leave the vectors on the device for the next stage of a model.

        Parameters
        ----------
        bags : Bags
            The descriptors of the photos.

        Returns
        -------
        SparseRows or DenseRows of shape (n_images, n_columns)
            The vectors that `transform` gives, in the library's own formats. Fisher vectors and
            VLAD are rounded to half precision.
        """
        return self._encode(bags, torch.float16 if self._gives_dense else torch.float32)

    def word_similarities(self, A: Array, B: Array) -> Array:
        """Compute how much each visual word contributes to the similarity of pairs of vectors.

        Parameters
        ----------
        A : array-like of shape (n_pairs, n_columns)
            The first vector of each pair, from this encoder.
        B : array-like of shape (n_pairs, n_columns)
            The second vector of each pair.

        Returns
        -------
        array of shape (n_pairs, n_words)
            The contribution of each word. Row i sums to the similarity of `A[i]` and `B[i]`.
        """
        self._check_fitted()
        left = as_points(A, "A").float()
        right = as_points(B, "B", left.device).float()
        if left.shape != right.shape or left.shape[1] % self.n_words_:
            raise InputError("A and B must be equally many vectors from this encoder")
        return match_input_type(
            similarity_named(self.similarity).by_word(left, right, self.n_words_), A
        )

    def _usual_words(self, bags: Bags) -> int:
        """Return the size for a codebook that sets none."""
        return supported_size(_MOST_WORDS, int(bags.counts.sum()))

    def _bytes_per_photo(self) -> int:
        """Return the scratch space that a photo takes, however few descriptors it has."""
        return 0

    def _encode(self, bags: Bags, dense_type: torch.dtype) -> Rows:
        self._check_fitted()

        def checked(chunk: Chunk) -> Rows:
            vectors = as_vectors(self.encode_chunk(chunk), self.similarity)
            if len(vectors) != len(chunk) or vectors.n_columns % self.n_words_:
                raise InputError(
                    f"for {len(chunk)} photos and {self.n_words_} words, {type(self).__name__} "
                    f"gave {len(vectors)} vectors of {vectors.n_columns} values: give each "
                    "photo the same number of values for each word"
                )
            is_dense = isinstance(vectors, DenseRows)
            return DenseRows.of(vectors.values.to(dense_type)) if is_dense else vectors

        with stage("encoding", len(bags)) as advance:
            parts = bags.map_chunks(checked, self._device_for(bags), self._bytes_per_photo())
            return gather(counted(parts, advance))

    def _flat(self, vector: Array) -> Tensor:
        values = as_tensor(vector, f"the vector of {type(self).__name__}", CPU).float()
        if self.uses_codebook and (values.ndim not in (1, 2) or len(values) != self.n_words_):
            raise InputError(
                f"{type(self).__name__}.encode_bag gave the shape {tuple(values.shape)}: give a "
                f"value or a row for each of {self.n_words_} words, or set uses_codebook = False"
            )
        return values.T.flatten() if values.ndim == 2 else values.flatten()
