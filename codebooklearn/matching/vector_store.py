"""A vector and some tags for each photo of a collection, in parts that never change."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.arrays import Integers
from codebooklearn.core.checks import check_intact
from codebooklearn.core.dense import DenseRows
from codebooklearn.core.devices import CPU
from codebooklearn.core.memory import holding_budget
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows, offsets_of
from codebooklearn.core.transfers import to_device
from codebooklearn.matching.ids import Id, IdList
from codebooklearn.similarity import DotProduct
from codebooklearn.storage.folders import mapped_from_disk

# A part is written again when it loses a photo, so it must not be large. Parts that are smaller
# than this are merged as they come, so that there are never many.
PART_SIZE = 1024


@register("vector_part")
@dataclass(frozen=True, eq=False)
class VectorPart:
    id_list: IdList
    vectors: DenseRows
    tags: list[list[str]] | None  # None if none of the photos has any
    file: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, ids: Sequence[Id], vectors: DenseRows, tags: list[list[str]]) -> Self:
        return cls(IdList.of(ids), vectors, tags if any(tags) else None)

    def __len__(self) -> int:
        return len(self.id_list)

    @property
    def ids(self) -> list[Id]:
        return self.id_list.values

    @property
    def all_tags(self) -> list[list[str]]:
        return self.tags or [[]] * len(self)


@register("vector_store")
@dataclass(frozen=True, eq=False)
class VectorStore:
    """The parts stay on the host. Every change returns a new store."""

    parts: tuple[VectorPart, ...] = ()

    @cached_property
    def ids(self) -> list[Id]:
        return [name for part in self.parts for name in part.ids]

    @cached_property
    def tags(self) -> list[list[str]]:
        return [own for part in self.parts for own in part.all_tags]

    def tag_rows(self, tags: tuple[str, ...]) -> SparseRows:
        """Return photos x `tags`, with a row of unit length for each photo that has any."""
        if tags not in self._tag_rows:
            numbers = {tag: number for number, tag in enumerate(tags)}
            rows = [sorted(numbers[tag] for tag in own if tag in numbers) for own in self.tags]
            lengths = to_device([*map(len, rows)], CPU)
            columns = to_device([number for row in rows for number in row], CPU, torch.int32)
            values = lengths.float().rsqrt().repeat_interleave(lengths)
            self._tag_rows[tags] = SparseRows(offsets_of(lengths), columns, values, len(tags))
        return self._tag_rows[tags]

    @cached_property
    def _tag_rows(self) -> dict[tuple[str, ...], SparseRows]:
        return {}

    def check(self, n_columns: int) -> None:
        for part in self.parts:
            part.vectors.check_entries()
            lengths = {len(part), len(part.vectors), len(part.all_tags)}
            check_intact(
                len(lengths) == 1 and part.vectors.n_columns == n_columns, "the photos' vectors"
            )

    def with_photos(self, ids: Sequence[Id], vectors: DenseRows, tags: list[list[str]]) -> Self:
        if not ids:
            return self
        parts, new = list(self.parts), VectorPart.of(ids, vectors, tags)
        # Only parts of like size are merged, so that each photo is copied just a few times.
        while parts and len(parts[-1]) <= min(2 * len(new), PART_SIZE - len(new)):
            last = parts.pop()
            joined = DenseRows.concatenate([last.vectors, new.vectors])
            new = VectorPart.of(last.ids + new.ids, joined, last.all_tags + new.all_tags)
        n_bytes = sum(part.vectors.values.nbytes for part in parts)
        is_spilled = n_bytes > holding_budget(CPU) // 4 and len(new) >= PART_SIZE // 2
        return type(self)((*parts, mapped_from_disk(new) if is_spilled else new))

    def without(self, ids: Iterable[Id]) -> Self:
        gone, parts = set(ids), []
        for part in self.parts:
            kept = [row for row, name in enumerate(part.ids) if name not in gone]
            if len(kept) == len(part):
                parts.append(part)
            elif kept:
                names, tags = [part.ids[row] for row in kept], part.all_tags
                vectors = part.vectors[np.array(kept)]
                parts.append(VectorPart.of(names, vectors, [tags[row] for row in kept]))
        return type(self)(tuple(parts))

    def renamed(self, new_ids: Mapping[Id, Id]) -> Self:
        parts = [
            part
            if new_ids.keys().isdisjoint(part.ids)
            else replace(part, id_list=IdList.of([new_ids.get(name, name) for name in part.ids]))
            for part in self.parts
        ]
        return type(self)(tuple(parts))

    def retagged(self, tags: Mapping[Id, list[str]]) -> Self:
        parts = [
            part
            if not tags or tags.keys().isdisjoint(part.ids)
            else replace(part, tags=list(map(tags.get, part.ids, part.all_tags)))
            for part in self.parts
        ]
        return type(self)(tuple(parts))

    def vectors_at(self, rows: Integers) -> DenseRows:
        """Return the vectors of one or more rows, which must ascend."""
        edges = np.cumsum([0, *(len(part) for part in self.parts)])
        shares = np.split(rows, np.searchsorted(rows, edges[1:-1]))
        return DenseRows.concatenate(
            [
                part.vectors[own - first]
                for part, own, first in zip(self.parts, shares, edges, strict=False)
            ]
        )

    def products(self, queries: Tensor) -> Tensor:
        """Return queries x photos, on the queries' device."""
        rows, device = DenseRows.of(queries), queries.device
        parts = [
            DotProduct().matrix(rows, part.vectors.kept_on(device), device) for part in self.parts
        ]
        return torch.cat([queries[:, :0], *parts], dim=1)
