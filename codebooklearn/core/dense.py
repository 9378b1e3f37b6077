"""Dense rows, such as Fisher vectors, with the part of `SparseRows`' interface that stages use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from codebooklearn.core import spill
from codebooklearn.core.checks import check_intact
from codebooklearn.core.memory import holding_budget, in_chunks, map_chunks
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import kept_on, to_device

BLOCK = 64
"""The number of packed columns that share a scale."""

TOP_LEVEL = 7  # four bits hold the levels -7 to 7
_FEWEST_COLUMNS_PACKED = 4096


@register("dense_rows")
@dataclass(frozen=True, eq=False)
class DenseRows:
    """A matrix of floats or, if it has `scales`, of values that are packed into four bits each.

    Packing adds about 1% of noise to a row's energy. In a dot product of thousands of columns that
    averages out, so a model can keep its training vectors in an eighth of the space.
    """

    values: Tensor
    n_columns: int
    scales: Tensor | None = None

    @classmethod
    def of(cls, matrix: Tensor) -> Self:
        return cls(matrix, matrix.shape[1])

    @classmethod
    def gather(cls, parts: Iterable[Self]) -> Self:
        """Stack a stream of unpacked parts, which may not all fit in memory."""
        first = next(rest := iter(parts))
        (values,) = spill.concatenate([part.values.flatten()] for part in chain([first], rest))
        return cls.of(values.view(-1, first.n_columns))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Stack parts that are on one device, and all packed or all unpacked."""
        scales = [part.scales for part in parts if part.scales is not None]
        values = torch.cat([part.values for part in parts])
        return cls(values, parts[0].n_columns, torch.cat(scales) if scales else None)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Tensor | NDArray[np.int64]) -> Self:
        if isinstance(rows, slice) and rows.indices(len(self))[:2] == (0, len(self)):
            return self
        chosen = rows if isinstance(rows, slice) else to_device(rows, self.device)
        return self._mapped(lambda part: part[chosen])

    def numel(self) -> int:
        return len(self) * self.n_columns

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def mean_length(self) -> float:
        return self.n_columns

    def to(self, device: torch.device) -> Self:
        return self if device == self.device else self._mapped(lambda part: to_device(part, device))

    def kept_on(self, device: torch.device) -> Self:
        """A model's unchanging rows, on `device` if there is room to keep them there."""
        if device == self.device or self.values.nbytes > holding_budget(device):
            return self
        return self._mapped(lambda part: kept_on(part, device))

    def map_chunks[Result](
        self, work: Callable[[Self], Result], device: torch.device
    ) -> Iterator[Result]:
        """Apply `work`, which may copy them as floats a few times, to some rows at a time."""
        return map_chunks(
            lambda rows: work(self[rows].to(device)), len(self), 32 * self.n_columns, device
        )

    def dense(self, start: int = 0, stop: int | None = None) -> Tensor:
        """Return these columns as float32. If the rows are packed, `start` must begin a block."""
        stop = self.n_columns if stop is None else min(stop, self.n_columns)
        if self.scales is None:
            return self.values[:, start:stop].float()
        blocks = slice(start // BLOCK, -(-stop // BLOCK))
        pairs = self.values.unflatten(1, (-1, BLOCK // 2))[:, blocks]
        levels = torch.cat([pairs & 15, pairs >> 4], dim=2).float().sub_(TOP_LEVEL)
        return levels.mul_(self.scales[:, blocks, None]).flatten(1)[:, : stop - start]

    def as_scipy(self) -> scipy.sparse.csr_matrix:
        return scipy.sparse.csr_matrix(self.dense().cpu().numpy())

    def packed(self) -> Self:
        """Return the rows in four bits a value, unless they are too short for that to be safe."""
        if self.scales is not None or self.n_columns < _FEWEST_COLUMNS_PACKED:
            return self

        def pack(rows: slice) -> tuple[Tensor, Tensor]:
            blocks = pad(self[rows].dense(), (0, -self.n_columns % BLOCK)).unflatten(1, (-1, BLOCK))
            scales = blocks.abs().amax(2, keepdim=True).clamp_(min=1e-30) / TOP_LEVEL
            low, high = (blocks / scales).round_().add_(TOP_LEVEL).byte().chunk(2, dim=2)
            return (low | high << 4).flatten(1), scales[..., 0]

        values, scales = in_chunks(pack, len(self), 64 * self.n_columns, self.device)
        return replace(self, values=values, scales=scales)

    def check_entries(self, ascending: bool = False) -> None:
        """For rows from a file: the shapes agree."""
        n_blocks, scales = -(-self.n_columns // BLOCK), self.scales
        shape = (len(self), self.n_columns if scales is None else n_blocks * BLOCK // 2)
        has_scales = scales is None or scales.shape == (len(self), n_blocks)
        check_intact(self.values.shape == shape and has_scales, "the shapes of dense rows")

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        scales = None if self.scales is None else change(self.scales)
        return replace(self, values=change(self.values), scales=scales)


type Rows = SparseRows | DenseRows
"""The vectors of some photos: sparse for histograms, and dense for most other encodings."""


def gather(parts: Iterable[Any]) -> Rows:
    """Stack a stream of rows of one kind. Past the memory budget, they are kept on disk."""
    first = next(rest := iter(parts))
    gathered: Rows = first.gather(chain([first], rest))
    return gathered


def stack(parts: Sequence[Rows], device: torch.device) -> Rows:
    """Stack rows on a device. Dense ones are unpacked, to the type of the last part."""
    last = parts[-1]
    if isinstance(last, SparseRows):
        return gather(part.to(device) for part in parts)
    return gather(
        unpacked
        for part in parts
        for unpacked in part.map_chunks(
            lambda some: DenseRows.of(some.dense().to(last.values.dtype)), device
        )
    )
