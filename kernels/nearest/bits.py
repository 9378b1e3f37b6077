"""Binary descriptors on the CPU: their squared distances are counts of differing bits."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.nearest import SET_BIT, Vectors
from codebooklearn.kernels.simd import compiled, count_bits

_N_BITS = 256  # which is the most that bytes have


def are_bits(points: Tensor, words: Vectors) -> bool:
    if "bits" not in words.prepared:
        words.prepared["bits"] = packed(words.vectors) if _is_binary(words.vectors) else None
    return words.prepared["bits"] is not None and _is_binary(points)


def packed(vectors: Tensor) -> Any:
    """Each row as four integers."""
    bits = np.zeros((len(vectors), _N_BITS // 8), np.uint8)
    bits[:, : -(-vectors.shape[1] // 8)] = np.packbits(vectors.numpy(), axis=1)
    return bits.view(np.int64)


def every_word(n_points: int, n_words: int) -> tuple[Tensor, SparseRows]:
    """Parents and links with which a step of a beam search is an exact search."""
    links = SparseRows.from_dense(torch.ones(1, n_words, device="cpu"))
    return torch.zeros(n_points, 1, dtype=torch.int32, device="cpu"), links


@compiled
def step_by_bits(
    points: Any, parents: Any, offsets: Any, children: Any, words: Any,
    order: Any, ids: Any, distances: Any,
) -> None:  # fmt: skip
    """`beam` on packed rows. A key, a count of bits and then an id, orders as answers do."""
    none = (_N_BITS + 1) << 32
    best = np.empty(ids.shape[1], np.int64)
    for row in order:
        a, b, c, d = points[row]
        best[:] = worst = none
        for parent in parents[row]:
            if parent < 0:
                continue
            for entry in range(np.uint64(offsets[parent]), np.uint64(offsets[parent + 1])):
                word = children[entry]
                n_bits = count_bits(a ^ words[word, 0]) + count_bits(b ^ words[word, 1])
                n_bits += count_bits(c ^ words[word, 2]) + count_bits(d ^ words[word, 3])
                key = n_bits << 32 | np.int64(word)
                if key < worst:
                    place = 0
                    while best[place] < key:
                        place += 1
                    if best[place] != key:  # another parent may have led to it already
                        for later in range(len(best) - 1, place, -1):
                            best[later] = best[later - 1]
                        best[place] = key
                        worst = best[-1]
        for rank, key in enumerate(best):
            ids[row, rank] = key & 0xFFFFFFFF if key < none else -1
            distances[row, rank] = SET_BIT**2 * (key >> 32) if key < none else np.inf


def _is_binary(vectors: Tensor) -> bool:
    """The first row usually settles it."""
    is_short = vectors.dtype == torch.uint8 and vectors.shape[1] <= _N_BITS
    parts = (vectors[:1], vectors)
    return is_short and not any((rows.numpy() & SET_BIT - 1).any() for rows in parts)
