"""Each point's nearest words, exactly."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from codebooklearn.core.memory import in_chunks
from codebooklearn.core.ranking import smallest
from codebooklearn.core.registry import register
from codebooklearn.kernels.dispatch import primitive

MAX_BYTE_DIMS = 256
"""Up to this many dimensions, squared distances between bytes are exact in float32."""

SET_BIT = 128
"""A binary descriptor has a byte of 0 or this for each bit. It keeps float32 distances exact."""


@register("vectors")
@dataclass(frozen=True, eq=False)
class Vectors:
    """Words or points to search among, uint8 or float32, and what is computed once for them."""

    vectors: Tensor

    def __len__(self) -> int:
        return len(self.vectors)

    @cached_property
    def prepared(self) -> dict[str, object]:
        """A variant's own layout of the vectors, under its name."""
        return {}


def signed(vectors: Tensor) -> Tensor:
    """Floats, with bytes centred so that their products stay exact in float32."""
    return vectors.float() - 128 if vectors.dtype == torch.uint8 else vectors


@primitive
def nearest(points: Tensor, words: Vectors, k: int) -> tuple[Tensor, Tensor]:
    """Ids (int32) and squared distances of the `k <= len(words)` nearest words, nearest first.

    Points and words share a dtype. Ties go to the lowest id, and bytes give the same answer on
    every device.
    """
    return by_sorting(points, words, k)


def by_sorting(points: Tensor, words: Vectors, k: int) -> tuple[Tensor, Tensor]:
    vectors = signed(words.vectors)
    norms = vectors.square().sum(1)

    def search(rows: slice) -> tuple[Tensor, Tensor]:
        chunk = signed(points[rows])
        partial, ids = smallest(torch.addmm(norms, chunk, vectors.T, alpha=-2), k)
        return ids.int(), (partial + chunk.square().sum(1, keepdim=True)).clamp_(min=0)

    return in_chunks(search, len(points), 32 * len(words), points.device)
