"""Whether code that has never met this GPU may run on it.

Each Triton kernel is compared with its plain form before its first use. The verdict is kept in the
user's cache folder, under a name that changes with the card, the libraries and the kernel's source.
A kernel that could not be built gets no verdict, so that installing a C compiler takes effect.
"""

import hashlib
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from threading import RLock

import torch

from codebooklearn.core.memory import is_out_of_memory
from codebooklearn.kernels.variants import using

_LEAST_CAPABILITY = (8, 0)  # of the tensor-core instructions that the kernels use
_checking = RLock()


def is_trusted(name: str, device: torch.device) -> bool:
    """Whether this primitive's Triton kernel is known to work on this GPU."""
    with _checking:
        if name not in (trusted := _trusted_on(device)):
            trusted[name] = runs_triton(device) and _passes_its_check(name, device)
        return trusted[name]


def give_up(name: str, device: torch.device, error: Exception) -> None:
    """Use the plain form for the rest of this process."""
    with _checking:
        _trusted_on(device)[name] = False
        # The message names no kernel, so a missing compiler is one warning, not one for each.
        _warn_once(
            f"Triton cannot build or launch a kernel on {device} ({last_line(error)}), so slower "
            "plain torch code runs in its place. Triton needs a C compiler and Python's headers."
        )


def runs_triton(device: torch.device) -> bool:
    is_recent = torch.cuda.get_device_capability(device) >= _LEAST_CAPABILITY
    return is_recent and find_spec("triton") is not None


def kernel_agrees(name: str, device: torch.device) -> bool:
    """Compare the Triton kernel with the plain form now. One that cannot be built raises."""
    from codebooklearn.kernels.selfcheck import agrees  # which imports every primitive

    with using("cuda"):
        return agrees(name, device)


def verdict(name: str, device: torch.device, check: Callable[[], bool]) -> bool:
    """The kept verdict on `name` or, if there is none, that of `check`, which is then kept."""
    with suppress(OSError):
        if kept := _verdict_file(name, device).read_bytes():
            return kept == b"right"
    keep_verdict(name, device, is_right := check())
    return is_right


def keep_verdict(name: str, device: torch.device, is_right: bool) -> None:
    with suppress(OSError):  # without a writable folder, each process checks for itself
        (file := _verdict_file(name, device)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"right" if is_right else b"wrong")


def last_line(error: BaseException) -> str:
    """A compiler's error shows the source first, and the cause last."""
    return (str(error).strip() or type(error).__name__).splitlines()[-1]


def _passes_its_check(name: str, device: torch.device) -> bool:
    try:
        is_right = verdict(name, device, lambda: kernel_agrees(name, device))
    except Exception as error:  # a compiler can raise anything
        if is_out_of_memory(error):
            raise
        give_up(name, device, error)
        return False
    if not is_right:
        _warn_once(
            f"the Triton kernel {name} gives wrong answers on {device}, so slower plain torch "
            "code runs in its place: please report the output of `codebooklearn doctor`"
        )
    return is_right


def _verdict_file(name: str, device: torch.device) -> Path:
    card = f"{torch.cuda.get_device_name(device)} {torch.cuda.get_device_capability(device)}"
    digest = hashlib.sha256(f"{card} {torch.__version__} {_library_versions()}".encode())
    for source in sorted(Path(__file__).with_name(name).glob("*.py")):
        digest.update(source.read_bytes())
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return caches / "codebooklearn" / f"{name}-{digest.hexdigest()[:16]}"


@cache
def _library_versions() -> list[str]:
    return [package.version for package in distributions(name="triton")]


@cache
def _trusted_on(device: torch.device) -> dict[str, bool]:
    return {}


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)
