"""The entries of an inverted file.

Each entry has a visual word and a value, and may have a Hamming code and a keypoint's frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.checks import check_intact
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows, expand_runs, max_of_runs, offsets_of, where_true
from codebooklearn.core.transfers import to_device


@register("postings")
@dataclass(frozen=True, eq=False)
class Postings:
    """A row for each photo with its words as columns or, transposed, a row for each word.

    From histograms there is an entry for each word, and `codes` and `frames` have no columns. From
    descriptors there is one for each descriptor, so a column can repeat.
    """

    entries: SparseRows
    codes: Tensor
    frames: Tensor

    @classmethod
    def plain(cls, entries: SparseRows) -> Self:
        shape = (len(entries.values), 0)
        return cls(entries, entries.offsets.new_empty(shape), entries.values.new_empty(shape))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if len(part.codes)] or parts[:1]
        codes, frames = (
            torch.cat([getattr(part, name) for part in filled]) for name in ("codes", "frames")
        )
        return cls(SparseRows.stack([part.entries for part in parts]), codes, frames)

    @classmethod
    def of_rows(cls, chosen: Sequence[tuple[Self, int]]) -> Self:
        """Copy one row of each of some postings on the host, which may come from files."""
        slices = []
        for postings, row in chosen:
            offsets, *arrays = postings._arrays
            start, stop = offsets[row : row + 2].tolist()
            check_intact(0 <= start <= stop <= len(arrays[0]), "the offsets of the postings")
            slices.append([array[start:stop] for array in arrays])
        offsets = torch.from_numpy(np.cumsum([0, *(len(own[0]) for own in slices)]))
        filled = [own for own in slices if len(own[0])] or slices[
            :1
        ]  # an empty row may lack frames
        columns, values, codes, frames = (
            torch.from_numpy(np.concatenate(parts)) for parts in zip(*filled, strict=True)
        )
        (
            entries := SparseRows(offsets, columns, values, chosen[0][0].entries.n_columns)
        ).check_entries()
        return cls(entries, codes, frames)

    @cached_property
    def _arrays(self) -> list[Any]:
        return [part.numpy() for part in (*self.entries._tensors, self.codes, self.frames)]

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def nbytes(self) -> int:
        parts = (self.entries.columns, self.entries.values, self.codes, self.frames)
        return sum(part.nbytes for part in parts)

    def check_shapes(self, shape: tuple[int, int], n_bits: int) -> None:
        """Check postings that were loaded from a file, without reading their large arrays."""
        self.entries.check_shapes()
        n_entries = self.entries.numel()
        check_intact(
            (len(self), self.entries.n_columns) == shape
            and (self.codes.shape, self.codes.dtype) == ((n_entries, n_bits // 64), torch.int64)
            and self.entries.values.dtype == torch.float32
            and len(self.frames) == n_entries,
            "the shapes of the postings",
        )

    def __getitem__(self, rows: Tensor) -> Self:
        """Select rows of postings on the host. They may come from a file, so they are checked."""
        starts, ends = self.entries.offsets[rows], self.entries.offsets[rows + 1]
        is_span = (starts >= 0) & (starts <= ends) & (ends <= self.entries.numel())
        check_intact(is_span.all(), "the offsets of the postings")
        taken = self.take(expand_runs(starts, ends - starts)[1], offsets_of(ends - starts))
        taken.entries.check_entries()
        return taken

    def where(self, keep: Tensor) -> Self:
        kept = where_true(keep)
        return self.take(kept, torch.searchsorted(kept, self.entries.offsets))

    def take(self, picked: Tensor, offsets: Tensor) -> Self:
        """Select the entries at the indices `picked`, and cut them into rows at these offsets."""
        parts = (self.entries.columns, self.entries.values, self.codes, self.frames)
        columns, values, codes, frames = (part.index_select(0, picked) for part in parts)
        return type(self)(
            SparseRows(offsets, columns, values, self.entries.n_columns), codes, frames
        )

    def transposed(self) -> Self:
        """Swap rows and columns. The result has no frames."""
        if not self.codes.shape[1]:
            return self.plain(self.entries.transposed)
        picked = self.entries.with_values(
            torch.arange(len(self.codes), device=self.codes.device)
        ).transposed
        entries = picked.with_values(self.entries.values.index_select(0, picked.values))
        return type(self)(
            entries,
            self.codes.index_select(0, picked.values),
            self.frames.new_empty(len(self.frames), 0),
        )

    def to(self, device: torch.device) -> Self:
        codes, frames = to_device(self.codes, device), to_device(self.frames, device)
        return type(self)(self.entries.to(device), codes, frames)

    def bounding_boxes(self) -> tuple[Tensor, Tensor]:
        """Return the least and the greatest (x, y) of each photo's keypoints."""
        positions, offsets = self.frames[:, :2], self.entries.offsets
        return -max_of_runs(-positions, offsets), max_of_runs(positions.contiguous(), offsets)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_arrays"}

    def word_counts(self) -> SparseRows:
        """Count each photo's entries for each word."""
        return SparseRows.from_entries(
            self.entries.rows, self.entries.columns, (len(self), self.entries.n_columns)
        )
