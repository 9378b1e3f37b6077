"""Pretrained networks, by their name on a model hub or by the folder that holds them."""

import hashlib
import inspect
import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from codebooklearn.core.errors import InputError
from codebooklearn.kernels.linear import linear
from codebooklearn.kernels.nearest import Vectors

Stamps = tuple[tuple[Path, int, int], ...]

IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_USUAL_SIDE = 224


class Backbone(torch.nn.Module):
    """A pretrained image network, behind one interface whatever its kind.

    It takes a batch with its own normalisation, `mean` and `spread`. If it takes only one size,
    `fixed_side` is the side of that square. A network does not declare its stride, its extra tokens
    or the sizes that it takes in any one way, so they are found by running it on blank images.
    """

    def __init__(self, network: Any, preprocessing: dict[str, Any]) -> None:
        super().__init__()
        self.network = getattr(network, "vision_model", network).eval()  # as in CLIP
        settings = preprocessing.get("pretrained_cfg", preprocessing)  # timm nests them
        self.mean = settings.get("image_mean", settings.get("mean", IMAGENET_MEAN))
        self.spread = settings.get("image_std", settings.get("std", IMAGENET_SPREAD))
        if not settings.get("do_normalize", True):
            self.mean, self.spread = (0.0,) * 3, (1.0,) * 3
        # transformers' ViT and its kin take another size than their own only if asked to.
        takes = inspect.signature(self.network.forward).parameters
        self._options = {name: True for name in ["interpolate_pos_encoding"] if name in takes}
        self.fixed_side: int | None = None
        config = self.network.config
        if config.model_type.startswith("dinov2"):  # known, which spares the default those trials
            self.stride = config.patch_size
            self.n_extra_tokens = 1 + getattr(config, "num_register_tokens", 0)
        else:
            side = settings.get("input_size", [getattr(config, "image_size", _USUAL_SIDE)])[-1]
            self._find_geometry(side if isinstance(side, int) else _USUAL_SIDE)

    def forward(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """Return the map of patches, as (n_images, n_dims, rows, columns), and a global descriptor.

        That is the mean of the patches, after the class token if the network has one.
        """
        output = self._hidden_state(batch)
        if output.ndim == 4:
            return output, output.mean((2, 3))
        patches = output[:, self.n_extra_tokens :]
        whole = torch.cat([output[:, : min(self.n_extra_tokens, 1)].flatten(1), patches.mean(1)], 1)
        return patches.mT.unflatten(2, (batch.shape[2] // self.stride, -1)), whole

    def _hidden_state(self, batch: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self._options)
        if (config := self.network.config).model_type == "vit_mae":
            # It would hide most patches and shuffle the rest, in the order of this noise.
            config.mask_ratio, n_patches = 0.0, batch[0, 0].numel() // config.patch_size**2
            options["noise"] = torch.arange(n_patches, device=batch.device).expand(len(batch), -1)
        state: Tensor = self.network(pixel_values=batch, **options).last_hidden_state
        is_channels_last = "NHWC" in str(
            getattr(getattr(self.network, "timm_model", None), "output_fmt", "")
        )
        return state.permute(0, 3, 1, 2) if is_channels_last else state

    @torch.no_grad()
    def _find_geometry(self, side: int) -> None:
        output = self._hidden_state(torch.zeros(1, 3, side, side, device="cpu"))
        n_rows = output.shape[2] if output.ndim == 4 else math.isqrt(output.shape[1])
        self.stride = side // n_rows
        self.n_extra_tokens = 0 if output.ndim == 4 else output.shape[1] - n_rows**2
        self.fixed_side = None if self._takes_any_size() else side

    def _takes_any_size(self) -> bool:
        if hasattr(self.network.config, "window_size"):  # Swin shrinks its windows for good
            return False
        try:
            other = torch.zeros(1, 3, 3 * self.stride, 5 * self.stride, device="cpu")
            return self.forward(other)[0].shape[2:] == (3, 5)
        except (AssertionError, ValueError, RuntimeError):
            return False


class RoundedLinear(torch.nn.Module):
    """A linear layer that multiplies in int16 on the CPU."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weights = Vectors(layer.weight.detach())
        self.biases = (
            layer.weight.new_zeros(layer.out_features)
            if layer.bias is None
            else layer.bias.detach()
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs.flatten(0, -2), self.weights, self.biases).view(*inputs.shape[:-1], -1)


def pretrained(name: str, device: torch.device, is_rounded: bool) -> Backbone:
    """Return the network. It is loaded again only if its local files have changed."""
    return _loaded(name, _stamps_of(name), device, is_rounded and device.type == "cpu")


def checkpoint_digest(name: str) -> str | None:
    """Return a hash of a local checkpoint's files, or None for a name on a hub."""
    return _digest_of(stamps) if (stamps := _stamps_of(name)) else None


def _stamps_of(name: str) -> Stamps:
    folder = Path(name).expanduser()
    files = sorted([*folder.glob("*config.json"), *folder.glob("*.safetensors")])
    return tuple((file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files)


@lru_cache
def _digest_of(stamps: Stamps) -> str:
    digest = hashlib.sha256()
    for path, _, _ in stamps:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@lru_cache(maxsize=4)
def _loaded(name: str, stamps: Stamps, device: torch.device, is_rounded: bool) -> Backbone:
    source = str(Path(name).expanduser()) if stamps else name if "/" in name else f"timm/{name}"
    try:
        from transformers import AutoModel
        from transformers.image_processing_base import ImageProcessingMixin

        # The checkpoint's own config names its class, so one with register tokens keeps them.
        network = AutoModel.from_pretrained(
            source, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
    except ImportError:
        raise InputError(
            f'{name} needs transformers, and a timm network needs timm: pip install ".[dinov2]" '
            'or ".[timm]"'
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the network {name}: {str(error).splitlines()[0]}") from error
    if "pixel_values" not in inspect.signature(network.forward).parameters:
        raise InputError(f"{name} is not an image network: name a ViT or a convolutional backbone")
    try:
        preprocessing = ImageProcessingMixin.get_image_processor_dict(source)[0]
    except OSError:  # there is no such file; timm keeps these settings in the network's config
        preprocessing = network.config.to_dict()
    if is_rounded and network.config.model_type.startswith("dinov2"):  # where it has been checked
        for path, layer in list(network.named_modules()):
            if type(layer) is torch.nn.Linear:
                network.set_submodule(path, RoundedLinear(layer))
    return Backbone(network, preprocessing).to(device)
