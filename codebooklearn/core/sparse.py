"""Compressed sparse rows as three plain tensors, which the kernels of both devices can read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core import spill
from codebooklearn.core.checks import check_intact
from codebooklearn.core.memory import holding_budget, map_chunks
from codebooklearn.core.registry import register
from codebooklearn.core.transfers import kept_on, numbers_of, to_device


def offsets_of(lengths: Tensor) -> Tensor:
    """Where each run starts when runs of these lengths are laid end to end, then the total."""
    return torch.cat([lengths.new_zeros(1), lengths]).cumsum(0)


def search_sorted(ordered: Tensor, values: Tensor) -> Tensor:
    """For each value, how many of `ordered` are less."""
    if ordered.is_cpu:
        # torch's would wake its threads, which then spin on the cores that our kernels need.
        return torch.from_numpy(np.searchsorted(ordered.numpy(), values.numpy()))
    return torch.searchsorted(ordered, values)


def offsets_of_sorted(groups: Tensor, n_groups: int) -> Tensor:
    """Where each group starts in an ascending list of groups, then the total.

    Unlike `bincount`, this does not make the host wait for a GPU.
    """
    return search_sorted(
        groups, torch.arange(n_groups + 1, dtype=groups.dtype, device=groups.device)
    )


def where_true(mask: Tensor) -> Tensor:
    """The positions at which the flattened mask is true."""
    if mask.is_cpu:  # numpy finds them five times as quickly
        return torch.from_numpy(np.flatnonzero(mask.numpy()))
    return mask.flatten().nonzero()[:, 0]


def expand_runs(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For all of `start, ..., start + length - 1` in turn: the run's number, and the position."""
    runs = torch.repeat_interleave(lengths)
    shift = starts - offsets_of(lengths)[:-1]
    return runs, torch.arange(len(runs), device=runs.device) + shift[runs]


def sum_runs(values: Tensor, offsets: Tensor) -> Tensor:
    """Sums of consecutive rows. Unlike `index_add_`, it gives the same floats each time on CUDA."""
    if len(offsets) == 1 or values.numel() == 0:
        return values.new_zeros(len(offsets) - 1, *values.shape[1:])
    return torch.segment_reduce(values, "sum", offsets=offsets, unsafe=True)


def max_of_runs(values: Tensor, offsets: Tensor) -> Tensor:
    """The greatest of each run of floats, or minus infinity for an empty run."""
    if len(offsets) == 1 or values.numel() == 0:
        return values.new_full((len(offsets) - 1, *values.shape[1:]), -torch.inf)
    return torch.segment_reduce(values, "max", offsets=offsets, unsafe=True)


@register("sparse_rows")
@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row `i` holds `values[offsets[i]:offsets[i + 1]]`, at those `columns`, which ascend."""

    offsets: Tensor  # int64
    columns: Tensor  # int32
    values: Tensor
    n_columns: int

    @classmethod
    def from_dense(cls, dense: Tensor) -> Self:
        n_rows, n_columns = dense.shape
        if dense.is_cpu:  # numpy finds them five times as quickly
            cells = torch.from_numpy(np.flatnonzero(dense.numpy() != 0))
        else:
            cells = dense.flatten().nonzero()[:, 0]
        starts = torch.arange(n_rows + 1, device=dense.device) * n_columns
        offsets = torch.searchsorted(cells, starts)
        columns = cells - starts[:-1].repeat_interleave(offsets.diff(), output_size=len(cells))
        return cls(offsets, columns.int(), dense.flatten().index_select(0, cells), n_columns)

    @classmethod
    def from_entries(
        cls, rows: Tensor, columns: Tensor, shape: tuple[int, int], values: Tensor | None = None
    ) -> Self:
        """Sum the values at each (row, column), or count its repeats. The indices broadcast."""
        n_rows, n_columns = shape
        cells = (rows.long() * n_columns + columns).flatten()
        if values is None and n_rows * n_columns <= 8 * len(cells):  # cheaper than sorting
            return cls.from_dense(torch.bincount(cells, minlength=n_rows * n_columns).view(shape))
        cells, order = cells.sort(stable=True)
        cells, sums = cells.unique_consecutive(return_counts=True)
        if values is not None:
            sums = sum_runs(values.flatten()[order], offsets_of(sums))
        offsets = offsets_of_sorted(cells // n_columns, n_rows)
        return cls(offsets, (cells % n_columns).int(), sums, n_columns)

    @classmethod
    def identity(cls, size: int, device: torch.device) -> Self:
        offsets = torch.arange(size + 1, device=device)
        return cls(offsets, offsets[:-1].int(), torch.ones(size, device=device), size)

    @classmethod
    def of_groups(cls, groups: Tensor, n_groups: int) -> Self:
        """A row for each group, with a one at each place of `groups` that names it."""
        members = cls.identity(len(groups), groups.device)
        return cls(members.offsets, groups.int(), members.values, n_groups).transposed

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            offsets_of(torch.cat([part.lengths for part in parts])),
            torch.cat([part.columns for part in parts]),
            torch.cat([part.values for part in parts]),
            parts[0].n_columns,
        )

    @classmethod
    def gather(cls, parts: Iterable[Self]) -> Self:
        """`stack` for a stream of parts, which may not all fit in memory."""
        first = next(rest := iter(parts))
        lengths, columns, values = spill.concatenate(
            (part.lengths, part.columns, part.values) for part in chain([first], rest)
        )
        return cls(offsets_of(lengths), columns, values, first.n_columns)

    def map_chunks[Result](
        self, work: Callable[[Self], Result], device: torch.device
    ) -> Iterator[Result]:
        """Apply `work`, which may copy their entries a few times, to some rows at a time."""
        return map_chunks(
            lambda rows: work(self[rows].to(device)), len(self), 64 * self.mean_length, device
        )

    def check_shapes(self) -> None:
        """For rows from a file: the checks that read next to nothing."""
        check_intact(
            (self.offsets.dtype, self.columns.dtype) == (torch.int64, torch.int32)
            and self.offsets.ndim == self.columns.ndim == 1
            and self.columns.shape == self.values.shape
            and isinstance(self.n_columns, int)
            and len(self.offsets)
            and (int(self.offsets[0]), int(self.offsets[-1])) == (0, len(self.columns)),
            "the shapes of sparse rows",
        )

    def check_entries(self, ascending: bool = False) -> None:
        """For rows from a file: every index is in range and, if asked, each row's columns rise."""
        self.check_shapes()
        offsets, columns = self.offsets.numpy(), self.columns.numpy()
        check_intact((offsets[:-1] <= offsets[1:]).all(), "the offsets of sparse rows")
        is_in_range = not len(columns) or columns.view(np.uint32).max() < self.n_columns
        check_intact(is_in_range, "the columns of sparse rows")
        if ascending:  # a column may fall only where a row starts
            falls = np.flatnonzero(columns[1:] <= columns[:-1]) + 1
            check_intact(np.isin(falls, offsets).all(), "the columns of sparse rows")

    def numel(self) -> int:
        return len(self.values)

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __getitem__(self, rows: slice | Tensor | NDArray[np.int64]) -> Self:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            if (start, stop) == (0, len(self)):
                return self
            offsets = self.offsets[start : stop + 1]
            first, last = numbers_of(offsets[0], offsets[-1])
            return self._holding(slice(first, last), offsets - first)
        chosen = to_device(rows, self.device)
        lengths = self.offsets[chosen + 1] - self.offsets[chosen]
        return self._holding(expand_runs(self.offsets[chosen], lengths)[1], offsets_of(lengths))

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    @property
    def mean_length(self) -> float:
        return len(self.values) / max(len(self), 1)

    @property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.values))

    @cached_property
    def transposed(self) -> Self:
        if self.device.type == "cpu":  # scipy's counting sort is ten times as quick as torch's
            other = self.as_scipy().tocsc()
            parts = (other.indptr.astype(np.int64), other.indices, other.data)
            offsets, rows, values = map(torch.from_numpy, parts)
        else:
            columns, order = self.columns.sort(stable=True)
            offsets = offsets_of_sorted(columns, self.n_columns)
            rows, values = self.rows[order], self.values[order]
        return type(self)(offsets.long(), rows.int(), values, len(self))

    def as_scipy(self) -> scipy.sparse.csr_matrix:
        parts = (part.cpu().numpy() for part in (self.values, self.columns, self.offsets))
        return scipy.sparse.csr_matrix(tuple(parts), shape=(len(self), self.n_columns))

    def to(self, device: torch.device) -> Self:
        if device == self.device:
            return self
        offsets, columns, values = (to_device(part, device) for part in self._tensors)
        return type(self)(offsets, columns, values, self.n_columns)

    def kept_on(self, device: torch.device) -> Self:
        """A model's unchanging rows, on `device` if there is room to keep them there."""
        if device == self.device or 8 * self.numel() > holding_budget(device):
            return self
        offsets, columns, values = (kept_on(part, device) for part in self._tensors)
        return type(self)(offsets, columns, values, self.n_columns)

    def with_values(self, values: Tensor) -> Self:
        return type(self)(self.offsets, self.columns, values, self.n_columns)

    def where(self, keep: Tensor) -> Self:
        """Only the entries at which `keep` is true."""
        kept = where_true(keep)
        return self._holding(kept, torch.searchsorted(kept, self.offsets))

    def keep_columns(self, keep: Tensor) -> Self:
        """Only the columns at which `keep` is true, numbered afresh."""
        kept = self.where(keep[self.columns])
        renumbered = (keep.cumsum(0) - 1).int()[kept.columns]
        return replace(kept, columns=renumbered, n_columns=int(keep.sum()))

    def row_sums(self) -> Tensor:
        return sum_runs(self.values, self.offsets)

    def dense(self) -> Tensor:
        dense = self.values.new_zeros(len(self), self.n_columns)
        dense[self.rows, self.columns] = self.values
        return dense

    @property
    def _tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.offsets, self.columns, self.values

    def _holding(self, entries: slice | Tensor, offsets: Tensor) -> Self:
        return type(self)(offsets, self.columns[entries], self.values[entries], self.n_columns)
