"""The one place that chooses among a primitive's variants."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ParamSpec, TypeVar

import torch

from codebooklearn.core.context import setting

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_forced: ContextVar[str | None] = ContextVar("variant", default=None)


def using(variant: str) -> AbstractContextManager[None]:
    """Run "plain", "cpu" or "cuda" variants whatever the device, to compare them."""
    return setting(_forced, variant)


def variant_for(package: str, device: torch.device) -> str:
    """The variant that the primitive in this package runs on this device."""
    wanted = _forced.get() or (device.type if _can_compile_for(device) else "plain")
    return wanted if _exists(f"{package}.{wanted}") else "plain"


def primitive(plain: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Send each call to the variant for its first argument's device."""

    @wraps(plain)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        first: Any = arguments[0]
        variant = variant_for(plain.__module__, first.device)
        function = plain
        if variant != "plain":
            function = getattr(import_module(f"{plain.__module__}.{variant}"), plain.__name__)
        # Triton launches on the current GPU, wherever its arguments are.
        with torch.cuda.device(first.device) if first.device.type == "cuda" else nullcontext():
            return function(*arguments, **options)

    return call


@cache
def _can_compile_for(device: torch.device) -> bool:
    if device.type != "cuda":
        return True
    return _exists("triton") and torch.cuda.get_device_capability(device) >= (8, 0)


@cache
def _exists(module: str) -> bool:
    return find_spec(module) is not None
