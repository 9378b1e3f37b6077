"""Checks on settings, and the limits past which work is refused before it starts."""

import math
from collections.abc import Collection, Sized
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from codebooklearn.core.errors import DamagedModelError, InputError

MAX_PIXELS = 250_000_000
MAX_WORDS = 2**24
MAX_LEVELS = 8
MAX_TRIPLETS = 20_000_000


def check_integer(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}")


def check_number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    if isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high:
        return float(value)
    span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    raise InputError(f"{name} must be a finite number {span}, not {value!r}")


def check_positive(name: str, value: object) -> float:
    if isinstance(value, Real) and 0 < float(value) < math.inf:
        return float(value)
    raise InputError(f"{name} must be a finite number above 0, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise InputError(f"unknown {name} {value!r}: {suggest(str(value), choices)}")


def check_one_each(name: str, values: Sized, n_images: int) -> None:
    if len(values) != n_images:
        raise InputError(f"got {len(values)} {name} for {n_images} images: give one for each")


def check_box(box: Any) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, box)
        if left < right and top < bottom and math.isfinite(right - left + bottom - top):
            return left, top, right, bottom
    except (TypeError, ValueError):
        pass
    raise InputError(f"a box is left, top, right, bottom in pixels, not {box!r}")


def check_intact(is_intact: object, part: str) -> None:
    """For what a file holds. Kernels do not check their indices, so they rely on these checks."""
    if not is_intact:
        raise DamagedModelError(f"{part} are inconsistent")


def suggest(typed: str, choices: Collection[str]) -> str:
    """The remedy for a name that is not among the choices."""
    if close := get_close_matches(typed, choices, n=1):
        return f"did you mean {close[0]!r}?"
    shown = ", ".join(list(choices)[:12]) + (", ..." if len(choices) > 12 else "")
    return f"choose from {shown}" if choices else "there are none yet"
