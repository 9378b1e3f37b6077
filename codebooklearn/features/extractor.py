"""The base class of the extractors, which handles reading, batching, caching and spilling."""

import inspect
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import codebooklearn
from codebooklearn.bags import Bag, Bags, StoredBag
from codebooklearn.core.checks import check_integer
from codebooklearn.core.devices import CPU, resolve_device
from codebooklearn.core.digests import weights_digest
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.memory import chunk_budget, holding_budget
from codebooklearn.core.progress import stage
from codebooklearn.data.collections import check_same_photos, read_collection
from codebooklearn.data.images import ImageLike
from codebooklearn.features.extraction import Describe, Extraction
from codebooklearn.features.store import BagStore

Images = Iterable[ImageLike]
Folder = str | os.PathLike[str]

_USUAL_BATCH = {"cpu": 16, "cuda": 64}


class Extractor(Estimator):
    """The base class of the stages that compute the local descriptors of photos.

    An extractor has nothing to fit. To write your own, subclass this class and define `describe`.
    The base class reads and scales the photos, batches them, caches the descriptors, and converts
    positions back to pixels of the original photo. The constructor of a subclass must only store
    its parameters, as in scikit-learn, and `check_settings` may be extended to validate them.
    Decorate the class with `register` to make it savable and selectable by name.

    A subclass may override the attributes below, either as class attributes or as parameters of its
    constructor.

    Attributes
    ----------
    max_side : int
        A photo whose longer side exceeds this many pixels is scaled down to it before `describe`
        sees it. The default is 1024.
    min_side : int
        A photo whose longer side is below this many pixels is scaled up to it. The default is 1.
    batch_size : int or None
        The largest number of images in one call of `describe`. The default, None, means 16 on the
        CPU and 64 on a GPU.
    is_thread_safe : bool
        Whether several threads may call `describe` at once. If so, on the CPU each thread describes
        one photo at a time, and `batch_size` is not used. The default is False.
    device : str
        Where to compute: "auto" (the default), "cpu", "cuda" or "cuda:n".

    Examples
    --------
    This extractor describes each square cell of a photo by its mean colour.

    >>> import numpy as np
    >>> import codebooklearn as cl
    >>> class CellColours(cl.Extractor):
    ...     def __init__(self, size=16):
    ...         self.size = size
    ...
    ...     def describe(self, images, device):
    ...         return [self.describe_one(image, self.size) for image in images]
    ...
    ...     def describe_one(self, image, size):
    ...         rows, columns = image.shape[0] // size, image.shape[1] // size
    ...         cells = image[: rows * size, : columns * size].reshape(rows, size, columns, size, 3)
    ...         ys, xs = np.indices((rows, columns)).reshape(2, -1)
    ...         return cells.mean((1, 3)).reshape(-1, 3), size * (np.column_stack([xs, ys]) + 0.5)
    >>> bags = CellColours().transform([np.zeros((32, 48, 3), np.uint8)])
    >>> bags.descriptors.shape
    (6, 3)
    >>> bags.positions[:2].tolist()
    [[8.0, 8.0], [24.0, 8.0]]
    """

    stage_group = "features"
    max_side: int = 1024
    min_side: int = 1
    batch_size: int | None = None
    is_thread_safe = False
    _thumbnail_side: int | None = 128
    _runs_a_network = False

    def describe(self, images: Sequence[NDArray[np.uint8]], device: torch.device) -> list[Any]:
        """Compute the descriptors of a batch of images. A subclass must define this method.

        Parameters
        ----------
        images : sequence of ndarray of shape (height, width, 3)
            The photos as upright uint8 RGB arrays, already scaled. Their shapes may differ.
        device : torch.device
            The device on which to compute.

        Returns
        -------
        list
            For each image, an array or tensor of descriptors with shape (n_descriptors, n_dims), or
            a (descriptors, positions) tuple. A position is a row of (x, y) or (x, y, size, angle),
            in pixels of the given array and in radians. The top left pixel covers the square from
            (0, 0) to (1, 1). An image may have no descriptors. A third item of the tuple is a
            global descriptor, which describes the image as a whole.
        """
        raise NotImplementedError(f"{type(self).__name__} must define describe")

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        check_integer("max_side", self.max_side)
        check_integer("min_side", self.min_side, high=4096)
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size)

    def _pin(self) -> None:
        """Record what the descriptors depend on outside this object, as a model starts to train."""

    def _describer(self, device: torch.device) -> Describe:
        """Return the function that describes each batch of one call.

        A subclass can override this to prepare, once, whatever the batches share.
        """
        return lambda images: self.describe(images, device)

    def _device_for_photos(self, n_photos: int) -> torch.device:
        return resolve_device(self.device, n_photos * self.max_side**2)

    def _batch_size(self, device: torch.device) -> int | None:
        """Return the batch size, or None if each thread describes the photo that it decodes."""
        if self.is_thread_safe and device.type == "cpu":
            return None
        return self.batch_size or _USUAL_BATCH[device.type]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, images: Images | None = None, y: object = None) -> Self:
        """Do nothing. This method exists so that an extractor can be a step of a `Pipeline`.

        Parameters
        ----------
        images : iterable of images, default=None
            Ignored.
        y : object, default=None
            Ignored.

        Returns
        -------
        Extractor
            The extractor itself.
        """
        return self

    def fit_transform(self, images: Images, y: object = None) -> Bags:
        """Compute the descriptors of each photo, as `transform` does.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset or DataLoader
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; or as a torch data set or loader.
        y : object, default=None
            Ignored.

        Returns
        -------
        Bags
            One bag of descriptors for each photo.
        """
        return self.transform(images)

    def transform(
        self, images: Images, *, cache: Folder | None = None, skip_unreadable: bool = False
    ) -> Bags:
        """Compute the descriptors of each photo.

        Once the descriptors exceed the memory budget, further bags are kept in a temporary folder
        and are read back when they are needed.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset or DataLoader
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; or as a torch data set or loader.
        cache : str or path-like, default=None
            A folder in which descriptors are kept. A file that was described before with the same
            settings is not described again. Images in memory are not cached, and nothing is cached
            for an extractor whose source code cannot be found.
        skip_unreadable : bool, default=False
            If True, a photo that cannot be decoded gets an empty bag and is listed in
            `Bags.problems`. If False, it raises `UnreadableImageError`.

        Returns
        -------
        Bags
            One bag of descriptors for each photo. Positions are in pixels of the upright photo
            before any scaling.
        """
        images = self._photos(images)
        extraction = self._extraction(len(images), cache, skip_unreadable)
        room, scratch = holding_budget(extraction.device), None
        bags: list[Bag | StoredBag] = []
        with stage("features", len(images)) as advance:
            for batch in extraction.batches(images):
                room -= sum(bag.nbytes for bag in batch if isinstance(bag, Bag))
                if room < 0:
                    scratch = scratch or BagStore()
                    batch = scratch.put_all(batch)
                bags += batch
                advance(len(batch))
        return Bags(bags, gives_tensors=any(isinstance(image, Tensor) for image in images))

    def stream(
        self, images: Images, *, cache: Folder | None = None, skip_unreadable: bool = False
    ) -> Iterator[Bags]:
        """Compute descriptors a few photos at a time, for when they are needed only once.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset or DataLoader
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; or as a torch data set or loader.
        cache : str or path-like, default=None
            A folder in which descriptors are kept. A file that was described before with the same
            settings is not described again. Images in memory are not cached, and nothing is cached
            for an extractor whose source code cannot be found.
        skip_unreadable : bool, default=False
            If True, a photo that cannot be decoded gets an empty bag and is listed in
            `Bags.problems`. If False, it raises `UnreadableImageError`.

        Yields
        ------
        Bags
            The bags of the next few photos, in order.
        """
        images = self._photos(images)
        extraction = self._extraction(len(images), cache, skip_unreadable)
        held: list[Bag | StoredBag] = []
        room = budget = chunk_budget(extraction.device) // 2
        for batch in extraction.batches(images):
            if room < 0:
                yield Bags(held)
                held, room = [], budget
            held += batch
            room -= sum(
                bag.nbytes if isinstance(bag, Bag) else len(bag) * bag.n_dims for bag in batch
            )
        yield Bags(held)

    def _forget(self, paths: Sequence[ImageLike], cache: Folder) -> None:
        """Delete the cached descriptors of these files."""
        for device in {CPU, self._device}:
            if fingerprint := self._fingerprint(device):
                BagStore(cache, fingerprint).delete(paths)

    def _fingerprint(self, device: torch.device) -> str | None:
        """Summarise everything besides the photo on which the descriptors depend.

        The result is None if that cannot be determined, in which case nothing is cached.
        """
        kinds = [kind for kind in type(self).__mro__ if issubclass(kind, Extractor)]
        sources = [
            source_of(kind) for kind in kinds if not kind.__module__.startswith("codebooklearn.")
        ]
        if not all(sources):
            return None
        settings = {
            name: weights_digest(value) + repr(value)
            if isinstance(value, torch.nn.Module)
            else value
            for name, value in vars(self).items()
            if not name.startswith("_")  # what a frozen extractor has learnt counts too
        }
        digest = joblib.hash([sources, settings | {"device": device.type}])
        return f"{type(self).__name__} {codebooklearn.__version__} {digest}"

    def _photos(self, images: Images) -> list[ImageLike]:
        self.check_settings()
        photos = read_collection(images, self.max_side).images
        check_same_photos(photos)
        return photos

    def _extraction(self, n_photos: int, cache: Folder | None, skip_unreadable: bool) -> Extraction:
        device = self._device_for_photos(n_photos)
        fingerprint = self._fingerprint(device) if cache else None
        return Extraction(
            self._describer(device),
            device,
            self._batch_size(device),
            self.min_side,
            self.max_side,
            self._thumbnail_side,
            BagStore(cache, fingerprint) if fingerprint else None,
            skip_unreadable,
            self._runs_a_network,
        )


def source_of(definition: Any) -> str | None:
    """Return the source of the file that defines a user's class or function.

    Editing it invalidates the cache. The whole file counts, since it may hold helpers too.
    """
    try:
        return "".join(inspect.findsource(definition)[0])
    except (OSError, TypeError):  # it was typed at a prompt
        return None
