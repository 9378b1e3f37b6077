"""How two encoded photos are compared.

Column c of a vector belongs to word c modulo the number of words. Either similarity is a sum over
the columns, and so over the words, which is why one QP can weigh the words of any encoding.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from codebooklearn.core.checks import check_choice
from codebooklearn.core.memory import in_chunks, map_chunks
from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.intersection import intersection
from codebooklearn.kernels.triplets import triplets


class Similarity(ABC):
    degree: int
    """Scaling both vectors' columns by s multiplies their terms by s to this power."""

    @abstractmethod
    def terms(self, left: Tensor, right: Tensor) -> Tensor:
        """Each column's term of the sum."""

    @abstractmethod
    def _all_pairs(self, left: SparseRows, right: SparseRows) -> Tensor: ...

    @abstractmethod
    def triplet_vectors(self, vectors: SparseRows, indices: Tensor, n_words: int) -> SparseRows:
        """For each (i, j, k), the similarity of i to j less that of i to k, word by word."""

    def matrix(self, vectors: SparseRows, references: SparseRows, device: torch.device) -> Tensor:
        """The similarity of all pairs, on `device`. References that are elsewhere go in chunks."""
        left = vectors.to(device)
        if references is vectors or references.device == device:
            return self._all_pairs(left, left if references is vectors else references)
        parts = references.map_chunks(lambda part: self._all_pairs(left, part), device)
        return torch.cat(list(parts), dim=1)

    def by_word(self, left: Tensor, right: Tensor, n_words: int) -> Tensor:
        """The similarity of each dense row of `left` to the same row of `right`, word by word."""
        return self.terms(left, right).view(len(left), -1, n_words).sum(1)

    def to_itself(self, vectors: SparseRows) -> Tensor:
        return vectors.with_values(vectors.values**self.degree).row_sums()

    def mean_to_itself(self, vectors: SparseRows) -> float:
        values = vectors.values
        return float(values.sum() if self.degree == 1 else values @ values) / len(vectors)

    def column_scales(self, weights: Tensor) -> Tensor:
        """What to scale a word's columns by, so that its terms are multiplied by its weight."""
        return weights if self.degree == 1 else weights.sqrt()


class Intersection(Similarity):
    """Σ min(a, b), for histograms."""

    degree = 1

    def terms(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.minimum(left, right)

    def _all_pairs(self, left: SparseRows, right: SparseRows) -> Tensor:
        return intersection(left, right)

    def triplet_vectors(self, vectors: SparseRows, indices: Tensor, n_words: int) -> SparseRows:
        return triplets(vectors, indices, n_words)


class DotProduct(Similarity):
    """Σ a·b, for vectors of any sign."""

    degree = 2

    def terms(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right

    def _all_pairs(self, left: SparseRows, right: SparseRows) -> Tensor:
        row_bytes = 32 * left.n_columns

        def against(others: slice) -> Tensor:
            panel = right[others].dense().T
            return in_chunks(
                lambda rows: left[rows].dense() @ panel, len(left), row_bytes, left.device
            ).T

        return in_chunks(against, len(right), row_bytes, left.device).T.contiguous()

    def triplet_vectors(self, vectors: SparseRows, indices: Tensor, n_words: int) -> SparseRows:
        dense = vectors.dense()

        def of(rows: slice) -> SparseRows:
            anchors, near, far = (dense[column] for column in indices[rows].T)
            return SparseRows.from_dense(self.by_word(anchors, near.sub_(far), n_words))

        parts = map_chunks(of, len(indices), 16 * vectors.n_columns, vectors.device)
        return SparseRows.stack(list(parts))


_SIMILARITIES = {"intersection": Intersection(), "dot": DotProduct()}


def similarity_named(name: str) -> Similarity:
    return _SIMILARITIES[check_choice("similarity", name, _SIMILARITIES)]
