"""Binary descriptors such as ORB's, whose bytes each pack eight unrelated comparisons."""

import numpy as np
import torch
from torch import Tensor

from codebooklearn.kernels.nearest import SET_BIT

_LENGTHS, _FEWEST_ROWS, _MOST_ROWS = range(16, 65), 40, 2048
_BALANCED, _MOST_REPEATS, _LOW_TO_HIGH = (0.25, 0.75), 0.1, 0.3


def are_packed_bits(descriptors: Tensor) -> bool:
    """Tell packed bits from bytes that are numbers.

    A number's lowest bits are noise, while its highest ones go with those of the other numbers in
    the descriptor. Packed bits are as correlated at one end of a byte as at the other.
    """
    n_rows, n_bytes = descriptors.shape
    if descriptors.dtype != torch.uint8 or n_bytes not in _LENGTHS or n_rows < _FEWEST_ROWS:
        return False
    sample = descriptors[:: n_rows // _MOST_ROWS + 1].cpu()
    # Sparse histograms and flat patches have correlated low bits too, through their equal values.
    is_balanced = _BALANCED[0] < (sample >= 128).float().mean() < _BALANCED[1]
    if not is_balanced or (sample[:, 1:] == sample[:, :-1]).float().mean() > _MOST_REPEATS:
        return False
    chance = 1 / len(sample)
    low, high = (_mean_squared_correlation(sample >> bit & 1) - chance for bit in (0, 7))
    return low > max(_LOW_TO_HIGH * high, chance / 2)


def unpacked(descriptors: Tensor) -> Tensor:
    """A byte of 0 or `SET_BIT` for each bit, so that squared distances follow Hamming distances."""
    if descriptors.is_cpu:  # numpy is ten times as quick
        array = np.unpackbits(descriptors.byte().numpy(), 1, bitorder="little")
        return torch.from_numpy(array * SET_BIT)
    shifts = torch.arange(8, dtype=torch.uint8, device=descriptors.device)
    return (descriptors.to(torch.uint8)[:, :, None] >> shifts & 1).flatten(1).mul_(SET_BIT)


def packed(points: Tensor) -> Tensor:
    """The descriptors that are nearest to points among unpacked ones."""
    bits: Tensor = (points > SET_BIT / 2).unflatten(1, (-1, 8))
    return (bits.byte() << torch.arange(8, device=points.device)).sum(2).byte()


def _mean_squared_correlation(bits: Tensor) -> float:
    squares = bits.float().T.corrcoef().nan_to_num().square().fill_diagonal_(0)
    return float(squares.sum()) / (len(squares) * (len(squares) - 1))
