"""One row at a time is unpacked, so it stays in the cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.dense import BLOCK, TOP_LEVEL, DenseRows
from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.simd import compiled, load, splat, total

_HALF = BLOCK // 2  # the low four bits of a block's bytes hold its first half


def packed_products(queries: Tensor, rows: DenseRows) -> Tensor:
    assert rows.scales is not None
    padded = np.pad(queries.numpy(), [(0, 0), (0, -rows.n_columns % BLOCK)])
    inputs = (np.ascontiguousarray(padded), rows.values.contiguous().numpy(), rows.scales.numpy())
    out = np.empty((len(queries), len(rows)), np.float32)
    split_over_threads(
        lambda start, stop: _multiply(*inputs, start, stop, out), len(rows), len(rows) * padded.size
    )
    return torch.from_numpy(out)


@compiled
def _multiply(queries: Any, pairs: Any, scales: Any, start: int, stop: int, out: Any) -> None:
    lows, highs = np.empty(pairs.shape[1], np.float32), np.empty(pairs.shape[1], np.float32)
    for row in range(start, stop):
        for place, pair in enumerate(pairs[row]):
            lows[place] = np.int32((pair & 15) - TOP_LEVEL)
            highs[place] = np.int32((pair >> 4) - TOP_LEVEL)
        for number, query in enumerate(queries):
            sums = splat(0, _HALF)
            for block in range(len(query) // BLOCK):
                first = load(lows, block * _HALF, _HALF) * load(query, block * BLOCK, _HALF)
                second = load(highs, block * _HALF, _HALF) * load(
                    query, block * BLOCK + _HALF, _HALF
                )
                sums += splat(scales[row, block], _HALF) * (first + second)
            out[number, row] = total(sums)
