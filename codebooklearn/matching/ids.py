"""The ids of indexed photos, and the stamps by which their files are recognised."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.arrays import Integers
from codebooklearn.core.checks import check_intact
from codebooklearn.core.errors import DamagedModelError, InputError
from codebooklearn.core.registry import register
from codebooklearn.data.stamps import no_stamps

Id = str | int
Keys = NDArray[np.bytes_]


@register("id_list")
@dataclass(frozen=True, eq=False)
class IdList:
    """The ids of a batch of photos. They have their own file, so a new name rewrites little."""

    # Each id is a row of JSON bytes, so that opening an index need not parse any of them.
    texts: NDArray[np.uint8]
    order: Integers
    stamps: Integers | None  # None if none of the photos has one
    file: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, ids: Sequence[Id | None] | Keys, stamps: Integers | None = None) -> Self:
        keys = ids if isinstance(ids, np.ndarray) else keys_of(ids)
        texts = keys.view(np.uint8).reshape(len(keys), -1)
        return cls(texts, keys.argsort(), stamps if stamps is not None and stamps.any() else None)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return self.of(self.keys[rows], self.all_stamps[rows])

    @property
    def keys(self) -> Keys:
        return self.texts.view(f"S{self.texts.shape[1]}")[:, 0]

    @cached_property
    def values(self) -> list[Id]:
        return ids_of(self.keys)

    @property
    def all_stamps(self) -> Integers:
        return no_stamps(len(self)) if self.stamps is None else self.stamps

    def find(self, keys: Keys) -> Integers:
        """Return the row of each key, or -1 if it is not in this list."""
        in_order = np.searchsorted(self.keys, keys.astype(self.keys.dtype), sorter=self.order)
        rows = self.order[in_order.clip(max=len(self) - 1)]
        return np.where(self.keys[rows] == keys, rows, -1)

    def changed(self, rows: Integers, ids: Sequence[Id | None], stamps: Integers) -> Self:
        """Return the list with other ids and stamps at these rows."""
        keys, all_stamps = self.keys.astype(object), self.all_stamps.copy()
        keys[rows], all_stamps[rows] = keys_of(ids), stamps
        return self.of(keys.astype(np.bytes_), all_stamps)

    def check(self) -> None:
        """Check a list that was loaded from a file."""
        is_order = self.order.shape == (len(self),) and self.order.view(np.uint64).max() < len(self)
        has_stamps = self.stamps is None or self.stamps.shape == (len(self), no_stamps(0).shape[1])
        check_intact(is_order and has_stamps, "the ids of the photos")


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


def id_order(name: Id) -> tuple[bool, Id]:
    """A key that sorts numbers before text."""
    return isinstance(name, str), name


def keys_of(ids: Sequence[Id | None]) -> Keys:
    return np.array([json.dumps(value) for value in ids], dtype=np.bytes_)


def ids_of(keys: Any) -> list[Id]:
    try:
        ids: list[Id] = json.loads(b"[" + b",".join(keys) + b"]")
    except ValueError:
        raise DamagedModelError("the ids are unreadable") from None
    check_intact(len(ids) == len(keys) and set(map(type, ids)) <= {str, int}, "the ids")
    return ids
