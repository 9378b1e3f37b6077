"""Histograms of the gradients around a keypoint: its orientations, and its descriptor."""

from typing import Any

import numpy as np

from codebooklearn.kernels.sift.cpu import eighths_of_a_turn
from codebooklearn.kernels.sift.grid import CLIP
from codebooklearn.kernels.simd import compiled, inlined, load, splat, store

BINS = 36

_WINDOW, _CELL = 1.5, 3  # in a keypoint's σ: that of the orientations' window, and a cell's width
_RIVAL_PEAK = 0.8  # the share of the highest that another orientation must reach
_MOST_SAMPLES = 4096  # five cells at the largest σ in an octave, 3.6, cover 54 x 54 pixels
_F = np.float32
_STEPS = np.arange(8, dtype=_F)
# Neighbouring samples often fall in one bin, and each sum would wait for the last. So this many
# stretches of the samples are counted side by side.
_STREAMS = 4
# A gradient is shared among the 8 corners of its bin in (v, u, orientation). Along each axis, a
# corner's share is _START + _SLOPE * the fraction of the bin.
_CORNERS = np.indices((2, 2, 2)).reshape(3, 8)
_START, _SLOPE = (1 - _CORNERS).astype(_F), (2 * _CORNERS - 1).astype(_F)


@compiled
def orient(layers: Any, points: Any, rows: Any, angles: Any) -> None:
    """For each bin, the degrees of the peak in it, or NaN."""
    samples, bins = np.zeros((4, _MOST_SAMPLES), _F), np.zeros(_MOST_SAMPLES, np.uint32)
    weights, turns = samples[0], samples[1]
    counts, smooth = np.empty(BINS + 6, _F), np.empty(BINS + 2, _F)  # both wrap round at each end
    for row in rows:
        window = _WINDOW * points[row].scale
        n = _sample(layers, points[row], 0, window, (round(3 * window) + 0.5) / window, 1, samples)
        for place in range(n):
            bins[place] = 3 + np.int32(turns[place] * _F(BINS / 8) + _F(0.5))
        counts[:] = 0
        for first in range(n // _STREAMS):
            for stream in range(_STREAMS):
                sample = np.uint32(first + stream * (n // _STREAMS))
                counts[bins[sample]] += weights[sample]
        counts[3] += counts[3 + BINS]
        for place in range(3):
            counts[place], counts[3 + BINS + place] = counts[BINS + place], counts[3 + place]
        highest = _F(0)
        for place in range(BINS + 2):
            near, far = counts[place + 1] + counts[place + 3], counts[place] + counts[place + 4]
            smooth[place] = _F(6) * counts[place + 2] + _F(4) * near + far
            highest = max(highest, smooth[place])
        for peak in range(BINS):
            before, own, after = smooth[peak], smooth[peak + 1], smooth[peak + 2]
            angles[row, peak] = np.nan
            if own >= _RIVAL_PEAK * highest and own > max(before, after):
                summit = peak + (before - after) / (2 * (before - 2 * own + after))
                angles[row, peak] = -summit * 360 / BINS % 360  # clockwise, as y runs down


@compiled
def describe(layers: Any, points: Any, rows: Any, descriptors: Any) -> None:
    samples, bins = np.zeros((4, _MOST_SAMPLES), _F), np.zeros(_MOST_SAMPLES, np.uint32)
    weights, turns, us, vs = samples[0], samples[1], samples[2], samples[3]
    corners = np.empty((5, 5, 8, 2, 2, 2), _F)  # a bin lies between the centres of four cells
    cells = np.empty((4, 4, 8), _F)
    for row in rows:
        angle = 360 - points[row].angle
        n = _sample(
            layers, points[row], np.radians(angle), _CELL * points[row].scale, 2.5, 2, samples
        )
        to_own_turn = _F(8 - angle / 45)
        for place in range(n):
            u, v, turn = us[place] + _F(2.5), vs[place] + _F(2.5), turns[place] + to_own_turn
            column, line = np.int32(np.fmin(u, _F(4))), np.int32(np.fmin(v, _F(4)))
            orientation = np.int32(turn)
            us[place], vs[place] = u - _F(column), v - _F(line)
            turns[place] = turn - _F(orientation)
            bins[place] = 8 * (8 * (5 * line + column) + (orientation & 7))
        corners[:] = 0
        for first in range(n // _STREAMS):
            for stream in range(_STREAMS):
                sample = np.uint32(first + stream * (n // _STREAMS))
                shares = _shares(0, vs[sample]) * _shares(1, us[sample]) * _shares(2, turns[sample])
                sums = load(corners, bins[sample], 8) + splat(weights[sample], 8) * shares
                store(corners, bins[sample], sums)
        _gather_corners(corners, cells)
        _normalise(cells.reshape(-1), descriptors[row])


@inlined
def _shares(axis: int, fraction: Any) -> Any:
    return load(_START, 8 * axis, 8) + load(_SLOPE, 8 * axis, 8) * splat(fraction, 8)


@compiled
def _gather_corners(corners: Any, cells: Any) -> None:
    for line in range(4):
        for column in range(4):
            for orientation in range(8):
                total = _F(0)
                for corner in range(8):
                    down, across, on = corner // 4, corner // 2 % 2, corner % 2
                    total += corners[
                        line + 1 - down,
                        column + 1 - across,
                        (orientation - on) % 8,
                        down,
                        across,
                        on,
                    ]
                cells[line, column, orientation] = total


@compiled
def _normalise(values: Any, out: Any) -> None:
    squares = capped_squares = _F(0)
    for value in values:
        squares += value * value
    cap = _F(CLIP) * np.sqrt(squares)
    for value in values:
        capped_squares += min(value, cap) ** 2
    scale = _F(512) / max(np.sqrt(capped_squares), _F(1e-7))
    for place in range(len(out)):
        out[place] = np.int32(min(scale * min(values[place], cap) + _F(0.5), _F(255)))


@compiled
def _sample(
    layers: Any, point: Any, angle: float, unit: float, reach: float, window: float, samples: Any
) -> int:
    """The gradients in a turned square around a point, and how many there are.

    The rows of `samples` get each one's weight under a Gaussian `window`, its direction in eighths
    of a turn, and its place (u, v). Those, `window` and `reach` are in lengths of `unit` pixels.
    """
    _, height, width = layers.shape
    x, y, n = round(point.x), round(point.y), 0
    cos = np.cos(angle) / unit + 1e-12
    sin = np.sin(angle) / unit + 1e-12
    radius = int(1.42 * reach * unit)
    tangent, cotangent, u_half, v_half = sin / cos, cos / sin, reach / abs(cos), reach / abs(sin)
    for i in range(max(-radius, 1 - y), min(radius, height - 2 - y) + 1):
        # In this row, u = j cos - i sin and v = j sin + i cos are each within reach on a span of j.
        u_middle, v_middle = i * tangent, -i * cotangent
        first = int(np.ceil(max(u_middle - u_half, v_middle - v_half, 1 - x)))
        last = int(np.floor(min(u_middle + u_half, v_middle + v_half, width - 2 - x)))
        for j in range(first, last + 1, 8):  # what overshoots is written over by the next row
            at, to = (point.layer * height + y + i) * width + x + j, n + j - first
            js = load(_STEPS, 0, 8) + splat(j, 8)
            store(samples, to, load(layers, at + 1, 8) - load(layers, at - 1, 8))
            store(
                samples,
                to + _MOST_SAMPLES,
                load(layers, at - width, 8) - load(layers, at + width, 8),
            )
            store(samples, to + 2 * _MOST_SAMPLES, js * splat(cos, 8) - splat(i * sin, 8))
            store(samples, to + 3 * _MOST_SAMPLES, js * splat(sin, 8) + splat(i * cos, 8))
        n += max(last + 1 - first, 0)

    # Samples of no weight fill up the last vectors.
    for row in range(4):
        store(samples, row * _MOST_SAMPLES + n, splat(0, 32))
    n = -(-n // 32) * 32
    dxs, dys, us, vs, falloff = samples[0], samples[1], samples[2], samples[3], _F(-0.5 / window**2)
    for place in range(n):
        dx, dy, u, v = dxs[place], dys[place], us[place], vs[place]
        dxs[place] = np.sqrt(dx * dx + dy * dy) * _exp(falloff * (u * u + v * v))
        dys[place] = eighths_of_a_turn(dx, dy)
    return n


@inlined
def _exp(power: Any) -> Any:
    """The 64th power of a short series, which vectorises. Down to -3, its error is 0.1%."""
    small = power * _F(1 / 64)
    value = _F(1) + small * (_F(1) + small * _F(0.5))
    for _ in range(6):
        value *= value
    return value
