"""Word weights for histograms with a spatial pyramid.

A word has the same weight in every cell. Since w min(a, b) = min(wa, wb), the weight is applied by
scaling the word's columns.
"""

from torch import Tensor

from codebooklearn.core.checks import check_integer
from codebooklearn.core.dense import DenseRows, Rows
from codebooklearn.core.errors import InputError
from codebooklearn.core.sparse import SparseRows, where_true


def count_words(histograms: Rows, n_words: int | None) -> int:
    """Return `n_words` after checking it, or the number of columns if it is None."""
    if n_words is None:
        return histograms.n_columns
    if histograms.n_columns % check_integer("n_words", n_words):
        raise InputError(
            f"{histograms.n_columns} columns are not whole cells of n_words={n_words}: "
            "give the size of the codebook that made the histograms"
        )
    return int(n_words)


def weigh(histograms: Rows, weights: Tensor, prune: bool = False) -> Rows:
    """Scale each word's columns. With `prune`, those of zero weight are left out altogether.

    The work is done on the device of the weights.
    """
    if isinstance(histograms, DenseRows):
        return _weigh_dense(histograms, weights.float(), prune)
    of_columns = weights.to(histograms.values.dtype).repeat(histograms.n_columns // len(weights))

    def scaled(part: SparseRows) -> SparseRows:
        weighted = part.with_values(part.values * of_columns.index_select(0, part.columns))
        return (
            weighted.keep_columns(of_columns > 0) if prune else weighted.where(weighted.values != 0)
        )

    return SparseRows.gather(histograms.map_chunks(scaled, weights.device))


def _weigh_dense(vectors: DenseRows, weights: Tensor, prune: bool) -> DenseRows:
    kept = where_true(weights > 0) if prune and weights.any() else slice(None)

    def scaled(part: DenseRows) -> DenseRows:
        by_word = part.dense().unflatten(1, (-1, len(weights)))[:, :, kept] * weights[kept]
        return DenseRows.of(by_word.flatten(1).to(vectors.values.dtype))

    return DenseRows.gather(vectors.map_chunks(scaled, weights.device))
