"""A neural network's feature map or patch tokens as local descriptors."""

import math
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from codebooklearn.core.checks import check_integer
from codebooklearn.core.errors import InputError
from codebooklearn.features.extractor import Extractor
from codebooklearn.serialising import weights_digest

_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_one_at_a_time = Lock()  # a module uses all threads itself, and is switched in and out of training


class ModuleFeatures(Extractor):
    """Unit-length descriptors from any torch module.

    The module gets a (1, 3, height, width) image with ImageNet's normalisation, scaled so that its
    longer side is about `max_side` and both are multiples of `stride`. It must give a map of shape
    (1, channels, rows, columns), or (1, tokens, channels) whose last tokens are the patches of
    `stride` pixels, row by row. A module is code, so it is not saved: pass it to `load` again.
    """

    def __init__(
        self,
        module: torch.nn.Module | None = None,
        *,
        stride: int = 16,
        max_side: int = 448,
        device: str = "auto",
    ) -> None:
        self.module = module
        self.stride = stride
        self.max_side = max_side
        self.device = device

    def __sklearn_clone__(self) -> "ModuleFeatures":
        return type(self)(**self.get_params(deep=False))  # the network itself is shared

    def check_settings(self) -> None:
        super().check_settings()
        if not isinstance(self.module, torch.nn.Module):
            raise InputError(f"module must be a torch.nn.Module, not {self.module!r}")
        check_integer("stride", self.stride)

    def _fingerprint(self) -> str:
        assert self.module is not None
        return super()._fingerprint() + weights_digest(self.module)

    def _describe(self, pixels: NDArray[np.uint8], device: torch.device) -> tuple[Tensor, Tensor]:
        assert self.module is not None
        return _run(self.module, pixels, self.stride, self.max_side, device)


class DINOv2(Extractor):
    """Patch tokens of DINOv2 (Oquab et al. 2023), by name from huggingface.co or from a folder."""

    def __init__(
        self, name: str = "facebook/dinov2-small", *, max_side: int = 336, device: str = "auto"
    ) -> None:
        self.name = name
        self.max_side = max_side
        self.device = device

    def _describe(self, pixels: NDArray[np.uint8], device: torch.device) -> tuple[Tensor, Tensor]:
        with _one_at_a_time:
            network = _pretrained(self.name)
        return _run(network, pixels, network.config.patch_size, self.max_side, device)


@cache
def _pretrained(name: str) -> Any:
    try:
        from transformers import Dinov2Model
    except ImportError:
        raise InputError('DINOv2 needs the transformers package: pip install ".[dinov2]"') from None
    return Dinov2Model.from_pretrained(name, use_safetensors=True)


def _run(
    module: torch.nn.Module, pixels: NDArray[np.uint8], stride: int, side: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    height, width = pixels.shape[:2]
    rows, columns = (
        max(1, round(length * side / max(height, width) / stride)) for length in (height, width)
    )
    resized = Image.fromarray(pixels).resize(
        (columns * stride, rows * stride), Image.Resampling.BICUBIC
    )
    image = (np.asarray(resized) / 255 - _IMAGENET_MEAN) / _IMAGENET_SPREAD
    batch = torch.tensor(image, dtype=torch.float32, device=device).permute(2, 0, 1)[None]
    with _one_at_a_time, torch.no_grad():
        modes = {part: part.training for part in module.modules()}
        try:
            output = module.to(device).eval()(batch)
        finally:
            for part, was_training in modes.items():
                part.training = was_training
    output = getattr(output, "last_hidden_state", output)

    if isinstance(output, Tensor) and output.ndim == 4:
        rows, columns = output.shape[2:]
        descriptors = output[0].flatten(1).T
    elif isinstance(output, Tensor) and output.ndim == 3 and output.shape[1] >= rows * columns:
        descriptors = output[0, -rows * columns :]
    else:
        shape = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"the module gave {shape}: it must give a feature map, or a token for each patch "
            f"of stride={stride}"
        )
    xs, ys = np.meshgrid(
        (np.arange(columns) + 0.5) * width / columns, (np.arange(rows) + 0.5) * height / rows
    )
    size = math.sqrt(width * height / xs.size)
    frames = np.stack(np.broadcast_arrays(xs, ys, size, 0), -1).reshape(-1, 4).astype(np.float32)
    return normalize(descriptors.float()).contiguous(), torch.as_tensor(frames, device=device)
