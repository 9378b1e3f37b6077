"""Binary descriptors on the CPU: their squared distances are counts of differing bits."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.nearest import SET_BIT, Vectors
from codebooklearn.kernels.simd import compiled, differing_bits, inlined, load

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
    best, keys = np.empty(ids.shape[1], np.int64), np.empty(len(words), np.int64)
    flat = words.reshape(-1)
    for row in order:
        point = load(points, 4 * row, 4)
        best[:] = worst = none
        for parent in parents[row]:
            if parent < 0:
                continue
            # Measuring has no branch, so the processor fetches many words at once.
            own = children[offsets[parent] : offsets[parent + 1]]
            for place in range(len(own)):
                word = np.int64(own[place])
                keys[place] = differing_bits(point, load(flat, 4 * word, 4)) << 32 | word
            for key in keys[: len(own)]:
                if key < worst:
                    worst = _insert(key, best)
        for rank, key in enumerate(best):
            ids[row, rank] = key & 0xFFFFFFFF if key < none else -1
            distances[row, rank] = SET_BIT**2 * (key >> 32) if key < none else np.inf


@inlined
def _insert(key: int, best: Any) -> Any:
    """Put a key among the sorted ones, unless another parent has led to it, and return the last."""
    is_new = True
    for held in best:
        is_new &= held != key
    if is_new:
        for place in range(len(best)):
            best[place], key = min(best[place], key), max(best[place], key)
    return best[-1]


def _is_binary(vectors: Tensor) -> bool:
    """The first row usually settles it."""
    is_short = vectors.dtype == torch.uint8 and vectors.shape[1] <= _N_BITS
    parts = (vectors[:1], vectors)
    return is_short and not any(
        np.bitwise_or.reduce(rows.numpy(), None) % SET_BIT for rows in parts
    )
