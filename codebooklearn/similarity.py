"""How two encoded photos are compared.

Column c of a vector belongs to word c modulo the number of words. Either similarity is a sum over
the columns, and so over the words, which is why one QP can weigh the words of any encoding.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from codebooklearn.core.checks import check_choice
from codebooklearn.core.dense import BLOCK, DenseRows, Rows
from codebooklearn.core.memory import chunk_budget, in_chunks
from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.intersection import intersection
from codebooklearn.kernels.packed_products import packed_products
from codebooklearn.kernels.triplets import triplets

_FEW_ROWS = 16  # for so few, unpacking the others would take longer than the product
_FEWEST_ROWS_HALVED = 600


class Similarity(ABC):
    degree: int
    """Scaling both vectors' columns by s multiplies their terms by s to this power."""

    @abstractmethod
    def terms(self, left: Tensor, right: Tensor) -> Tensor:
        """Each column's term of the sum."""

    @abstractmethod
    def _all_pairs(self, left: Any, right: Any) -> Tensor: ...

    @abstractmethod
    def triplet_vectors(self, vectors: Any, indices: Tensor, n_words: int) -> SparseRows:
        """For each (i, j, k), the similarity of i to j less that of i to k, word by word."""

    def matrix(self, vectors: Rows, references: Rows, device: torch.device) -> Tensor:
        """The similarity of all pairs, on `device`. References that are elsewhere go in chunks."""
        left = vectors.to(device)
        if references is vectors or references.device == device:
            return self._all_pairs(left, left if references is vectors else references)
        parts = references.map_chunks(lambda part: self._all_pairs(left, part), device)
        return torch.cat(list(parts), dim=1)

    def by_word(self, left: Tensor, right: Tensor, n_words: int) -> Tensor:
        """The similarity of each dense row of `left` to the same row of `right`, word by word."""
        return self.terms(left, right).view(len(left), -1, n_words).sum(1)

    def to_itself(self, vectors: Rows) -> Tensor:
        """The similarity of each row to itself."""
        if isinstance(vectors, SparseRows):
            return vectors.with_values(vectors.values**self.degree).row_sums()
        parts = vectors.map_chunks(lambda part: part.dense().norm(dim=1).square(), vectors.device)
        return torch.cat(list(parts))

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

    def _all_pairs(self, left: Rows, right: Rows) -> Tensor:
        if isinstance(left, DenseRows) and isinstance(right, DenseRows):
            return _gram(left) if left is right else _products(left, right)
        row_bytes = 32 * left.n_columns

        def against(others: slice) -> Tensor:
            panel = right[others].dense().T
            return in_chunks(
                lambda rows: left[rows].dense() @ panel, len(left), row_bytes, left.device
            ).T

        return in_chunks(against, len(right), row_bytes, left.device).T.contiguous()

    def triplet_vectors(self, vectors: Rows, indices: Tensor, n_words: int) -> SparseRows:
        matrix = (
            vectors.values
            if isinstance(vectors, DenseRows) and vectors.scales is None
            else vectors.dense()
        )
        n_rows, (anchors, near, far) = len(matrix), indices.T
        # A matrix product is about a hundred times as quick for each pair as fetching two rows.
        if n_rows**2 > 200 * len(indices):

            def of_triplets(rows: slice) -> Tensor:
                own, first, second = (matrix[column].float() for column in indices[rows].T)
                return self.by_word(own, first.sub_(second), n_words)

            deltas = in_chunks(of_triplets, len(indices), 16 * matrix.shape[1], matrix.device)
            return SparseRows.from_dense(deltas)

        def of_words(words: slice) -> Tensor:
            blocks = (
                matrix.view(n_rows, -1, n_words)[:, :, words].permute(2, 0, 1).contiguous().float()
            )
            grams = (blocks @ blocks.mT).flatten(1)
            return grams[:, anchors * n_rows + near] - grams[:, anchors * n_rows + far]

        word_bytes = 8 * n_rows * (n_rows + matrix.shape[1] // n_words) + 16 * len(indices)
        return SparseRows.from_dense(
            in_chunks(of_words, n_words, word_bytes, matrix.device).T.contiguous()
        )


def _products(left: DenseRows, right: DenseRows) -> Tensor:
    """Sum over slabs of columns, so that only a slab is ever unpacked to float32."""
    if 0 < len(left) <= _FEW_ROWS and right.scales is not None and right.values.is_cpu:
        return packed_products(left.dense(), right)
    products = torch.zeros(len(left), len(right), device=left.device)
    n_fitting = chunk_budget(left.device) // (64 * max(len(left) + len(right), 1))
    step = max(n_fitting // BLOCK, 8) * BLOCK
    for start in range(0, left.n_columns, step):
        products.addmm_(left.dense(start, start + step), right.dense(start, start + step).T)
    return products


def _gram(rows: DenseRows) -> Tensor:
    """The products of the rows with each other. Those below the diagonal blocks are copied."""
    if len(rows) < _FEWEST_ROWS_HALVED:
        return _products(rows, rows)
    top, bottom = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    corner = _products(top, bottom)
    return torch.cat([torch.cat([_gram(top), corner], 1), torch.cat([corner.T, _gram(bottom)], 1)])


_SIMILARITIES = {"intersection": Intersection(), "dot": DotProduct()}


def similarity_named(name: str) -> Similarity:
    return _SIMILARITIES[check_choice("similarity", name, _SIMILARITIES)]
