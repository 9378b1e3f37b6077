"""Extrema of the differences between layers, placed between the samples by Newton's method."""

from typing import Any

import numpy as np

from codebooklearn.core.threads import split_over_threads
from codebooklearn.kernels.keypoints import EDGE_RATIO, LAYERS, SIGMA
from codebooklearn.kernels.keypoints.pyramid import BORDER
from codebooklearn.kernels.simd import (
    at_most,
    compiled,
    inlined,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
)

POINT = np.dtype(
    [
        ("octave", "i4"),
        ("layer", "i4"),
        *((name, "f4") for name in ("x", "y", "scale", "contrast", "angle")),
    ]
)
"""A keypoint, in its octave's pixels. `scale` is its σ."""

_STEPS = 5
_RUN = 32  # pixels compared at once


def find_extrema(octaves: list[Any], min_contrast: float) -> Any:
    """Distinct points. `min_contrast` is a share of white, over a whole octave."""
    found = [np.empty(0, POINT)]

    def search(octave: int) -> None:
        layers, least = octaves[octave], np.float32(255 * min_contrast / LAYERS)
        split_over_threads(
            lambda start, stop: found.append(
                _search(layers, octave, least, BORDER + start, BORDER + stop)
            ),
            layers.shape[1] - 2 * BORDER,
            layers.size,
        )

    for octave in range(len(octaves)):
        search(octave)
    points = np.concatenate(found)
    points = points[np.lexsort([points[name] for name in ("x", "y", "layer", "octave")])]
    # Two searches can end at one point.
    return np.concatenate([points[:1], points[1:][points[1:] != points[:-1]]])


@compiled
def _search(layers: Any, octave: int, least: Any, start: int, stop: int) -> Any:
    _, height, width = layers.shape
    stride, floor = width + _RUN, splat(least / 2, _RUN)
    recent = np.zeros((3, LAYERS + 2, stride), np.float32)  # the differences in the last three rows
    highs, lows = np.zeros((LAYERS, stride), np.float32), np.zeros((LAYERS, stride), np.float32)
    points, count = np.zeros(1024, POINT), 0
    for y in range(start - 2, stop):
        for layer in range(LAYERS + 2):
            source, target = (layer * height + y + 1) * width, (y + 1) % 3 * (LAYERS + 2) + layer
            for x in range(0, width, _RUN):
                blurred = load(layers, source + height * width + x, _RUN)
                store(recent, target * stride + x, blurred - load(layers, source + x, _RUN))
        if y < start:
            continue
        # The extremes of 3 x 3 x 3 values are taken down, then through the layers, then across.
        for x in range(0, width, 8):
            top, bottom = _down(recent, x)
            next_top, next_bottom = _down(recent, stride + x)
            for layer in range(LAYERS):
                last_top, last_bottom = _down(recent, (layer + 2) * stride + x)
                store(highs, layer * stride + x, maximum(maximum(top, next_top), last_top))
                store(lows, layer * stride + x, minimum(minimum(bottom, next_bottom), last_bottom))
                top, bottom, next_top, next_bottom = next_top, next_bottom, last_top, last_bottom
        for layer in range(1, LAYERS + 1):
            for x in range(BORDER, width - BORDER, _RUN):
                own = load(recent, (y % 3 * (LAYERS + 2) + layer) * stride + x, _RUN)
                high, low = floor, splat(0, _RUN) - floor
                for offset in range(3):
                    near = (layer - 1) * stride + x - 1 + offset
                    high, low = (
                        maximum(high, load(highs, near, _RUN)),
                        minimum(low, load(lows, near, _RUN)),
                    )
                bits = at_most(high, own) | at_most(own, low)
                while bits:
                    if count == len(points):
                        points = np.concatenate((points, np.zeros(count, POINT)))
                    points[count].octave = octave
                    count += _settle(layers, layer, y, x + lowest_bit(bits), least, points[count])
                    bits &= bits - 1
    return points[:count]


@inlined
def _down(recent: Any, start: int) -> tuple[Any, Any]:
    """The greatest and the least of eight columns of one layer's three rows."""
    step = recent.size // 3
    a, b, c = (
        load(recent, start, 8),
        load(recent, start + step, 8),
        load(recent, start + 2 * step, 8),
    )
    return maximum(maximum(a, b), c), minimum(minimum(a, b), c)


@compiled
def _settle(layers: Any, layer: int, y: int, x: int, least: Any, point: Any) -> bool:
    """Fit a quadratic, and move while its peak is nearer another sample. Is that a keypoint?"""
    for _ in range(_STEPS):
        _, height, width = layers.shape
        if not (0 < layer <= LAYERS and min(x, y, width - 1 - x, height - 1 - y) >= BORDER):
            return False
        at = (layers, layer, y, x)
        value = _difference(at, 0, 0, 0)
        gx, xx = _slope_and_bend(at, 0, 0, 1)
        gy, yy = _slope_and_bend(at, 0, 1, 0)
        gs, ss = _slope_and_bend(at, 1, 0, 0)
        xy = (_slope_and_bend(at, 0, 1, 1)[1] - _slope_and_bend(at, 0, -1, 1)[1]) / 4
        xs = (_slope_and_bend(at, 1, 0, 1)[1] - _slope_and_bend(at, -1, 0, 1)[1]) / 4
        ys = (_slope_and_bend(at, 1, 1, 0)[1] - _slope_and_bend(at, -1, 1, 0)[1]) / 4

        # The step is -H⁻¹g, by the cofactors of the symmetric H.
        a, b, c = yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy
        d, e, f = xx * ss - xs * xs, xy * xs - xx * ys, xx * yy - xy * xy
        determinant = xx * a + xy * b + xs * c
        dx = -(a * gx + b * gy + c * gs) / determinant
        dy = -(b * gx + d * gy + e * gs) / determinant
        ds = -(c * gx + e * gy + f * gs) / determinant
        if not abs(dx) + abs(dy) + abs(ds) < 1e6:  # or NaN, where the fit is flat
            return False
        if max(abs(dx), abs(dy), abs(ds)) < 0.5:
            point.layer, point.x, point.y = layer, x + dx, y + dy
            point.scale = SIGMA * 2 ** ((layer + ds) / LAYERS)
            point.contrast = abs(value + (gx * dx + gy * dy + gs * ds) / 2)
            is_edge = EDGE_RATIO * (xx + yy) ** 2 >= (EDGE_RATIO + 1) ** 2 * f
            return bool(point.contrast >= least and not is_edge)
        x, y, layer = x + round(dx), y + round(dy), layer + round(ds)
    return False


@compiled
def _slope_and_bend(at: Any, up: int, down: int, across: int) -> tuple[float, float]:
    """The first and second differences along one direction."""
    ahead, behind = _difference(at, up, down, across), _difference(at, -up, -down, -across)
    return (ahead - behind) / 2, ahead + behind - 2 * _difference(at, 0, 0, 0)


@inlined
def _difference(at: Any, up: int, down: int, across: int) -> float:
    layers, layer, y, x = at[0], at[1] + up, at[2] + down, at[3] + across
    return float(layers[layer + 1, y, x] - layers[layer, y, x])
