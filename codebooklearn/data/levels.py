"""Which values mean black and white in a picture that is not stored as bytes.

A dtype says little about that: a 12-bit camera writes 16-bit files, and floats run to 1, to 255 or
to any physical unit. So the levels are read off the bulk of the values, which leaves out strays
such as hot pixels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codebooklearn.core.errors import InputError

_USUAL_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
# Sharpening and resampling push floats a little out of 0..1, so these are still read as 0..1.
_UNIT_OVERSHOOT, _UNDERSHOOT = 2, -0.1
_STRAY_SHARE, _LEAST_PIXELS_WITH_STRAYS, _MOST_PIXELS_READ = 0.001, 64, 2**18
_FEWEST_GREY_LEVELS = 16


def array_to_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale a caller's array. Only the caller knows what unusual values mean, so those raise."""
    if values.dtype.type in (np.uint8, np.uint16, np.bool_):
        return measurements_to_bytes(values)
    if not np.isfinite([values.min(), values.max()]).all():
        raise InputError("the image holds NaN or infinity: replace them, as np.nan_to_num does")
    low, high = _bulk_of(values)
    white = 1 if values.dtype.kind == "f" and high <= _UNIT_OVERSHOOT else 255
    if low < _UNDERSHOOT * white or high > (1 - _UNDERSHOOT) * 255:
        cause = "negative values" if low < 0 else "values above 255"
        raise InputError(
            f"the image has {cause} ({low:g} to {high:g}): "
            "rescale it to floats in 0..1, or to uint8 or uint16"
        )
    return _scaled(values, 0, white)


def measurements_to_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale the samples of a file or a sensor, whatever their range. NaN becomes black."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "b":
        return _scaled(values, 0, 1)
    low, high = _bulk_of(values)
    whites = [1] * (values.dtype.kind == "f" and high <= _UNIT_OVERSHOOT) + _USUAL_WHITES
    for white in (whites[0], whites[-1]):
        if low >= 0 and high <= white and _are_widened_bytes(values, white):
            return _scaled(values, 0, white)
    white = 1 if whites[0] == 1 else next((each for each in whites if high <= each), whites[-1])
    is_outside = low < _UNDERSHOOT * white or high > whites[-1]
    # A thermal picture, say, fills a narrow band far above zero.
    is_flat = (high - low) / white * 255 < _FEWEST_GREY_LEVELS
    if high > low and (is_outside or is_flat):
        return _scaled(values, low, high)
    return _scaled(values, 0, white)


def opacity_to_bytes(alpha: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale an alpha channel, which is never stretched."""
    whites = [1] * (alpha.dtype.kind in "fb") + _USUAL_WHITES
    most = alpha.max()
    return _scaled(alpha, 0, next((white for white in whites if most <= white), whites[-1]))


def _sample_of(values: NDArray[Any]) -> NDArray[np.float64]:
    step = int(np.sqrt(values.shape[0] * values.shape[1] / _MOST_PIXELS_READ)) + 1
    sample = values[::step, ::step].astype(np.float64)
    finite: NDArray[np.float64] = sample[np.isfinite(sample)]
    return finite


def _bulk_of(values: NDArray[Any]) -> tuple[float, float]:
    """Return the lowest and the highest value, apart from a few pixels at either end."""
    sample, n_channels = np.sort(_sample_of(values)), values[0, 0].size
    if not len(sample):
        return 0, 0
    n_pixels = len(sample) // n_channels
    n_strays = int(np.ceil(_STRAY_SHARE * n_pixels)) * (n_pixels >= _LEAST_PIXELS_WITH_STRAYS)
    return float(sample[n_strays * n_channels]), float(sample[-1 - n_strays * n_channels])


def _are_widened_bytes(values: NDArray[Any], white: int) -> bool:
    """Tell whether this is an 8-bit picture in a wider type, which must read as it did before."""
    levels = _sample_of(values) * 255 / white
    return bool(np.allclose(levels, levels.round(), rtol=1e-5, atol=0))


def _scaled(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    with np.errstate(over="ignore"):  # a stray value may overflow, and is then clipped
        scaled = (values - np.float64(black) if black else values).astype(np.float32)
        scaled *= 255 / (white - black)
    np.nan_to_num(scaled, copy=False)
    return scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)
