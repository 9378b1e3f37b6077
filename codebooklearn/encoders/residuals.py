"""What Fisher vectors and VLAD share: a block of residuals for each word, and its normalisation."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from codebooklearn.bags import Bags, Chunk, require_bags
from codebooklearn.core.checks import check_number
from codebooklearn.core.errors import InputError
from codebooklearn.encoders.base import Encoder

# Intra-normalisation divides a block by its length plus this share of the photo's mean length, so
# that a word which a photo barely touches is not blown up.
_DAMPING = 0.1
# Words that are learnt from a few photos fit only those, so their share beside a global descriptor
# grows with the number of photos.
_MOST_LOCAL_SHARE, _PHOTOS_FOR_HALF = 0.3, 30


class ResidualEncoder(Encoder, ABC):
    """The base of encoders that sum how a photo's descriptors deviate from their visual words."""

    saved_fields: ClassVar[Any] = ("n_global_dims_", "global_weight_")
    similarity = "dot"
    _gives_dense = True
    power: float
    intra_normalization: float
    global_weight: float | None

    @abstractmethod
    def _blocks(self, chunk: Chunk) -> Tensor:
        """Return the raw sums, with shape (n_images, n_words, n_values)."""

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        super().check_settings()
        check_number("power", self.power, 0.01, 1)
        check_number("intra_normalization", self.intra_normalization, 0, 1)
        if self.global_weight is not None:
            check_number("global_weight", self.global_weight, 0, 1)

    def fit(self, bags: Bags, y: object = None) -> Self:
        """Fit the codebook, unless it is fitted already.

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
        super().fit(bags, y)
        bags = require_bags(bags)
        usual = 1 - _MOST_LOCAL_SHARE * len(bags) / (len(bags) + _PHOTOS_FOR_HALF)
        self.global_weight_ = usual if self.global_weight is None else float(self.global_weight)
        self.n_global_dims_ = bags.n_global_dims if self.global_weight_ else 0
        return self

    def encode_chunk(self, chunk: Chunk) -> Tensor:
        """Compute the vectors of several photos.

        Parameters
        ----------
        chunk : Chunk
            The photos' descriptors and frames, on the device.

        Returns
        -------
        Tensor of shape (n_images, n_values * n_words)
            A vector of unit length for each photo, or zeros for a photo without descriptors.
        """
        blocks = self._blocks(chunk)
        if self.power != 1:  # this evens out bursts of one texture (Perronnin et al. 2010)
            blocks = blocks.abs().pow_(self.power).copysign_(blocks)
        if self.intra_normalization:  # and so does this (Arandjelović and Zisserman 2013)
            lengths = blocks.norm(dim=2, keepdim=True)
            lengths += _DAMPING * lengths.mean(1, keepdim=True)
            blocks /= lengths.clamp_(min=1e-30) ** self.intra_normalization
        vectors = normalize(blocks.mT.flatten(1), eps=1e-30)
        return self._with_global(vectors, chunk) if self.n_global_dims_ else vectors

    def _with_global(self, vectors: Tensor, chunk: Chunk) -> Tensor:
        """Append the global descriptors, padded so that every word has as many columns."""
        given = chunk.global_descriptors
        if given is None and not len(chunk.descriptors):
            given = vectors.new_zeros(len(chunk), self.n_global_dims_)
        if given is None or given.shape[1] != self.n_global_dims_:
            raise InputError(
                f"this encoder was fitted on global descriptors of {self.n_global_dims_} "
                "dimensions: give bags that have them, or fit it with global_weight=0"
            )
        whole = pad(normalize(given), (0, -self.n_global_dims_ % self.n_words_))
        parts = [(1 - self.global_weight_) ** 0.5 * vectors, self.global_weight_**0.5 * whole]
        return torch.cat(parts, dim=1)

    def _bytes_per_photo(self) -> int:
        return 32 * self.n_words_ * min(self.n_features_in_, 256)
