"""Hamming embedding: a short binary code of a descriptor's residual from its visual word."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags import Chunk
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows, offsets_of_sorted
from codebooklearn.core.transfers import kept_on
from codebooklearn.kernels.binarize_residuals import binarize_residuals
from codebooklearn.matching.postings import Postings

_BURST_DAMPING = 0.25
_SIFT_RESIDUAL = 12  # how far, in the mean, a descriptor lies from a plane through its word
_REACH = 0.42  # codes that differ in a greater share of their bits do not agree at all


@register("hamming_embedding")
@dataclass(frozen=True, eq=False)
class HammingEmbedding:
    """Each bit tells on which side of a random hyperplane through its word a descriptor lies."""

    normals: Tensor

    @classmethod
    def draw(cls, n_dims: int, n_bits: int, rng: np.random.Generator) -> Self:
        # Orthogonal hyperplanes give more independent bits. Descriptors with fewer dimensions than
        # there are bits need several orthogonal sets.
        shape = (n_bits // n_dims + 1, n_dims, min(n_dims, n_bits))
        normals = np.hstack(list(np.linalg.qr(rng.standard_normal(shape)).Q))[:, :n_bits]
        return cls(torch.from_numpy(np.ascontiguousarray(normals, np.float32)))

    @property
    def n_bits(self) -> int:
        return self.normals.shape[1]

    def agreement_on(self, device: torch.device) -> Tensor:
        """Return the weight of a pair of descriptors for each Hamming distance of their codes."""
        return kept_on(self._agreement, device)

    @cached_property
    def _agreement(self) -> Tensor:
        share = torch.arange(self.n_bits + 1, device="cpu") / max(self.n_bits, 1)
        return (1 - 2 * share) ** 2 * (share <= _REACH)

    def postings(
        self, chunk: Chunk, codebook: Codebook, n_assignments: int
    ) -> tuple[Postings, Tensor]:
        """Return entries for each descriptor's nearest words, and a mask of the very nearest."""
        words = codebook.assign(chunk.descriptors, min(n_assignments, codebook.n_words_))
        descriptors, ranks = (words >= 0).nonzero(as_tuple=True)
        # A word that a photo repeats, as in a row of windows, is weaker evidence each time it
        # occurs (burstiness), so its entries get lower values.
        keys = chunk.image_index * codebook.n_words_ + words[:, 0]
        _, groups, repeats = keys.unique(return_inverse=True, return_counts=True)
        values = repeats[groups].float() ** -_BURST_DAMPING
        offsets = offsets_of_sorted(chunk.image_index[descriptors], len(chunk))
        entries = SparseRows(
            offsets, words[descriptors, ranks], values[descriptors], codebook.n_words_
        )
        codes = self._codes(chunk.descriptors, descriptors, entries.columns, codebook)
        return Postings(entries, codes, chunk.frames.index_select(0, descriptors)), ranks == 0

    def rebuilt(self, postings: Postings, codebook: Codebook) -> Tensor:
        """Estimate the SIFT descriptors of some entries: each word, plus the side of each plane."""
        device = postings.codes.device
        words = kept_on(codebook.vocabulary_.words.vectors, device)[postings.entries.columns]
        sides = (postings.codes[:, :, None] >> torch.arange(64, device=device) & 1).flatten(1)
        normals = kept_on(self.normals, device)
        step = _SIFT_RESIDUAL * min(1, len(normals) / self.n_bits)
        return (words + step * (2.0 * sides - 1) @ normals.T).round_().clamp_(0, 255).byte()

    def _codes(self, points: Tensor, rows: Tensor, words: Tensor, codebook: Codebook) -> Tensor:
        if not len(rows) or not self.n_bits:
            return rows.new_empty(len(rows), self.n_bits // 64)
        vectors, normals = (
            kept_on(part, points.device)
            for part in (codebook.vocabulary_.words.vectors, self.normals)
        )
        return binarize_residuals(
            codebook.transform_.transform(points), rows, vectors, words, normals
        )
