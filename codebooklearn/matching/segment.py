"""A segment is a batch of indexed photos. It never changes, so it is written to disk once.

It stays on the host, and may be memory-mapped from its file. A GPU receives only the posting lists
of the words that the queries contain.
"""

import uuid
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.checks import check_intact
from codebooklearn.core.memory import map_chunks
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows, offsets_of, search_sorted, where_true
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.score_postings import score_postings
from codebooklearn.matching.ids import IdList
from codebooklearn.matching.postings import Postings

_MOST_WORDS_IN_A_TABLE = 2**18


@register("segment")
@dataclass(frozen=True, eq=False)
class Segment:
    ids: IdList
    # The visual words that occur in this segment, in ascending order.
    words: Tensor
    lists: Postings  # a row for each of `words`
    # A row for each photo. It is kept only for photos that were indexed from descriptors.
    photos: Postings | None
    n_words: int
    file: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def build(cls, photos: Postings, ids: IdList, per_descriptor: bool) -> Self:
        of_all_words = photos.transposed()
        entries = of_all_words.entries
        # With numpy, since torch's threads would wake for this and then spin beside our kernels.
        offsets = entries.offsets.numpy()
        words = torch.from_numpy(np.flatnonzero(offsets[1:] > offsets[:-1]))
        starts = torch.from_numpy(np.append(offsets[words.numpy()], offsets[-1]))
        occurring = SparseRows(starts, entries.columns, entries.values, len(photos))
        lists = Postings(occurring, of_all_words.codes, of_all_words.frames)
        return cls(ids, words.int(), lists, photos if per_descriptor else None, len(entries))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def nbytes(self) -> int:
        return self.lists.nbytes + (0 if self.photos is None else self.photos.nbytes)

    def check_shapes(self, n_words: int, n_bits: int) -> None:
        """Check the shapes of a segment that was loaded from a file."""
        self.lists.check_shapes((len(self.words), len(self)), n_bits)
        if self.photos is not None:
            self.photos.check_shapes((len(self), n_words), n_bits)
        self.ids.check()
        check_intact(self.n_words == n_words, "the words of a segment")

    def photos_per_word(self) -> NDArray[np.int32]:
        """Count the distinct photos in each list, in which they are in order."""
        photos, starts = self.lists.entries.columns.numpy(), self.lists.entries.offsets.numpy()[:-1]
        is_first = np.diff(photos, prepend=np.int32(-1)) != 0
        is_first[starts] = True
        return np.add.reduceat(is_first, starts, dtype=np.int32)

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
            self.words[lengths > 0],
            Postings(entries, lists.codes, lists.frames),
            None if self.photos is None else self.photos[where_true(keep)],
            self.n_words,
        )

    def photos_from_lists(self, rows: NDArray[np.int64]) -> Postings:
        """Find some photos' entries in the lists, in a segment that keeps no `photos`."""
        chosen = torch.from_numpy(rows)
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
        device, rows = weights.device, self._lists_of(words)

        def scanned(lists: Postings, rows: Tensor) -> Tensor:
            named = SparseRows(queries.entries.offsets, rows, queries.entries.values, len(lists))
            return score_postings(
                named, queries.codes, weights, lists.entries, lists.codes, agreement, multiply
            )

        if device.type == "cpu":
            return scanned(self.lists, rows)

        needed, places = rows.clamp(min=0).unique(return_inverse=True)
        places = to_device(places.where(rows >= 0, -1).int(), device)

        def scanned_part(part: slice) -> Tensor:
            is_in_part = (places >= part.start) & (places < part.stop)
            lists = self.lists[needed[part]].to(device)
            return scanned(lists, (places - part.start).where(is_in_part, -1))

        list_bytes = 2 * self.lists.nbytes / len(self.words)
        return reduce(torch.add, map_chunks(scanned_part, len(needed), list_bytes, device))

    def _lists_of(self, words: Tensor) -> Tensor:
        """Return the row of `lists` for each word, or -1 if no photo here has it."""
        if self.n_words <= _MOST_WORDS_IN_A_TABLE:
            return torch.from_numpy(self._list_of_each_word.take(words.numpy()))
        rows = search_sorted(self.words, words).clamp_(max=len(self.words) - 1)
        return rows.where(self.words[rows] == words, -1).int()

    @cached_property
    def _list_of_each_word(self) -> NDArray[np.int32]:
        words, rows = self.words.numpy(), np.full(self.n_words, -1, np.int32)
        check_intact(0 <= words.min() <= words.max() < self.n_words, "the words of a segment")
        rows[words] = np.arange(len(words))
        return rows
