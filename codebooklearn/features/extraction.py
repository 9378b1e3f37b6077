"""The loop that turns photos into bags. Threads decode ahead while a batch is being described."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from codebooklearn.bags import Bag, StoredBag, bag_from
from codebooklearn.core.arrays import as_tensor
from codebooklearn.core.distributed import map_blocks, world
from codebooklearn.core.errors import InputError, UnreadableImageError
from codebooklearn.core.memory import holding_budget, map_chunks
from codebooklearn.core.threads import map_threads
from codebooklearn.core.transfers import joined
from codebooklearn.data.images import ImageLike, Region, fit_within, read_scaled
from codebooklearn.data.pixels import is_blank
from codebooklearn.features.store import BagStore

Features = list[tuple[Tensor, ...]]
"""The descriptors and the frames of each image of a batch, and perhaps its global descriptor."""

Describe = Callable[[Sequence[NDArray[np.uint8]]], list[Any]]
Batch = list[Bag | StoredBag]


class _Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    size: tuple[int, int]  # the (height, width) before any scaling
    cache_key: str | None
    corner: tuple[int, int]  # the (x, y) at which a region starts in its photo
    is_blank: bool
    thumbnail: Tensor | None


@dataclass
class Extraction:
    """The settings and the state of one call of an extractor.

    A bag that is written to the cache is returned as a reference to its file, so that distributed
    processes only need to send each other that reference. A single process on a GPU would have to
    upload the bag again, so it keeps the bags on the GPU for as long as there is room.
    """

    describe: Describe
    device: torch.device
    batch_size: int | None
    min_side: int
    max_side: int
    thumbnail_side: int | None
    cache: BagStore | None
    skip_unreadable: bool

    def __post_init__(self) -> None:
        is_lone_gpu = self.device.type == "cuda" and not world().is_distributed
        self.room_on_gpu = holding_budget(self.device) if is_lone_gpu else 0

    def batches(self, images: list[ImageLike]) -> Iterator[Batch]:
        """Yield the bags of the images in batches, in the order of the images."""
        for batch in map_blocks(lambda block: self._batches(images[block]), len(images)):
            for bag in batch:
                if isinstance(bag, StoredBag) and not bag.path.exists():
                    raise InputError(
                        f"{bag.path.parent} lacks descriptors that were just put there: on several "
                        "machines, output= and cache= must be folders that they all share"
                    )
            yield batch

    def _batches(self, images: list[ImageLike]) -> Iterator[Batch]:
        if self.batch_size is None:
            yield from map_threads(lambda image: self._finish([self._decode(image)]), images)
            return
        decoded = map_threads(self._decode, images, ahead=self.batch_size)
        while batch := list(islice(decoded, self.batch_size)):
            yield self._finish(batch)

    def _decode(self, image: ImageLike) -> _Decoded | Bag | StoredBag:
        """Return the photo's scaled pixels, or its bag if it is cached or is skipped."""
        key = self.cache.key_of(image) if self.cache else None
        if self.cache and key and (stored := self.cache.get(key)) is not None:
            return stored
        try:
            pixels, (height, width) = read_scaled(image, self.max_side)
        except UnreadableImageError as error:
            if not self.skip_unreadable:
                raise
            nothing = torch.empty((0, 4), device="cpu")
            return Bag(nothing, nothing, (1, 1), problem=str(error))
        shows_nothing, thumbnail = is_blank(pixels), _thumbnail(pixels, self.thumbnail_side)
        if (zoom := min(self.min_side, self.max_side) / max(height, width)) > 1:
            size = (round(width * zoom), round(height * zoom))
            pixels = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
        corner = image.box[:2] if isinstance(image, Region) else (0, 0)
        return _Decoded(pixels, (height, width), key, corner, shows_nothing, thumbnail)

    def _finish(self, items: list[_Decoded | Bag | StoredBag]) -> Batch:
        """Describe the decoded photos, and write their bags to the cache."""
        photos = [item for item in items if isinstance(item, _Decoded)]
        # The photos are described in one call, which is split only if the GPU runs out of memory.
        parts = map_chunks(lambda rows: self._bags_of(photos[rows]), len(photos), 0, self.device)
        new = chain.from_iterable(parts)
        bags = [next(new) if isinstance(item, _Decoded) else item for item in items]
        if self.cache is None:
            return bags
        keys = [item.cache_key if isinstance(item, _Decoded) else None for item in items]
        stored = self.cache.put_all(bags, keys)
        self.room_on_gpu -= sum(bag.nbytes for bag in bags if isinstance(bag, Bag))
        return bags if self.room_on_gpu > 0 else stored

    def _bags_of(self, photos: list[_Decoded]) -> list[Bag]:
        features = self.describe([photo.pixels for photo in photos])
        if not isinstance(features, list) or len(features) != len(photos):
            raise InputError("an extractor's describe must give a list with an item for each image")
        bags = list(map(_bag_of, features, photos))
        # Checking the values makes the CPU wait for the GPU, so it is done once for the batch.
        if floats := [
            bag.descriptors.flatten() for bag in bags if bag.descriptors.is_floating_point()
        ]:
            as_tensor(joined(floats), "an extractor's descriptors")
        return bags


def _thumbnail(pixels: NDArray[np.uint8], side: int | None) -> Tensor | None:
    if side is None:
        return None
    photo = Image.fromarray(pixels)
    return torch.from_numpy(
        np.array(photo.resize(fit_within(*photo.size, side), Image.Resampling.BOX))
    )


def _bag_of(features: Any, photo: _Decoded) -> Bag:
    """Build a photo's bag, converting the frames to pixels of the photo before it was scaled."""
    descriptors, frames, *whole = features if isinstance(features, tuple) else (features, None)
    bag = bag_from(descriptors, frames, photo.size, *whole, check_values=False)
    bag = replace(bag, is_blank=photo.is_blank, thumbnail=photo.thumbnail)
    if photo.size == photo.pixels.shape[:2] and not any(photo.corner):
        return bag
    down, across = np.divide(photo.size, photo.pixels.shape[:2])
    scales, shifts = bag.frames.new_tensor(
        [[across, down, max(across, down), 1], [*photo.corner, 0, 0]]
    )[:, : bag.frames.shape[1]]
    return replace(bag, frames=bag.frames * scales + shifts)
