"""Top-k selection in which ties go to the lowest id on every device, and scores of rankings."""

import re
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def smallest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` smallest float32 values of each row, in order, and their columns."""
    if k == 1:
        least, columns = values.min(dim=-1, keepdim=True)
        return least, columns
    # `topk` orders ties arbitrarily, so rank unique integers: the float's bits, then the column.
    bits = (values + 0.0).view(torch.int32)  # adding zero turns -0.0 into 0.0
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32
    keys |= torch.arange(values.shape[-1], device=values.device)
    columns = keys.topk(min(k, values.shape[-1]), largest=False).indices
    return values.gather(-1, columns), columns


def largest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` largest float32 values of each row, in order, and their columns."""
    negated, columns = smallest(-values, k)
    return -negated, columns


def natural_order(name: str) -> list[str | int]:
    """A key by which frame9 sorts before frame10."""
    return [
        int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", name))
    ]


def precisions_of_hits(hits: NDArray[Any]) -> NDArray[np.float64]:
    """The average precision of each whole ranking, given as a row that marks its relevant ranks."""
    precisions = hits * hits.cumsum(1) / np.arange(1, hits.shape[1] + 1)
    return np.asarray(precisions.sum(1) / hits.sum(1).clip(min=1))
