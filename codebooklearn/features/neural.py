"""Extractors that use a neural network's feature map or patch tokens as local descriptors."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from copy import copy, deepcopy
from functools import lru_cache, partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from codebooklearn.core.arrays import as_tensor
from codebooklearn.core.checks import check_choice, check_integer
from codebooklearn.core.errors import InputError
from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.core.locks import fork_safe_lock
from codebooklearn.core.registry import register
from codebooklearn.core.threads import map_threads
from codebooklearn.core.transfers import to_device
from codebooklearn.features.checkpoints import (
    IMAGENET_MEAN,
    IMAGENET_SPREAD,
    Backbone,
    checkpoint_digest,
    pretrained,
)
from codebooklearn.features.extraction import Describe, Described, DescribedWhole, Features
from codebooklearn.features.extractor import Extractor

_USUAL_BATCH = {"cpu": 4, "cuda": 128}
# Only one thread may run a module: it uses all cores itself, and its training mode is switched.
_one_at_a_time = fork_safe_lock()


class NetworkFeatures(Extractor, ABC):
    """The base class of extractors that run a network on batches of equally shaped photos."""

    _runs_a_network = True

    @abstractmethod
    def _network(self, device: torch.device) -> tuple[torch.nn.Module, int]:
        """Return the network on this device, and its stride in pixels."""

    def _device_for_photos(self, n_photos: int) -> torch.device:
        return self._device  # even a single photo is worth sending to a GPU

    def _batch_size(self, device: torch.device) -> int | None:
        return self.batch_size or _USUAL_BATCH[device.type]

    def describe(self, images: Sequence[NDArray[np.uint8]], device: torch.device) -> Features:
        """Run the network on a batch of images, and return a unit-length descriptor per patch.

        Parameters
        ----------
        images : sequence of ndarray of shape (height, width, 3)
            The photos as upright uint8 RGB arrays, already scaled. Their shapes may differ.
        device : torch.device
            The device on which to compute.

        Returns
        -------
        list of tuple of Tensor
            For each image, its descriptors and their frames. A frame is a row of (x, y, size,
            angle), in pixels of the given array and in radians. A pretrained network also gives the
            image's global descriptor.
        """
        return _describe(*self._network(device), images, self.max_side, device)


@register("module")
class ModuleFeatures(NetworkFeatures):
    """Uses the feature map or the patch tokens of any torch module as descriptors.

    The descriptors are normalised to unit length. On a GPU the module runs in half precision, and a
    batch that overflows is run again in full precision.

    Your module is never moved: if it is not on the device, each call works on a copy. A module is
    code, so it is not saved with a model. Pass the same module to `load`.

    Parameters
    ----------
    module : torch.nn.Module, default=None
        The network, which must be given before the extractor is used. It receives a batch of shape
        (n_images, 3, height, width) with ImageNet's normalisation. It must return either a feature
        map of shape (n_images, n_dims, n_rows, n_columns), or tokens of shape (n_images, n_tokens,
        n_dims) of which the last are the patches, row by row.
    stride : int, default=16
        The side length of a patch, in pixels. The height and width of the module's input are
        multiples of it.
    max_side : int, default=448
        Every photo is scaled up or down so that its longer side is about this many pixels.
    batch_size : int, default=None
        The largest number of images in a batch. None means 4 on the CPU and 128 on a GPU.
    device : str, default="auto"
        Where to compute: "auto", "cpu", "cuda" or "cuda:n". "auto" uses a supported GPU if there is
        one.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> import codebooklearn as cl
    >>> module = torch.nn.Conv2d(3, 32, kernel_size=16, stride=16)
    >>> extractor = cl.ModuleFeatures(module, stride=16, max_side=64)
    >>> extractor.transform([np.zeros((48, 64, 3))]).descriptors.shape
    (12, 32)
    """

    is_choice = False  # it cannot be chosen by name, because a config cannot hold a module

    def __init__(
        self,
        module: torch.nn.Module | None = None,
        *,
        stride: int = 16,
        max_side: int = 448,
        batch_size: int | None = None,
        device: str = "auto",
    ) -> None:
        self.module = module
        self.stride = stride
        self.max_side = max_side
        self.batch_size = batch_size
        self.device = device

    def __sklearn_clone__(self) -> "ModuleFeatures":
        return type(self)(**self.get_params(deep=False))  # the network itself is shared

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        super().check_settings()
        if not isinstance(self.module, torch.nn.Module):
            raise InputError(f"module must be a torch.nn.Module, not {self.module!r}")
        check_integer("stride", self.stride)

    def _describer(self, device: torch.device) -> Describe:
        moved = copy(self)  # so that the module is copied to the device once, not for each batch
        moved.module = self._network(device)[0]
        return lambda images: moved.describe(images, device)

    def _network(self, device: torch.device) -> tuple[torch.nn.Module, int]:
        assert self.module is not None
        state = chain(self.module.parameters(), self.module.buffers())
        if all(tensor.device == device for tensor in state):
            return self.module, self.stride
        return deepcopy(self.module).to(device), self.stride


@register("dinov2")
class DINOv2(NetworkFeatures):
    """Uses the patches of a pretrained network as descriptors, by default those of DINOv2.

    DINOv2 (Oquab et al. 2023) is a self-supervised vision transformer. Any other vision transformer
    or convolutional backbone that transformers or timm can load serves too, with its own
    normalisation. A photo is never cropped, so positions stay true.

    The descriptors are normalised to unit length. Each photo also gets a global descriptor: the
    class token, if there is one, and the mean of the patches. This extractor needs the transformers
    package, and on a GPU the network runs in half precision.

    Parameters
    ----------
    name : str, default="facebook/dinov2-small"
        The name of a model on huggingface.co, which is downloaded on first use, or the path of a
        folder that holds one. A name without a slash, such as "resnet18.a1_in1k", is one of timm's.
    max_side : int, default=336
        Every photo is scaled up or down so that its longer side is about this many pixels. It is
        then stretched to a square if the network takes only one size.
    precision : {"int16", "float32"}, default="int16"
        How the CPU multiplies in the linear layers of DINOv2. "int16" is quicker, and moves a
        descriptor by about a thousandth of its length. For `features="dinov2"`, a `TagLocalizer`
        takes "float32", with which its masks scored up to 0.8 points more.
    batch_size : int, default=None
        The largest number of images in a batch. None means 128 on a GPU, and one photo on each of
        the CPU's threads.
    device : str, default="auto"
        Where to compute: "auto", "cpu", "cuda" or "cuda:n". "auto" uses a supported GPU if there is
        one.

    Attributes
    ----------
    checkpoint_digest_ : str or None
        In a trained model, a hash of a local checkpoint's files, by which a change is noticed.

    Examples
    --------
    >>> import numpy as np
    >>> import codebooklearn as cl
    >>> extractor = cl.DINOv2(max_side=224)
    >>> extractor.transform([np.zeros((224, 224, 3))]).descriptors.shape  # doctest: +SKIP
    (256, 384)
    """

    saved_fields: ClassVar[Any] = ("checkpoint_digest_",)
    checkpoint_digest_: str | None = None

    def __init__(
        self,
        name: str = "facebook/dinov2-small",
        *,
        max_side: int = 336,
        precision: str = "int16",
        batch_size: int | None = None,
        device: str = "auto",
    ) -> None:
        self.name = name
        self.max_side = max_side
        self.precision = precision
        self.batch_size = batch_size
        self.device = device

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        super().check_settings()
        check_choice("precision", self.precision, ["int16", "float32"])

    def _batch_size(self, device: torch.device) -> int | None:
        return self.batch_size if device.type == "cpu" else super()._batch_size(device)

    def _network(self, device: torch.device) -> tuple[torch.nn.Module, int]:
        if self.checkpoint_digest_ not in (None, checkpoint_digest(self.name)):
            raise InputError(
                f"{self.name} no longer holds the network that this model was trained with: put "
                "that one back, or train the model again"
            )
        with _one_at_a_time:
            network = pretrained(self.name, device, self.precision == "int16")
        return network, network.stride

    def _pin(self) -> None:
        self.checkpoint_digest_ = checkpoint_digest(self.name)

    def _fingerprint(self, device: torch.device) -> str | None:
        described = super()._fingerprint(device)
        return described and f"{described} {checkpoint_digest(self.name)}"


def _describe(
    network: torch.nn.Module,
    stride: int,
    images: Sequence[NDArray[np.uint8]],
    side: int,
    device: torch.device,
) -> Features:
    square = network.fixed_side if isinstance(network, Backbone) else None
    batch = ImageBatch.pack(images, device)
    shapes = [(height, width) for height, width in batch.shapes.tolist()]
    by_shape = defaultdict(list)
    for number, shape in enumerate(shapes):
        by_shape[_input_shape(*shape, stride, side, square)].append(number)
    features: dict[int, tuple[Tensor, ...]] = {}
    for shape, numbers in by_shape.items():
        if set(shapes) != {shape}:
            resized = map_threads(partial(_resized, shape=shape), [batch[n] for n in numbers])
            inputs = ImageBatch.pack(list(resized), device)
        else:
            inputs = batch
        maps, wholes = _feature_maps(network, inputs.to(device).pixels.view(-1, *shape, 3), stride)
        frames = [_frames(*shapes[number], *maps.shape[1:3]) for number in numbers]
        kind: Any = DescribedWhole if wholes else Described
        features |= zip(numbers, map(kind, maps.flatten(1, 2), frames, *wholes), strict=True)
    return [features[number] for number in range(len(images))]


def _input_shape(
    height: int, width: int, stride: int, side: int, square: int | None
) -> tuple[int, int]:
    """Return the nearest whole numbers of patches at which the longer side is about `side`."""
    down, across = (
        square or stride * max(1, round(length * side / max(height, width) / stride))
        for length in (height, width)
    )
    return down, across


def _resized(pixels: NDArray[np.uint8], shape: tuple[int, int]) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(pixels).resize(shape[::-1], Image.Resampling.BICUBIC))


def _feature_maps(
    network: torch.nn.Module, pixels: Tensor, stride: int
) -> tuple[Tensor, list[Tensor]]:
    """Turn a batch of uint8 RGB images into unit vectors: (images, rows, columns, n_dims).

    For a pretrained network, the list holds the global descriptors, on the CPU.
    """
    is_pretrained = isinstance(network, Backbone)
    own = [network.mean, network.spread] if is_pretrained else [IMAGENET_MEAN, IMAGENET_SPREAD]
    mean, spread = to_device(own, pixels.device)
    batch = ((pixels / 255 - mean) / spread).permute(0, 3, 1, 2)

    def run(in_half: bool) -> Any:
        result = _forward(network, batch, in_half)
        return result if is_pretrained else [result]

    output, *wholes = run(in_half=batch.is_cuda)
    if batch.is_cuda and isinstance(output, Tensor) and not output.isfinite().all():
        output, *wholes = run(in_half=False)  # half precision overflows at 65,504

    rows, columns = batch.shape[2] // stride, batch.shape[3] // stride
    shape = tuple(output.shape) if isinstance(output, Tensor) else ()
    if len(shape) == 4 and shape[0] == len(batch):
        maps = output.permute(0, 2, 3, 1)
    elif len(shape) == 3 and shape[0] == len(batch) and shape[1] >= rows * columns:
        maps = output[:, -rows * columns :].unflatten(1, (rows, columns))
    else:
        raise InputError(
            f"for {len(batch)} images the module gave {shape or type(output).__name__}: it must "
            f"give each a feature map, or a token for each patch of stride={stride}. If it takes "
            "one image at a time, set batch_size=1"
        )
    maps = as_tensor(normalize(maps.float(), dim=3), "an extractor's descriptors")
    return maps, [whole.float().cpu() for whole in wholes]


def _forward(network: torch.nn.Module, batch: Tensor, in_half: bool) -> Any:
    precision = torch.autocast("cuda", torch.float16) if in_half else nullcontext()
    if isinstance(network, Backbone):  # which is ours, and never in training mode
        with torch.no_grad(), precision:
            return network(batch)
    with _one_at_a_time, torch.no_grad(), precision:
        modes = {part: part.training for part in network.modules()}
        try:
            output = network.eval()(batch)
        finally:
            for part, was_training in modes.items():
                part.training = was_training
    return getattr(output, "last_hidden_state", output)


@lru_cache(maxsize=256)
def _frames(height: int, width: int, rows: int, columns: int) -> Tensor:
    xs, ys = np.meshgrid(
        (np.arange(columns) + 0.5) * width / columns, (np.arange(rows) + 0.5) * height / rows
    )
    size = math.sqrt(width * height / xs.size)
    frames = np.stack(np.broadcast_arrays(xs, ys, size, 0), -1).reshape(-1, 4)
    return torch.from_numpy(frames.astype(np.float32))
