"""The one place that chooses among a primitive's variants."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

import torch

from codebooklearn.core.memory import is_out_of_memory
from codebooklearn.kernels.variants import forced_variant, has_variant
from codebooklearn.kernels.verdicts import give_up, is_trusted


def variant_for(name: str, device: torch.device) -> str:
    """The variant of this primitive that runs on this device: "plain", "cpu" or "cuda"."""
    forced = forced_variant.get()
    wanted = forced or device.type
    if not has_variant(name, wanted):
        return "plain"
    return wanted if forced or wanted == "cpu" or is_trusted(name, device) else "plain"


def primitive[**Arguments, Result](
    plain: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Send each call to the variant for its first argument's device."""
    name = plain.__name__

    def function_of(variant: str) -> Callable[Arguments, Result]:
        if variant == "plain":
            return plain
        tuned: Callable[Arguments, Result] = getattr(
            import_module(f"{plain.__module__}.{variant}"), name
        )
        return tuned

    @wraps(plain)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        first: Any = arguments[0]
        if (variant := variant_for(name, first.device)) != "cuda":
            return function_of(variant)(*arguments, **options)
        try:
            # Triton launches on the current GPU, wherever its arguments are.
            with torch.cuda.device(first.device):
                return function_of("cuda")(*arguments, **options)
        except Exception as error:
            # Triton builds a kernel for each new shape, so one that has worked can still fail.
            if forced_variant.get() or is_out_of_memory(error):
                raise
            result = plain(*arguments, **options)  # if this fails too, the kernel is not at fault
            give_up(name, first.device, error)
            return result

    return call
