"""The loop that turns photos into bags. Threads decode ahead while a batch is being described."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from codebooklearn.bags import Bag, StoredBag, bag_from
from codebooklearn.core.arrays import as_tensor
from codebooklearn.core.checks import MAX_PIXELS
from codebooklearn.core.distributed import map_blocks, world
from codebooklearn.core.errors import InputError, UnreadableImageError
from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.core.memory import holding_budget, map_chunks
from codebooklearn.core.threads import map_cores, map_threads
from codebooklearn.core.transfers import joined
from codebooklearn.data.images import ImageLike, Region, fit_within, read_scaled
from codebooklearn.features.store import BagStore
from codebooklearn.kernels.previews import previews


class Described(NamedTuple):
    """An image's descriptors and frames, in the types that a `Bag` holds. They are not checked."""

    descriptors: Tensor
    frames: Tensor


class DescribedWhole(NamedTuple):
    """The same, with a global descriptor."""

    descriptors: Tensor
    frames: Tensor
    global_descriptor: Tensor


Features = list[tuple[Tensor, ...]]
Describe = Callable[[Sequence[NDArray[np.uint8]]], list[Any]]
Batch = list[Bag | StoredBag]


class _Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    size: tuple[int, int]  # the (height, width) before any scaling
    cache_key: str | None
    corner: tuple[int, int]  # the (x, y) at which a region starts in its photo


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
    runs_a_network: bool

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
            spread = map_cores if self.runs_a_network else map_threads
            yield from spread(lambda image: self._finish([self._decode(image)]), images)
            return
        if all(map(self._is_ready, images)):  # handing them to threads would take longer
            decoded: Iterator[_Decoded | Bag | StoredBag] = map(self._decode, images)
        else:
            decoded = map_threads(self._decode, images, ahead=self.batch_size)
        while batch := list(islice(decoded, self.batch_size)):
            yield self._finish(batch)

    def _is_ready(self, image: ImageLike) -> TypeGuard[NDArray[np.uint8]]:
        """Tell whether this is an RGB array of bytes that needs no scaling down."""
        if type(image) is not np.ndarray or image.dtype != np.uint8 or image.shape[2:] != (3,):
            return False
        return 0 < image.size <= MAX_PIXELS and max(image.shape[:2]) <= self.max_side

    def _decode(self, image: ImageLike) -> _Decoded | Bag | StoredBag:
        """Return the photo's scaled pixels, or its bag if it is cached or is skipped."""
        if self._is_ready(image):
            return _Decoded(image, image.shape[:2], None, (0, 0))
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
        corner = image.box[:2] if isinstance(image, Region) else (0, 0)
        return _Decoded(pixels, (height, width), key, corner)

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
        # Packing copies the pixels, so that no extractor can change the caller's arrays.
        images = ImageBatch.pack([photo.pixels for photo in photos], self.device)
        thumbnails, is_blank = self._previews(images)
        if images and images.shapes.max(1).min() < (side := min(self.min_side, self.max_side)):
            images = ImageBatch.pack([_enlarged(pixels, side) for pixels in images], self.device)
        features = self.describe(images) if photos else []
        if not isinstance(features, list) or len(features) != len(photos):
            raise InputError("an extractor's describe must give a list with an item for each image")
        bags = list(map(_bag_of, features, photos, images.shapes.tolist(), thumbnails, is_blank))
        # Checking the values makes the CPU wait for the GPU, so it is done once for the batch.
        if floats := [
            bag.descriptors.flatten()
            for bag, own in zip(bags, features, strict=True)
            if not isinstance(own, Described | DescribedWhole)
            and bag.descriptors.is_floating_point()
        ]:
            as_tensor(joined(floats), "an extractor's descriptors")
        return bags

    def _previews(self, images: ImageBatch) -> tuple[list[Tensor | None], list[bool]]:
        """Return each image's thumbnail, and whether it is blank."""
        side = self.thumbnail_side
        shapes = [
            fit_within(height, width, side) if side else (0, 0)
            for height, width in images.shapes.tolist()
        ]
        thumbnails, is_blank = previews(images, np.array(shapes, np.int64).reshape(-1, 2))
        return [torch.from_numpy(own) if side else None for own in thumbnails], is_blank.tolist()


def _enlarged(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Scale an image up, if its longer side is shorter than `side`."""
    height, width = pixels.shape[:2]
    if (zoom := side / max(height, width)) <= 1:
        return pixels
    size = (round(width * zoom), round(height * zoom))
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def _bag_of(
    features: Any, photo: _Decoded, shape: list[int], thumbnail: Tensor | None, is_blank: bool
) -> Bag:
    """Build a photo's bag from the features of its pixels, which were scaled to `shape`."""
    descriptors, frames, *wholes = features if isinstance(features, tuple) else (features, None)
    whole = wholes[0] if wholes else None
    if not isinstance(features, Described | DescribedWhole):
        checked = bag_from(descriptors, frames, photo.size, *wholes, check_values=False)
        descriptors, frames, whole = checked.descriptors, checked.frames, checked.global_descriptor
    if photo.size != tuple(shape) or any(photo.corner):
        down, across = np.divide(photo.size, shape)
        scales, shifts = np.array(
            [[across, down, max(across, down), 1], [*photo.corner, 0, 0]], np.float32
        )[:, : frames.shape[1]]
        frames = torch.from_numpy(frames.numpy() * scales + shifts)
    return Bag(descriptors, frames, photo.size, None, whole, is_blank, thumbnail)
