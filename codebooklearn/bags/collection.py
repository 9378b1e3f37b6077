"""Containers for the local descriptors of photos, which can be in memory or on disk."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, pairwise
from numbers import Integral
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags.reconstruction_files import read_colmap, read_hloc
from codebooklearn.bags.records import Bag, Chunk, StoredBag, bag_from
from codebooklearn.core.arrays import Array, as_numpy
from codebooklearn.core.checks import check_one_each
from codebooklearn.core.devices import CPU
from codebooklearn.core.distributed import barrier, map_processes, on_rank_zero, world
from codebooklearn.core.errors import InputError
from codebooklearn.core.memory import chunk_budget, map_chunks
from codebooklearn.core.sampling import draw_rows
from codebooklearn.core.transfers import joined, joined_on, to_device

_FEWEST_TOKEN_DIMS = 256
_SCRATCH_PER_DESCRIPTOR = 400  # bytes that words, cells and counts take while a chunk is encoded


class Bags:
    """The local descriptors of many photos, with one `Bag` for each photo.

    Get one from an extractor's `transform`, or from your own descriptors with `from_arrays`. Its
    length is the number of photos. An integer index gives a `Bag`, and a slice, a list of indices
    or a boolean mask gives a `Bags`, so scikit-learn can split it.

    Parameters
    ----------
    bags : sequence of Bag
        The bag of each photo. All descriptors must have the same number of dimensions.
    gives_tensors : bool, default=False
        Whether `descriptors`, `positions` and the output of an encoder are torch tensors rather
        than numpy or scipy arrays.
    names : sequence of str, default=None
        The name of each photo, which a search takes for its id.

    Attributes
    ----------
    n_dims : int
        The number of dimensions of a descriptor.
    names : list of str or None
        The name of each photo, if they have names.

    Examples
    --------
    >>> import numpy as np
    >>> import codebooklearn as cl
    >>> bags = cl.Bags.from_arrays([np.ones((5, 64)), np.ones((3, 64))])
    >>> len(bags), len(bags[1]), bags.descriptors.shape
    (2, 3, (8, 64))
    """

    names: list[str] | None = None

    def __init__(
        self,
        bags: Sequence[Bag | StoredBag],
        gives_tensors: bool = False,
        names: Sequence[str] | None = None,
    ) -> None:
        self._bags = list(bags)
        self.names = None if names is None else list(names)
        check_one_each("names", self._bags if names is None else names, len(self._bags))
        self.gives_tensors = gives_tensors
        all_dims = {bag.n_dims for bag in self._bags if len(bag)}
        if len(all_dims) > 1:
            raise InputError(
                f"descriptors have lengths {sorted(all_dims)}: give all the same length"
            )
        self.n_dims = max(all_dims or {bag.n_dims for bag in self._bags}, default=0)

    @classmethod
    def from_arrays(
        cls,
        arrays: Sequence[Array],
        positions: Array | None = None,
        sizes: Array | None = None,
        global_descriptors: Array | None = None,
    ) -> Self:
        """Build bags from descriptors that you computed yourself.

        Spatial pyramids and heat maps need `positions` and `sizes`, and boxes need `positions`.
        So does geometric verification, which is more reliable if they have sizes and angles.

        Parameters
        ----------
        arrays : sequence of array-like of shape (n_descriptors, n_dims)
            The descriptors of each photo. None or an empty list stands for a photo without any.
        positions : sequence of array-like, default=None
            For each photo, a row of (x, y) or (x, y, size, angle) for each descriptor, in pixels
            and in radians or degrees. All photos must use the same form.
        sizes : array-like of shape (n_images, 2), default=None
            The (height, width) of each photo.
        global_descriptors : array-like of shape (n_images, n_global_dims), default=None
            A descriptor of each photo as a whole, which `VLAD` and `FisherVectors` append.

        Returns
        -------
        Bags
            The bags. They give tensors if any of `arrays` is a tensor.
        """
        extras = {
            "position arrays": positions,
            "sizes": sizes,
            "global descriptors": global_descriptors,
        }
        for name, given in extras.items():
            if given is not None:
                check_one_each(name, given, len(arrays))
        bags = [
            bag_from(array, *(None if given is None else given[photo] for given in extras.values()))
            for photo, array in enumerate(arrays)
        ]
        if len({bag.frames.shape[1] for bag in bags if len(bag)}) > 1:
            raise InputError("positions differ in their number of columns: give all 2, or all 4")
        return cls(bags, gives_tensors=any(isinstance(array, Tensor) for array in arrays))

    @classmethod
    def from_colmap(cls, database: str | os.PathLike[str]) -> Self:
        """Read the keypoints and descriptors in a COLMAP database, which is left unchanged.

        Parameters
        ----------
        database : str or path-like
            The SQLite file that COLMAP's feature extractor has written.

        Returns
        -------
        Bags
            A bag for each photo, with their `names`. They are in order of name, with numbers
            compared by value.
        """
        names, bags = read_colmap(database)
        return cls(bags, names=names)

    @classmethod
    def from_hloc(cls, features_h5: str | os.PathLike[str]) -> Self:
        """Read the local features that hloc has extracted, such as SuperPoint's.

        Parameters
        ----------
        features_h5 : str or path-like
            The HDF5 file that hloc's `extract_features` has written.

        Returns
        -------
        Bags
            A bag for each photo, with their `names`, in the same order as from `from_colmap`.
        """
        names, bags = read_hloc(features_h5)
        return cls(bags, names=names)

    def __len__(self) -> int:
        return len(self._bags)

    def __getstate__(self) -> dict[str, Any]:
        # A bag's file may be temporary, and pickling a view would write its whole batch each time.
        bags = [
            replace(bag, descriptors=bag.descriptors.clone(), frames=bag.frames.clone())
            for bag in self._as_held()
        ]
        return vars(self) | {"_bags": bags}

    def __repr__(self) -> str:
        return f"Bags({len(self)} photos, {self.counts.sum():,} x {self.n_dims} descriptors)"

    @overload
    def __getitem__(self, index: int) -> Bag: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray[Any, Any] | Tensor) -> Self: ...
    def __getitem__(self, index: Any) -> Bag | Self:
        if isinstance(index, Integral):
            bag = _read(self._bags[int(index)])
            # Frames wait on the host, so that they can be uploaded together, but a caller who asks
            # for one bag gets both its tensors on one device.
            if bag.frames.device != bag.descriptors.device:
                return replace(bag, frames=to_device(bag.frames, bag.descriptors.device))
            return bag
        photos = np.arange(len(self))[as_numpy(index) if isinstance(index, Tensor) else index]
        names = self.names and [self.names[photo] for photo in photos]
        return type(self)([self._bags[photo] for photo in photos], self.gives_tensors, names)

    def __iter__(self) -> Iterator[Bag]:
        return (self[photo] for photo in range(len(self)))

    @property
    def counts(self) -> np.ndarray[Any, Any]:
        """The number of descriptors of each photo, as an array of shape (n_images,)."""
        return np.array([len(bag) for bag in self._bags], dtype=np.int64)

    @property
    def device(self) -> torch.device:
        """The device of the first descriptors. Later bags may be kept on disk."""
        first = next((bag for bag in self._bags if len(bag)), None)
        return first.descriptors.device if isinstance(first, Bag) else CPU

    def numel(self) -> int:
        """Count the values in all the descriptors.

        Returns
        -------
        int
            The total number of descriptors times `n_dims`.
        """
        return int(self.counts.sum()) * self.n_dims

    @property
    def frame_columns(self) -> int | None:
        """The number of columns of a frame (0, 2 or 4), or None if there are no descriptors."""
        return next((bag.frames.shape[1] for bag in self._as_held() if len(bag)), None)

    @property
    def n_global_dims(self) -> int:
        """The number of dimensions of a photo's global descriptor, or 0 if there is none."""
        whole = next((_read(bag).global_descriptor for bag in self._bags if len(bag)), None)
        return 0 if whole is None else len(whole)

    @property
    def are_tokens(self) -> bool:
        """Whether these seem to be a network's features: long ones, or with global descriptors."""
        return self.n_dims >= _FEWEST_TOKEN_DIMS or self.n_global_dims > 0

    @property
    def is_blank(self) -> np.ndarray[Any, Any]:
        """Whether each photo shows nothing: it is flat, is pure noise, or has no descriptors."""
        return np.array([bag.is_blank or not len(bag) for bag in self._bags], dtype=bool)

    @property
    def thumbnails(self) -> Iterator[Tensor | None]:
        """The `Bag.thumbnail` of each photo in turn."""
        return (bag.thumbnail for bag in self._as_held())

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The (height, width) of each photo, with (0, 0) where it is unknown."""
        return [bag.size for bag in self._bags]

    @property
    def problems(self) -> dict[int, str]:
        """The reason why each skipped photo could not be read, by the photo's index."""
        return {photo: bag.problem for photo, bag in enumerate(self._bags) if bag.problem}

    @property
    def descriptors(self) -> Array:
        """All descriptors in one array of shape (n_descriptors, n_dims).

        Unlike `map_chunks`, this holds all of them in memory at once.
        """
        return self._joined([bag.descriptors for bag in self._as_held()])

    @property
    def positions(self) -> Array:
        """The (x, y) of every row of `descriptors`."""
        return self._joined([bag.positions for bag in self._as_held()])

    def map_chunks[Result](
        self, work: Callable[[Chunk], Result], device: torch.device, photo_bytes: int = 0
    ) -> Iterator[Result]:
        """Apply a function to the photos, as many at a time as the memory budget allows.

        A photo is never split between chunks. Under `together`, the processes divide the chunks
        among themselves, so they must all have the same bags.

        Parameters
        ----------
        work : callable
            A function that takes a `Chunk`.
        device : torch.device
            The device on which the chunks are put.
        photo_bytes : int, default=0
            The memory that `work` needs for each photo, however few descriptors it has.

        Returns
        -------
        iterator
            The result of `work` for each chunk, in the order of the photos.
        """
        if (n_processes := world().size) > 1:
            barrier(self.counts.tolist())

        def results_of(span: slice) -> list[Result]:
            bags = self[span]
            # The span is one chunk, which is split only if the GPU runs out of memory.
            return list(
                map_chunks(lambda photos: work(bags[photos].whole(device)), len(bags), 0, device)
            )

        spans = on_rank_zero(lambda: self._spans(device, n_processes, photo_bytes))
        return chain.from_iterable(map_processes(results_of, spans))

    def sample(self, n: int, rng: np.random.Generator) -> Self:
        """Draw descriptors uniformly at random from all photos, without replacement.

        Parameters
        ----------
        n : int
            The total number of descriptors to draw. If there are fewer, all are kept.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        Bags
            A bag for each photo, on the CPU, with the descriptors that were drawn from it.
        """
        edges = np.concatenate([[0], self.counts.cumsum()])
        drawn = draw_rows(int(edges[-1]), n, rng)
        cuts = np.searchsorted(drawn, edges)
        sampled = []
        for span in self._spans(self.device):
            photos = range(span.start, span.stop)
            rows = [drawn[cuts[photo] : cuts[photo + 1]] - edges[photo] for photo in photos]
            sampled += _rows_of_each(list(self[span]._as_held()), rows)
        return type(self)(sampled, self.gives_tensors)

    def whole(self, device: torch.device) -> Chunk:
        """Put every photo into one chunk. Use this only for bags that fit in memory.

        Parameters
        ----------
        device : torch.device
            The device on which the chunk is put.

        Returns
        -------
        Chunk
            The descriptors and frames of all the photos.
        """
        bags, counts = list(self._as_held()), self.counts
        if len(bags) == 1 and len(bags[0]):  # a lone query needs no copy
            descriptors = to_device(bags[0].descriptors, device).contiguous()
            frames = to_device(bags[0].frames, device).contiguous()
        else:
            descriptors = _concatenate([bag.descriptors for bag in bags], self.n_dims, device)
            frames = _concatenate([bag.frames for bag in bags], 4, device)
        return Chunk(
            descriptors,
            frames,
            torch.repeat_interleave(to_device(counts, device), output_size=int(counts.sum())),
            to_device(self.sizes, device, torch.int64).view(-1, 2),
            _global_descriptors(bags, device),
            [bag.thumbnail for bag in bags],
        )

    def _as_held(self) -> Iterator[Bag]:
        return map(_read, self._bags)

    def _spans(
        self, device: torch.device, n_processes: int = 1, photo_bytes: int = 0
    ) -> list[slice]:
        costs = self.counts * (4 * self.n_dims + _SCRATCH_PER_DESCRIPTOR) + photo_bytes
        most = min(chunk_budget(device), costs.sum() / n_processes)
        starts, held = [0], 0
        for photo, cost in enumerate(costs.tolist()):
            if held and held + cost > most:
                starts.append(photo)
                held = 0
            held += cost
        return [slice(*ends) for ends in pairwise([*starts, len(self)])]

    def _joined(self, parts: list[Tensor]) -> Array:
        device = self.device if self.gives_tensors else CPU
        rows = _concatenate(parts, parts[0].shape[1] if parts else 0, device)
        return rows if self.gives_tensors else as_numpy(rows)


def as_bags(given: Any) -> Bags | None:
    """Return `given` as `Bags`, or None if it holds something else.

    A list of `Bag` objects is accepted too, because scikit-learn's splitters make those.
    """
    if isinstance(given, list | tuple) and given and all(isinstance(bag, Bag) for bag in given):
        return Bags(given)
    return given if isinstance(given, Bags) else None


def require_bags(given: Any) -> Bags:
    if (bags := as_bags(given)) is None:
        raise InputError(
            f"expected Bags, not {type(given).__name__}: use an extractor's transform, or "
            "Bags.from_arrays"
        )
    return bags


def to_host(bags: Sequence[Bag]) -> list[Bag]:
    """Move the bags to the CPU, with a single transfer for all of them."""
    if all(bag.descriptors.is_cpu for bag in bags):
        return list(bags)
    descriptors = _concatenate([bag.descriptors for bag in bags], 0, CPU).split([*map(len, bags)])
    return [
        replace(bag, descriptors=own, frames=bag.frames.cpu())
        for bag, own in zip(bags, descriptors, strict=True)
    ]


def _global_descriptors(bags: list[Bag], device: torch.device) -> Tensor | None:
    given = [bag.global_descriptor for bag in bags]
    if not (lengths := {len(whole) for whole in given if whole is not None}):
        return None
    if len(lengths) > 1:
        raise InputError(f"global descriptors have lengths {sorted(lengths)}: give all the same")
    zeros = torch.zeros(lengths.pop(), device=CPU)
    return to_device(torch.stack([zeros if whole is None else whole for whole in given]), device)


def _read(bag: Bag | StoredBag) -> Bag:
    return bag.read() if isinstance(bag, StoredBag) else bag


def _rows_of_each(bags: list[Bag], rows: list[Any]) -> list[Bag]:
    """Select rows of each bag, and return them on the CPU. A GPU gathers all its rows at once."""
    device = next((bag.descriptors.device for bag in bags if not bag.descriptors.is_cpu), CPU)
    if device == CPU:
        return [bag.where(torch.from_numpy(own)) for bag, own in zip(bags, rows, strict=True)]
    starts = np.cumsum([0, *map(len, bags)])
    chosen = np.concatenate([start + own for start, own in zip(starts, rows, strict=False)])
    descriptors = _concatenate([bag.descriptors for bag in bags], 0, device)
    taken = descriptors[to_device(chosen, device)].cpu().split([*map(len, rows)])
    frames = _concatenate([bag.frames for bag in bags], 0, CPU)[chosen].split([*map(len, rows)])
    return [
        replace(bag, descriptors=own_descriptors, frames=own_frames)
        for bag, own_descriptors, own_frames in zip(bags, taken, frames, strict=True)
    ]


def _concatenate(parts: list[Tensor], n_dims: int, device: torch.device) -> Tensor:
    """Concatenate the parts on `device`. Neighbours on one device are joined before they move."""
    filled = (part for part in parts if part.shape[0])
    runs = [joined_on(list(run), device) for _, run in groupby(filled, lambda part: part.device)]
    return joined(runs) if runs else torch.empty((0, n_dims), device=device)
