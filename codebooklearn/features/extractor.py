"""What every extractor shares: parallel decoding, the cache, and spilling to disk."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

import codebooklearn
from codebooklearn.bags import Bag, Bags, StoredBag
from codebooklearn.core.checks import check_integer
from codebooklearn.core.devices import map_threads
from codebooklearn.core.errors import InputError, UnreadableImageError
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.memory import chunk_budget, holding_budget
from codebooklearn.core.progress import stage
from codebooklearn.core.team import map_blocks, wait_for_all
from codebooklearn.data.images import ImageLike, read_scaled
from codebooklearn.features.store import BagStore, content_key

Images = Iterable[ImageLike]
Folder = str | os.PathLike[str]


class Extractor(Estimator, ABC):
    """Turns photos into `Bags`. There is nothing to fit."""

    max_side: int
    min_side: int = 1

    def check_settings(self) -> None:
        check_integer("max_side", self.max_side)
        check_integer("min_side", self.min_side, high=4096)

    @abstractmethod
    def _describe(self, pixels: NDArray[np.uint8], device: torch.device) -> tuple[Tensor, Tensor]:
        """Descriptors and frames, with pixel (0, 0) covering the square from (0, 0) to (1, 1)."""

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, images: Images | None = None, y: object = None) -> Self:
        return self

    def fit_transform(self, images: Images, y: object = None) -> Bags:
        return self.transform(images)

    def transform(
        self, images: Images, *, cache: Folder | None = None, skip_unreadable: bool = False
    ) -> Bags:
        """A bag for each image. Past a memory budget, bags wait in a scratch folder.

        With a `cache` folder, a file that was described before with these settings is not
        described again. With `skip_unreadable`, such a photo gets an empty bag and is listed in
        `Bags.problems`.
        """
        images = as_image_list(images)
        room = holding_budget(self._device)
        scratch = None
        bags = []
        with stage("features", len(images)) as advance:
            for bag in self._extract(images, cache, skip_unreadable):
                if isinstance(bag, Bag) and len(bag):
                    room -= bag.descriptors.nbytes + bag.frames.nbytes
                    if room < 0:
                        scratch = scratch or BagStore()
                        bag = scratch.put(bag)
                bags.append(bag)
                advance(1)
        return Bags(bags, gives_tensors=any(isinstance(image, Tensor) for image in images))

    def stream(
        self, images: Images, *, cache: Folder | None = None, skip_unreadable: bool = False
    ) -> Iterator[Bags]:
        """As `transform`, a few photos at a time, for descriptors that are needed only once."""
        batch: list[Bag | StoredBag] = []
        room = budget = chunk_budget(self._device) // 2
        for bag in self._extract(as_image_list(images), cache, skip_unreadable):
            if room < 0:
                yield Bags(batch)
                batch, room = [], budget
            batch.append(bag)
            room -= len(bag) * bag.width
        yield Bags(batch)

    def _fingerprint(self) -> str:
        """Everything besides the photo that its descriptors depend on."""
        settings = self.get_params() | {"device": self._device.type}
        return f"{type(self).__name__} {codebooklearn.__version__} {sorted(settings.items())}"

    def _extract(
        self, images: list[ImageLike], cache: Folder | None, skip_unreadable: bool
    ) -> Iterator[Bag | StoredBag]:
        self.check_settings()
        device = self._device
        store = BagStore(cache) if cache else None
        settings = self._fingerprint() if store else ""

        def extract(image: ImageLike) -> Bag | StoredBag:
            try:
                if store and (key := content_key(image, settings)):
                    return store.get(key) or store.put(self._bag_of(image, device), key)
                return self._bag_of(image, device)
            except UnreadableImageError as error:
                if not skip_unreadable:
                    raise
                nothing = torch.empty((0, 4), device=device)
                return Bag(nothing, nothing, (1, 1), problem=str(error))

        for bag in map_blocks(lambda block: map_threads(extract, images[block]), len(images)):
            if isinstance(bag, StoredBag) and not bag.path.exists():
                raise InputError(
                    f"{bag.path.parent} lacks descriptors that were just put there: on several "
                    "machines, output= and cache= must be folders that they all share"
                )
            yield bag

    def _bag_of(self, image: ImageLike, device: torch.device) -> Bag:
        pixels, (height, width) = read_scaled(image, self.max_side)
        if (zoom := min(self.min_side, self.max_side) / max(height, width)) > 1:
            size = (round(width * zoom), round(height * zoom))
            pixels = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
        descriptors, frames = self._describe(pixels, device)
        if (height, width) != pixels.shape[:2]:
            across, down = width / pixels.shape[1], height / pixels.shape[0]
            frames = frames * frames.new_tensor([across, down, max(across, down), 1])
        return Bag(descriptors, frames, (height, width))


def as_image_list(images: Images) -> list[ImageLike]:
    if is_one_image(images) or not isinstance(images, Iterable):
        raise InputError(f"expected a list of images, not one {type(images).__name__}: use [image]")
    listed = list(images)
    # An unsorted listing would give one process's photos another's labels.
    wait_for_all([os.fspath(image) for image in listed if isinstance(image, str | os.PathLike)])
    return listed


def is_one_image(given: Any) -> bool:
    if isinstance(given, np.ndarray | Tensor):
        return given.ndim == 2 or (given.ndim == 3 and given.shape[2] <= 4)
    return isinstance(given, str | os.PathLike | Image.Image)


def grey_of(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.array(Image.fromarray(pixels).convert("L"))
