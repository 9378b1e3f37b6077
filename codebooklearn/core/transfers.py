"""Moving tensors between the host and a GPU without making the host wait."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_MOST_PINNED_BYTES = 2**28  # torch never gives pinned memory back, and a long copy hides one wait
_copies = WeakIdKeyDictionary()


def to_device(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor, an array or a list as a tensor on `device`. The `dtype` is for a list.

    An upload from ordinary memory makes the host wait until the GPU has finished all earlier work.
    From pinned memory it is only queued.
    """
    if not isinstance(values, Tensor):
        values = torch.as_tensor(values, dtype=dtype, device="cpu")
    tensor: Tensor = values
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes <= _MOST_PINNED_BYTES:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def staging(shape: tuple[int, ...], dtype: torch.dtype, destination: torch.device) -> Tensor:
    """An empty tensor on the host, which `to_device` can send on without copying it first."""
    is_pinned = (
        destination.type == "cuda" and math.prod(shape) * dtype.itemsize <= _MOST_PINNED_BYTES
    )
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=is_pinned)


def joined_on(parts: list[Tensor], device: torch.device) -> Tensor:
    """Tensors that share a device, end to end on `device`, by one transfer."""
    dtypes = {part.dtype for part in parts}
    if device.type == "cpu" or not parts[0].is_cpu or len(dtypes) > 1:
        return to_device(torch.cat(parts), device)
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return to_device(torch.cat(parts, out=staging(shape, dtypes.pop(), device)), device)


def numbers_of(*scalars: Tensor) -> list[Any]:
    """The values of some tensors of no dimensions. From a GPU, they take one download."""
    if scalars[0].is_cpu:
        return [scalar.item() for scalar in scalars]
    return torch.stack(scalars).tolist()


def kept_on(tensor: Tensor, device: torch.device) -> Tensor:
    """A model's unchanging tensor on `device`. It moves once, and the copy lasts as long as it."""
    if tensor.device == device:
        return tensor
    copies: dict[torch.device, Tensor] = _copies.setdefault(tensor, {})
    if device not in copies:
        copies[device] = to_device(tensor, device)
    return copies[device]


def joined[Rows: (Tensor, tuple[Tensor, Tensor])](parts: list[Rows]) -> Rows:
    """Tensors, or pairs of them, end to end on the device of the first."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Tensor):
        return torch.cat([to_device(part, parts[0].device) for part in parts])
    return joined([part[0] for part in parts]), joined([part[1] for part in parts])
