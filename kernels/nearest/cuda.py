"""Tensor-core products, with each point's best words kept in registers. Bytes go through int8.

A candidate is one int64: its distance's bits, and then its id. Candidates therefore order as the
answers must, with ties going to the lowest id.
"""

from typing import cast

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from codebooklearn.kernels.nearest import Vectors, by_sorting, signed

BYTE_TILING = {"POINTS": 128, "WORDS": 128, "num_warps": 8, "num_stages": 3}
FLOAT_TILING = {"POINTS": 128, "WORDS": 64, "DEPTH": 32, "num_warps": 8, "num_stages": 2}
_MOST_IN_REGISTERS = 32
_NO_WORD = tl.constexpr(0x7F800000_7FFFFFFF)  # at an infinite distance
_TAKEN = tl.constexpr(2**31 - 1)


def nearest(points: Tensor, words: Vectors, k: int) -> tuple[Tensor, Tensor]:
    if k > _MOST_IN_REGISTERS:
        return by_sorting(points, words, k)
    is_bytes = points.dtype == torch.uint8
    if "cuda" not in words.prepared:
        words.prepared["cuda"] = (_byte_tiles if is_bytes else _float_tiles)(words.vectors)
    vectors, norms = cast(tuple[Tensor, Tensor], words.prepared["cuda"])
    ids = points.new_empty((len(points), k), dtype=torch.int32)
    distances = points.new_empty((len(points), k), dtype=torch.float32)
    kernel, tiling = (of_bytes, BYTE_TILING) if is_bytes else (of_floats, FLOAT_TILING)
    kernel[(triton.cdiv(len(points), tiling["POINTS"]),)](
        points.contiguous(), vectors, norms, ids, distances, len(points), len(vectors),
        N_DIMS=points.shape[1], PADDED_DIMS=vectors.shape[1], K=k,
        SLOTS=triton.next_power_of_2(k), **tiling,
    )  # fmt: skip
    return ids, distances


def _byte_tiles(words: Tensor) -> tuple[Tensor, Tensor]:
    """The centred words in whole tiles, and for each, |w|² · WORDS + its place in its tile."""
    centred, tile = signed(words), BYTE_TILING["WORDS"]
    n_spare, n_dims = -len(words) % tile, max(triton.next_power_of_2(words.shape[1]), 32)
    places = torch.arange(len(words), dtype=torch.int32, device=words.device) % tile
    norms = pad(centred.square().sum(1).int() * tile + places, (0, n_spare), value=_TAKEN.value)
    return pad(centred.to(torch.int8), (0, n_dims - words.shape[1], 0, n_spare)), norms


def _float_tiles(words: Tensor) -> tuple[Tensor, Tensor]:
    """The words in whole tiles, and their squared norms."""
    n_spare = -len(words) % FLOAT_TILING["WORDS"]
    norms = pad(words.square().sum(1), (0, n_spare), value=torch.inf)
    return pad(words, (0, -words.shape[1] % FLOAT_TILING["DEPTH"], 0, n_spare)), norms


@triton.jit(do_not_specialize=["n_points", "n_words"])
def of_bytes(
    points, words, norms, ids, distances, n_points, n_words,
    N_DIMS: tl.constexpr, PADDED_DIMS: tl.constexpr, K: tl.constexpr, SLOTS: tl.constexpr,
    POINTS: tl.constexpr, WORDS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    dimensions = tl.arange(0, PADDED_DIMS)
    tile = _load_points(points, rows, dimensions, n_points, N_DIMS, 128)
    tile = (tile ^ 128).to(tl.int8, bitcast=True)  # flipping the top bit subtracts 128
    own_norms = tl.sum(tile.to(tl.int32) * tile.to(tl.int32), 1)
    best = _no_words(POINTS, SLOTS, K)
    places = tl.arange(0, WORDS)
    for first in range(0, n_words, WORDS):
        start = words + tl.cast(first, tl.int64) * PADDED_DIMS
        panel = tl.load(start + places[None, :] * PADDED_DIMS + dimensions[:, None])
        # |w|² - 2 x·w is under 2²⁴ in size, which leaves the low bits of an int32 for the word's
        # place. One multiply-add and one minimum for each pair then find the score and the word.
        products = tl.dot(tile, panel, out_dtype=tl.int32)
        keys = tl.load(norms + first + places)[None, :] - 2 * WORDS * products
        for _ in range(K):
            least = tl.min(keys, 1)
            place = least & (WORDS - 1)
            distance = ((least - place) // WORDS + own_norms).to(tl.float32)
            best = _with_word(best, distance, first + place)
            if K > 1:
                keys = tl.where(keys == least[:, None], _TAKEN, keys)
    _store_in_order(best, ids + rows * K, distances + rows * K, rows < n_points, K, SLOTS)


@triton.jit(do_not_specialize=["n_points", "n_words"])
def of_floats(
    points, words, norms, ids, distances, n_points, n_words,
    N_DIMS: tl.constexpr, PADDED_DIMS: tl.constexpr, K: tl.constexpr, SLOTS: tl.constexpr,
    POINTS: tl.constexpr, WORDS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    own_norms = tl.zeros((POINTS,), tl.float32)
    for start in range(0, PADDED_DIMS, DEPTH):
        values = _load_points(points, rows, start + tl.arange(0, DEPTH), n_points, N_DIMS, 0)
        own_norms += tl.sum(values * values, 1)
    best = _no_words(POINTS, SLOTS, K)
    for first in range(0, n_words, WORDS):
        columns = first + tl.arange(0, WORDS)
        products = tl.zeros((POINTS, WORDS), tl.float32)
        for start in range(0, PADDED_DIMS, DEPTH):
            dimensions = start + tl.arange(0, DEPTH)
            tile = _load_points(points, rows, dimensions, n_points, N_DIMS, 0)
            panel = tl.load(
                words + columns[None, :].to(tl.int64) * PADDED_DIMS + dimensions[:, None]
            )
            products = tl.dot(tile, panel, products, input_precision="tf32x3")
        scores = tl.load(norms + columns)[None, :] - 2 * products
        for _ in range(K):
            least = tl.min(scores, 1)
            word = tl.min(tl.where(scores == least[:, None], columns[None, :], n_words), 1)
            best = _with_word(best, tl.abs(tl.maximum(least + own_norms, 0.0)), word)
            if K > 1:
                scores = tl.where(columns[None, :] == word[:, None], float("inf"), scores)
    _store_in_order(best, ids + rows * K, distances + rows * K, rows < n_points, K, SLOTS)


@triton.jit
def _load_points(points, rows, dimensions, n_points, N_DIMS: tl.constexpr, PADDING: tl.constexpr):
    inside = (rows[:, None] < n_points) & (dimensions[None, :] < N_DIMS)
    return tl.load(points + rows[:, None] * N_DIMS + dimensions[None, :], inside, PADDING)


@triton.jit
def _no_words(POINTS: tl.constexpr, SLOTS: tl.constexpr, K: tl.constexpr):
    """Slots differ, so that one at a time is the worst. Spare ones hold -1, and never are."""
    slots = tl.arange(0, SLOTS)[None, :] + tl.zeros((POINTS, SLOTS), tl.int64)
    return tl.where(slots < K, _NO_WORD - slots, -1)


@triton.jit
def _with_word(best, distance, word):
    """Put each point's candidate in the place of its worst one, if it is better."""
    candidate = (distance.to(tl.int32, bitcast=True).to(tl.int64) << 32 | word)[:, None]
    return tl.where(best == tl.max(best, 1)[:, None], tl.minimum(best, candidate), best)


@triton.jit
def _store_in_order(best, ids, distances, is_point, K: tl.constexpr, SLOTS: tl.constexpr):
    best = tl.where(tl.arange(0, SLOTS)[None, :] < K, best, _NO_WORD)
    for rank in range(K):
        least = tl.min(best, 1)
        tl.store(ids + rank, least.to(tl.int32), is_point)
        distance = (least >> 32).to(tl.int32).to(tl.float32, bitcast=True)
        tl.store(distances + rank, distance, is_point)
        best = tl.where(best == least[:, None], _NO_WORD, best)
