"""The list of an index's segments, which records the photos it holds. It stays on the host."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.codebooks.base import usual_size
from codebooklearn.core.arrays import Integers
from codebooklearn.core.checks import check_intact
from codebooklearn.core.devices import CPU
from codebooklearn.core.errors import InputError
from codebooklearn.core.memory import holding_budget
from codebooklearn.core.registry import register
from codebooklearn.data.stamps import no_stamps
from codebooklearn.matching.ids import Id, IdList, ids_of, keys_of
from codebooklearn.matching.postings import Postings
from codebooklearn.matching.segment import Segment
from codebooklearn.storage.folders import mapped_from_disk

# A query visits every segment, so a run of this many is merged, unless it has too many entries.
_MERGE_RUN, _MOST_MERGED, _BYTES_TO_MERGE_AN_ENTRY = 4, 2_000_000, 256
_SMALL = 250_000  # a segment of fewer entries is not worth a temporary file
# With this many words, few unrelated descriptors of two photos share one.
_ENOUGH_WORDS = 4096


@register("segment_list")
@dataclass(frozen=True, eq=False)
class SegmentList:
    """The segments of an index, in order. Rows of photos are numbered on through all of them.

    Every change returns a new list, so a change that fails has no effect, and a search that is
    under way is not disturbed.
    """

    segments: tuple[Segment, ...]
    removed: Integers
    # For each word, the number of photos that contain it, not counting removed photos.
    frequencies: Tensor

    def __len__(self) -> int:
        return int(self.edges[-1]) - len(self.removed)

    @cached_property
    def edges(self) -> Integers:
        return np.cumsum([0, *map(len, self.segments)])

    @cached_property
    def crowding(self) -> float:
        """The number of words that these photos need, as a multiple of the number there are."""
        return min(usual_size(self.n_entries), _ENOUGH_WORDS) / len(self.frequencies)

    @cached_property
    def n_entries(self) -> int:
        """The number of postings, not counting removed photos."""
        n_removed = self.photos_at(self.removed).entries.numel() if len(self.removed) else 0
        return sum(segment.lists.entries.numel() for segment in self.segments) - n_removed

    @property
    def rows(self) -> Integers:
        return np.setdiff1d(np.arange(self.edges[-1]), self.removed, assume_unique=True)

    def check(self, n_bits: int) -> None:
        """Check a list that was loaded from a file. Large arrays are checked later, when used."""
        for segment in self.segments:
            segment.check_shapes(len(self.frequencies), n_bits)
        check_intact(
            ((self.removed >= 0) & (self.removed < self.edges[-1])).all(), "removed photos"
        )

    def find(self, ids: Sequence[Id]) -> Integers:
        """Return the row of each id, or -1 if it is not in the index."""
        keys, rows = keys_of(ids), np.full(len(ids), -1)
        for first, segment in zip(self.edges, self.segments, strict=False):
            if (is_found := (local_rows := segment.ids.find(keys)) >= 0).any():
                is_found &= ~np.isin(first + local_rows, self.removed)
                rows[is_found] = first + local_rows[is_found]
        return rows

    def locate(self, ids: Sequence[Id]) -> Integers:
        """Return the row of each id. It is an error if an id is repeated or missing."""
        check_distinct(ids)
        rows = self.find(ids)
        if (rows < 0).any():
            raise InputError(
                f"{ids[int(rows.argmin())]!r} is not in the index: give an id as it was added"
            )
        return rows

    def check_new(self, ids: Sequence[Id]) -> None:
        check_distinct(ids)
        if ((rows := self.find(ids)) >= 0).any():
            raise InputError(
                f"{ids[int(rows.argmax())]!r} is already in the index: remove it first, or "
                "use another id"
            )

    def ids_at(self, rows: Integers) -> list[Id]:
        keys = np.empty(len(rows), object)
        for segment, is_own, local_rows in self._by_segment(rows):
            keys[is_own] = self.segments[segment].ids.keys[local_rows]
        return ids_of(keys)

    def stamps_at(self, rows: Integers) -> Integers:
        stamps = no_stamps(len(rows))
        for segment, is_own, local_rows in self._by_segment(rows):
            stamps[is_own] = self.segments[segment].ids.all_stamps[local_rows]
        return stamps

    def photos_at(self, rows: Integers) -> Postings:
        """Return the entries of one or more photos, in the order of `rows`."""
        if self.segments[0].photos is not None:
            numbers = np.searchsorted(self.edges, rows, side="right") - 1
            sources: Any = (self.segments[number].photos for number in numbers.tolist())
            return Postings.of_rows(
                list(zip(sources, (rows - self.edges[numbers]).tolist(), strict=True))
            )
        shares = list(self._by_segment(rows))
        stacked = Postings.stack(
            [self.segments[number].photos_from_lists(own) for number, _, own in shares]
        )
        order = np.concatenate([np.flatnonzero(is_own) for _, is_own, _ in shares])
        return stacked if (np.diff(order) > 0).all() else stacked[torch.from_numpy(order.argsort())]

    def frames_at(self, row: int) -> NDArray[np.float32]:
        segment = int(np.searchsorted(self.edges, row, side="right")) - 1
        photos = self.segments[segment].photos
        assert photos is not None
        start, stop = photos.entries.offsets.numpy()[row - self.edges[segment] :][:2]
        return photos.frames.numpy()[start:stop]

    def relabelled(self, rows: Integers, ids: Sequence[Id], stamps: Integers) -> Self:
        """Give these photos other ids and stamps."""
        # A removed photo gives up its id, since a photo of the same segment may be taking it.
        rows, names = np.append(rows, self.removed), [*ids, *[None] * len(self.removed)]
        stamps, segments = np.vstack([stamps, no_stamps(len(self.removed))]), list(self.segments)
        for number, is_own, local_rows in self._by_segment(rows):
            if is_own[: len(ids)].any():
                own = list(compress(names, is_own))
                changed = segments[number].ids.changed(local_rows, own, stamps[is_own])
                segments[number] = replace(segments[number], ids=changed)
        return replace(self, segments=tuple(segments))

    def with_photos(
        self,
        photos: Postings,
        ids: Sequence[Id],
        per_descriptor: bool,
        stamps: Integers | None = None,
    ) -> Self:
        if not len(photos):
            return self
        segment = self._within_budget(Segment.build(photos, IdList.of(ids, stamps), per_descriptor))
        frequencies = self.frequencies.numpy().copy()
        frequencies[segment.words.numpy()] += segment.photos_per_word()
        return type(self)((*self.segments, segment), self.removed, torch.from_numpy(frequencies))

    def without(self, rows: Integers) -> Self:
        if not len(rows):
            return self
        words = self.photos_at(rows).word_counts().columns
        gone = torch.bincount(words, minlength=len(self.frequencies)).int()
        return type(self)(self.segments, np.union1d(self.removed, rows), self.frequencies - gone)

    def erased(self) -> Self:
        """Rebuild the segments that hold removed photos, without those photos."""
        segments = []
        for first, segment in zip(self.edges, self.segments, strict=False):
            is_kept = ~np.isin(first + np.arange(len(segment)), self.removed)
            if is_kept.all():
                segments.append(segment)
            elif is_kept.any():
                segments.append(self._within_budget(segment.keeping(is_kept)))
        return type(self)(tuple(segments), self.removed[:0], self.frequencies)

    def tidied(self) -> Self:
        """Merge the last few segments while the first of them is no larger than the rest together.

        The segments then shrink geometrically, so they are few, and an entry is seldom copied.
        """
        sizes = [len(each) + len(each.lists.codes) for each in self.segments[-_MERGE_RUN:]]
        most = min(_MOST_MERGED, holding_budget(CPU) // _BYTES_TO_MERGE_AN_ENTRY)
        if len(sizes) < _MERGE_RUN or not 2 * sizes[0] <= sum(sizes) <= most:
            return self
        return self.merged_from(len(self.segments) - _MERGE_RUN).tidied()

    def merged_from(self, first: int) -> Self:
        """Merge the segments from index `first` on into one, dropping their removed photos."""
        boundary = self.edges[first]
        earlier = type(self)(
            self.segments[:first], self.removed[self.removed < boundary], self.frequencies
        )
        rows = np.setdiff1d(np.arange(boundary, self.edges[-1]), self.removed)
        if not len(rows):
            return earlier
        per_descriptor = self.segments[first].photos is not None
        rebuilt = earlier.with_photos(
            self.photos_at(rows), self.ids_at(rows), per_descriptor, self.stamps_at(rows)
        )
        return type(self)(rebuilt.segments, rebuilt.removed, self.frequencies)

    def _by_segment(self, rows: Integers) -> Iterator[tuple[int, NDArray[np.bool_], Integers]]:
        """Yield each segment that has any of the rows, which those are, and their rows in it."""
        numbers = np.searchsorted(self.edges, rows, side="right") - 1
        for number in np.unique(numbers).tolist():
            is_own = numbers == number
            yield number, is_own, rows[is_own] - self.edges[number]

    def _within_budget(self, segment: Segment) -> Segment:
        """Move a new segment to a temporary file, if memory has no room for it."""
        n_bytes = sum(each.nbytes for each in (*self.segments, segment))
        has_room = n_bytes <= holding_budget(CPU) or len(segment.lists.codes) < _SMALL
        return segment if has_room else mapped_from_disk(segment)


def check_distinct(ids: Sequence[Id]) -> None:
    if len(set(ids)) < len(ids):
        raise InputError(
            f"the id {Counter(ids).most_common(1)[0][0]!r} is repeated: give each once"
        )
