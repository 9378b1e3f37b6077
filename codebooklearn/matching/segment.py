"""A segment is a batch of indexed photos. It never changes, so it is written to disk once.

It stays on the host, and may be memory-mapped from its file. A GPU receives only the posting lists
of the words that the queries contain.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.checks import check_intact
from codebooklearn.core.errors import DamagedModelError, InputError
from codebooklearn.core.memory import map_chunks
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows, offsets_of, search_sorted, where_true
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.score_postings import score_postings
from codebooklearn.matching.postings import Postings

Id = str | int


@register("segment")
@dataclass(frozen=True, eq=False)
class Segment:
    # Each photo's id is a row of JSON bytes, so that opening an index need not parse any of them.
    ids: NDArray[np.uint8]
    id_order: NDArray[np.int64]
    # The visual words that occur in this segment, in ascending order.
    words: Tensor
    lists: Postings  # a row for each of `words`
    # A row for each photo. It is kept only for photos that were indexed from descriptors.
    photos: Postings | None
    n_words: int
    file: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def build(cls, photos: Postings, keys: NDArray[np.bytes_], per_descriptor: bool) -> Self:
        of_all_words = photos.transposed()
        entries = of_all_words.entries
        words = entries.lengths.nonzero()[:, 0]
        occurring = SparseRows(
            offsets_of(entries.lengths[words]), entries.columns, entries.values, len(photos)
        )
        lists = Postings(occurring, of_all_words.codes, of_all_words.frames)
        ids = keys.view(np.uint8).reshape(len(keys), -1)
        return cls(
            ids,
            keys.argsort(),
            words.int(),
            lists,
            photos if per_descriptor else None,
            len(entries),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def nbytes(self) -> int:
        return self.lists.nbytes + (0 if self.photos is None else self.photos.nbytes)

    @property
    def keys(self) -> NDArray[np.bytes_]:
        return self.ids.view(f"S{self.ids.shape[1]}")[:, 0]

    def check_shapes(self, n_words: int, n_bits: int) -> None:
        """Check the shapes of a segment that was loaded from a file."""
        self.lists.check_shapes((len(self.words), len(self)), n_bits)
        if self.photos is not None:
            self.photos.check_shapes((len(self), n_words), n_bits)
        is_order = self.id_order.shape == (len(self),) and self.id_order.view(
            np.uint64
        ).max() < len(self)
        check_intact(is_order and self.n_words == n_words, "the ids of a segment")

    def find(self, keys: NDArray[np.bytes_]) -> NDArray[np.int64]:
        """Return the row of each key, or -1 if it is not in this segment."""
        in_order = np.searchsorted(self.keys, keys.astype(self.keys.dtype), sorter=self.id_order)
        rows = self.id_order[in_order.clip(max=len(self) - 1)]
        return np.where(self.keys[rows] == keys, rows, -1)

    def keeping(self, is_kept: NDArray[np.bool_]) -> Self:
        """Return a new segment with only some of the photos. Its lists need no sorting again."""
        self.lists.entries.check_entries()
        keep = torch.from_numpy(is_kept)
        lists = self.lists.where(keep[self.lists.entries.columns])
        lengths, new_rows = lists.entries.lengths, (keep.cumsum(0) - 1).int()
        entries = SparseRows(
            offsets_of(lengths[lengths > 0]),
            new_rows[lists.entries.columns],
            lists.entries.values,
            int(is_kept.sum()),
        )
        return type(self)(
            self.ids[is_kept],
            self.keys[is_kept].argsort(),
            self.words[lengths > 0],
            Postings(entries, lists.codes, lists.frames),
            None if self.photos is None else self.photos[where_true(keep)],
            self.n_words,
        )

    def photos_at(self, rows: NDArray[np.int64]) -> Postings:
        chosen = torch.from_numpy(rows)
        if self.photos is not None:
            return self.photos[chosen]
        self.lists.entries.check_entries()
        is_chosen = torch.zeros(len(self), dtype=torch.bool, device=chosen.device).index_fill_(
            0, chosen, True
        )
        entries = self.lists.entries.where(is_chosen[self.lists.entries.columns]).transposed[chosen]
        rows_of_words = SparseRows(
            entries.offsets, self.words[entries.columns], entries.values, self.n_words
        )
        rows_of_words.check_entries()
        return Postings.plain(rows_of_words)

    def scores(
        self, queries: Postings, words: Tensor, weights: Tensor, agreement: Tensor, multiply: bool
    ) -> Tensor:
        """Score the photos by `kernels.score_postings`. `words` are query columns, on the host."""
        if not len(self.words):
            return weights.new_zeros(len(queries), len(self))
        device = weights.device
        rows = search_sorted(self.words, words).clamp_(max=len(self.words) - 1)

        def scanned(lists: Postings, rows: Tensor, is_listed: Tensor) -> Tensor:
            entries = queries.entries
            named = SparseRows(entries.offsets, rows.int(), entries.values, len(lists))
            counted = weights * is_listed
            return score_postings(
                named, queries.codes, counted, lists.entries, lists.codes, agreement, multiply
            )

        is_listed = self.words[rows] == words
        if device.type == "cpu":
            return scanned(self.lists, rows, is_listed)

        needed, rows = rows.unique(return_inverse=True)
        rows = to_device(rows.where(is_listed, -1), device)

        def scanned_part(part: slice) -> Tensor:
            lists = self.lists[needed[part]].to(device)
            is_in_part = (rows >= part.start) & (rows < part.stop)
            return scanned(lists, (rows - part.start) * is_in_part, is_in_part)

        list_bytes = 2 * self.lists.nbytes / len(self.words)
        return reduce(torch.add, map_chunks(scanned_part, len(needed), list_bytes, device))


def as_id(value: Any) -> Id:
    if isinstance(value, str | PathLike):
        return str(value)
    if isinstance(value, Integral):
        return int(value)
    raise InputError(f"an id must be text or a whole number, not {value!r}")


def as_ids(values: Any) -> list[Id]:
    if isinstance(values, str | PathLike | Integral):
        return [as_id(values)]
    return [
        as_id(value)
        for value in (values.tolist() if isinstance(values, np.ndarray | Tensor) else values)
    ]


def keys_of(ids: Sequence[Id]) -> NDArray[np.bytes_]:
    return np.array([json.dumps(value) for value in ids], dtype=np.bytes_)


def ids_of(keys: Any) -> list[Id]:
    try:
        ids: list[Id] = json.loads(b"[" + b",".join(keys) + b"]")
    except ValueError:
        raise DamagedModelError("the ids are unreadable") from None
    check_intact(len(ids) == len(keys) and set(map(type, ids)) <= {str, int}, "the ids")
    return ids
