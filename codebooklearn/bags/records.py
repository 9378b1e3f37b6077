"""The descriptors of one photo, in memory or in a file, and those of a chunk of photos."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from codebooklearn.core.arrays import Array, as_points, as_tensor
from codebooklearn.core.checks import check_box
from codebooklearn.core.devices import CPU
from codebooklearn.core.errors import InputError
from codebooklearn.core.transfers import to_device


@dataclass(frozen=True, eq=False)
class Bag:
    """The local descriptors of one photo.

    Indexing a `Bags` with an integer gives a `Bag`. Its length is its number of descriptors.

    Parameters
    ----------
    descriptors : Tensor of shape (n_descriptors, n_dims)
        The descriptors, on any device.
    frames : Tensor of shape (n_descriptors, 0), (n_descriptors, 2) or (n_descriptors, 4)
        Each descriptor's x and y in pixels of the upright, unscaled photo, then its size in pixels
        and its angle in radians, as far as those are known. The frames are on the CPU, wherever the
        descriptors are.
    size : tuple of int
        The (height, width) of the photo, or (0, 0) if it is unknown.
    problem : str, default=None
        For a photo that was skipped, the reason why it could not be read. Its bag is empty.
    global_descriptor : Tensor of shape (n_global_dims,), default=None
        A descriptor of the whole photo, such as a network's class token. It is on the CPU.
    is_blank : bool, default=False
        Whether the photo is one flat colour or pure noise, and so shows nothing.
    thumbnail : Tensor of shape (n_rows, n_columns, 3), default=None
        The photo in uint8 RGB, at most 128 pixels long, whose edges the localiser's masks follow.
        It is on the CPU. The extractors of SIFT keypoints give none.

    Examples
    --------
    >>> import numpy as np
    >>> import codebooklearn as cl
    >>> bag = cl.Bags.from_arrays([np.ones((2, 8))], positions=[[[5, 5], [50, 20]]])[0]
    >>> len(bag), bag.n_dims
    (2, 8)
    >>> bag.where(bag.inside((0, 0, 10, 10))).positions.tolist()
    [[5.0, 5.0]]
    """

    descriptors: Tensor
    frames: Tensor
    size: tuple[int, int]
    problem: str | None = None
    global_descriptor: Tensor | None = None
    is_blank: bool = False
    thumbnail: Tensor | None = None

    def __len__(self) -> int:
        return self.descriptors.shape[0]

    @property
    def n_dims(self) -> int:
        """The number of dimensions of a descriptor."""
        return self.descriptors.shape[1]

    @property
    def nbytes(self) -> int:
        """The bytes of the descriptors and frames and, if those are on the CPU, the thumbnail."""
        parts = (self.descriptors, self.frames, self.thumbnail if self.descriptors.is_cpu else None)
        return sum(part.nbytes for part in parts if part is not None)

    @property
    def positions(self) -> Tensor:
        """The (x, y) of each descriptor, as a tensor of shape (n_descriptors, 2)."""
        return self.frames[:, :2]

    def inside(self, box: Sequence[float]) -> Tensor:
        """Tell which descriptors lie in a box.

        Parameters
        ----------
        box : sequence of float
            The (left, top, right, bottom) of the box, in pixels. Its edges count as inside.

        Returns
        -------
        Tensor of shape (n_descriptors,)
            True for each descriptor whose position is in the box.
        """
        corners = self.frames.new_tensor(check_box(box))
        check_positions(self.frames, "a box")
        return ((self.positions >= corners[:2]) & (self.positions <= corners[2:])).all(1)

    def where(self, keep: Tensor | slice) -> Self:
        """Select some of the descriptors, with their frames.

        Parameters
        ----------
        keep : Tensor or slice
            A boolean mask of shape (n_descriptors,), or the indices of the descriptors to keep.

        Returns
        -------
        Bag
            A new bag for the same photo.
        """
        descriptors, frames = (
            part[keep if isinstance(keep, slice) else to_device(keep, part.device)]
            for part in (self.descriptors, self.frames)
        )
        return replace(self, descriptors=descriptors, frames=frames)


@dataclass(frozen=True, eq=False)
class StoredBag:
    """A reference to a bag that is kept in a file."""

    path: Path
    length: int
    n_dims: int
    size: tuple[int, int]
    is_blank: bool
    folder: object = field(repr=False)  # a scratch folder lasts while something refers to it
    problem: None = None

    def __len__(self) -> int:
        return self.length

    def read(self) -> Bag:
        tensors = safetensors.torch.load_file(self.path)
        extras = {name: tensors.get(name) for name in ("global_descriptor", "thumbnail")}
        return Bag(
            tensors["descriptors"],
            tensors["frames"],
            self.size,
            None,
            is_blank=self.is_blank,
            **extras,
        )


@dataclass(frozen=True, eq=False)
class Chunk:
    """The descriptors of several consecutive photos, concatenated on one device.

    `Encoder.encode_chunk` and the function given to `Bags.map_chunks` receive chunks. The length of
    a chunk is its number of photos.

    Parameters
    ----------
    descriptors : Tensor of shape (n_descriptors, n_dims)
        The descriptors of all the photos, photo after photo.
    frames : Tensor of shape (n_descriptors, 0), (n_descriptors, 2) or (n_descriptors, 4)
        Each descriptor's x, y, size and angle, as far as those are known.
    image_index : Tensor of shape (n_descriptors,)
        The index of each descriptor's photo, counted from the first photo of the chunk.
    sizes : Tensor of shape (n_images, 2)
        The (height, width) of each photo.
    global_descriptors : Tensor of shape (n_images, n_global_dims), default=None
        Each photo's descriptor of itself as a whole, or zeros for a photo that has none.
    thumbnails : sequence of Tensor or None, default=()
        Each photo's `Bag.thumbnail`, on the CPU.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> import codebooklearn as cl
    >>> chunk = cl.Bags.from_arrays([np.ones((2, 8)), np.ones((3, 8))]).whole(torch.device("cpu"))
    >>> len(chunk), chunk.image_index.tolist()
    (2, [0, 0, 1, 1, 1])
    """

    descriptors: Tensor
    frames: Tensor
    image_index: Tensor  # each descriptor's photo, counted from the chunk's first
    sizes: Tensor
    global_descriptors: Tensor | None = None
    thumbnails: Sequence[Tensor | None] = ()

    def __len__(self) -> int:
        return len(self.sizes)

    def bags(self) -> list[Bag]:
        """Split the chunk into its photos.

        Returns
        -------
        list of Bag
            The bag of each photo, on the CPU.
        """
        counts = torch.bincount(self.image_index.cpu(), minlength=len(self)).tolist()
        parts = (self.descriptors.cpu().split(counts), self.frames.cpu().split(counts))
        bags = list(map(Bag, *parts, map(tuple, self.sizes.tolist())))
        if self.global_descriptors is None:
            return bags
        pairs = zip(bags, self.global_descriptors.cpu(), strict=True)
        return [replace(bag, global_descriptor=whole) for bag, whole in pairs]


def check_positions(frames: Tensor, purpose: str, sizes: Tensor | None = None) -> None:
    if len(frames) and (frames.shape[1] < 2 or (sizes is not None and not sizes.all())):
        raise InputError(
            f"{purpose} needs positions and sizes: give them to Bags.from_arrays, or have your "
            "extractor give positions"
        )


def bag_from(
    array: Array,
    positions: Array | None,
    size: Array | None,
    global_descriptor: Array | None = None,
    *,
    check_values: bool = True,
) -> Bag:
    """Check a user's descriptors, positions and photo size, and build a bag from them."""
    if np.shape(array) == (0,) or array is None:  # how lists and OpenCV say "no features"
        array, positions = np.empty((0, 1)), None
    descriptors = as_points(array, "descriptors", check_values=check_values)
    frames = torch.empty((len(descriptors), 0), device=CPU)
    if positions is not None:
        frames = as_tensor(positions, "positions", CPU).float()
        if frames.shape not in ((len(descriptors), 2), (len(descriptors), 4)):
            raise InputError(
                f"got positions of shape {tuple(frames.shape)} for {len(descriptors)} descriptors: "
                "give each a row of (x, y) or (x, y, size, angle)"
            )
    if size is not None and (np.shape(size) != (2,) or not min(size) > 0):
        raise InputError(f"a size is a positive (height, width), not {size!r}")
    height, width = (0, 0) if size is None else map(int, size)
    if global_descriptor is not None:
        global_descriptor = (
            as_tensor(global_descriptor, "a global descriptor", CPU).float().flatten()
        )
    return Bag(descriptors, frames, (height, width), global_descriptor=global_descriptor)
