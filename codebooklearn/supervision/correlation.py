"""The matrix W of Cao et al., through which related tags support each other."""

from collections.abc import Mapping

import numpy as np
import torch

from codebooklearn.core.arrays import Array, Integers, as_tensor
from codebooklearn.core.errors import InputError
from codebooklearn.core.sparse import SparseRows
from codebooklearn.supervision.senses import doubtful_tags
from codebooklearn.supervision.wordnet import choose_senses, wordnet_similarity

# Wu-Palmer similarity is high even for unrelated nouns, so only what exceeds this counts.
_UNRELATED = 0.7


def correlation_of(
    names: list[str],
    correlation: str | Array,
    senses: Mapping[str, str] | None,
    device: torch.device,
) -> tuple[SparseRows | None, dict[str, str | None]]:
    """Return the matrix W between the tags, or None for the identity, and the senses chosen."""
    chosen: dict[str, str | None] = {}
    if correlation is None or not names:
        return None, chosen
    if isinstance(correlation, str):
        if correlation not in ("wordnet", "wordnet_raw"):
            raise InputError(
                f"unknown correlation {correlation!r}: choose wordnet, wordnet_raw, None or a "
                "matrix"
            )
        chosen = choose_senses(names, senses)
        similarity = wordnet_similarity(names, senses)
        if correlation == "wordnet":
            # A wrong sense would lend a tag the looks of unrelated things. So a doubtful tag is
            # related only to the other words for its sense, such as its plural.
            doubtful = doubtful_tags(names, senses)
            is_sure = np.array([name not in doubtful for name in names])
            similarity *= np.outer(is_sure, is_sure) | (similarity == 1)
            similarity = ((similarity - _UNRELATED) / (1 - _UNRELATED)).clip(0, 1) ** 2
            chosen |= dict.fromkeys(doubtful)
        matrix = torch.as_tensor(similarity, dtype=torch.float32, device=device)
    else:
        matrix = as_tensor(correlation, "the correlation", device).float()
        if (
            matrix.shape != (len(names),) * 2
            or (matrix < 0).any()
            or not torch.allclose(matrix, matrix.T)
        ):
            raise InputError(
                f"the correlation must be a symmetric, nonnegative {len(names)} x {len(names)} "
                "matrix, with the tags in sorted order"
            )
    return SparseRows.from_dense(matrix), chosen


def first_synonyms(correlation: SparseRows | None, n_tags: int) -> Integers:
    """For each tag, return the first one that is fully correlated with it, which may be itself."""
    firsts = np.arange(n_tags)
    if correlation is not None:
        pairs = correlation.where(correlation.values >= 1 - 1e-6).as_scipy().tocoo()
        np.minimum.at(firsts, pairs.row, pairs.col)
    return firsts
