"""Plots as matplotlib figures, which a notebook shows. Labels are never read as mathematics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from codebooklearn.core.arrays import Array, as_numpy
from codebooklearn.report.page import spread_over

BLUE, RED = "#1f6fb2", "#c8443c"
_MOST_NAMES = 30


def confusion(labels: Sequence[Any], predictions: Sequence[Any]) -> Figure:
    """The share of each class (a row) that went to each class (a column)."""
    classes, numbers = np.unique([*map(str, labels), *map(str, predictions)], return_inverse=True)
    counts = np.zeros((len(classes),) * 2)
    np.add.at(counts, (numbers[: len(labels)], numbers[len(labels) :]), 1)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    figure, axes = _canvas("predicted", "true", height=5)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    _name_ticks(axes.xaxis, classes, rotation=45, ha="right", rotation_mode="anchor")
    _name_ticks(axes.yaxis, classes)
    if len(classes) <= 20:
        for row, column in np.argwhere(shares >= 0.02):
            colour = "white" if shares[row, column] > 0.5 else "black"
            text = f"{100 * shares[row, column]:.0f}"
            axes.text(
                column, row, text, ha="center", va="center", c=colour, size=8, in_layout=False
            )
    return figure


def weight_spectrum(weights: Array) -> Figure:
    """Every word's weight, largest first."""
    ordered = np.sort(as_numpy(weights))[::-1]
    ranks = spread_over(len(ordered), 1000)
    figure, axes = _canvas("words, by weight", "weight")
    axes.fill_between(ranks + 1, ordered[ranks], step="mid", color=BLUE, linewidth=0)
    axes.margins(0)
    return figure


def word_usage(usage: Array, words: Sequence[str], classes: Sequence[Any]) -> Figure:
    """How often each class, a row of `usage`, uses each word, against the one that does most."""
    shares = as_numpy(usage) / as_numpy(usage).max(0).clip(min=1e-12)
    figure, axes = _canvas("word", "", height=min(1.8 + 0.17 * len(classes), 6))
    axes.imshow(shares, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    _name_ticks(axes.xaxis, words, rotation=45, ha="right", rotation_mode="anchor")
    _name_ticks(axes.yaxis, classes)
    return figure


def curves(
    series: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    x_label: str,
    y_label: str,
    log: str = "",
) -> Figure:
    """A line for each name's (x, y). `log` holds "x", "y" or both."""
    figure, axes = _canvas(x_label, y_label)
    lines = [
        axes.plot(x, y, marker="o" if len(x) <= 20 else "", markersize=4)[0]
        for x, y in series.values()
    ]
    if len(series) > 1:
        for text in axes.legend(lines, map(_short, series), frameon=False, fontsize=9).get_texts():
            text.set_parse_math(False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    for name, axis, set_scale in (
        ("x", axes.xaxis, axes.set_xscale),
        ("y", axes.yaxis, axes.set_yscale),
    ):
        if name in log:
            set_scale("log")
            axis.set_major_formatter("{x:g}")
            axis.set_minor_locator(NullLocator())
    return figure


def duality_gap(gaps: Sequence[float]) -> Figure:
    """`Solution.gaps`, or those of a round in `CodewordWeights.history_`."""
    return curves(
        {"gap": (range(len(gaps)), [max(gap, 1e-12) for gap in gaps])},
        "certificate",
        "relative duality gap",
        log="y",
    )


def em_rounds(history: Sequence[Mapping[str, float]]) -> Figure:
    """`WeaklySupervisedCodebook.history_`."""
    rounds = range(1, len(history) + 1)
    names = {"change in labels": "change", "labels kept": "key_share"}
    return curves(
        {name: (rounds, [entry[key] for entry in history]) for name, key in names.items()},
        "round",
        "share",
    )


def bars(values: Mapping[str, float], label: str) -> Figure:
    figure, axes = _canvas(label, "", height=0.9 + 0.28 * len(values))
    axes.bar_label(
        axes.barh(range(len(values)), list(values.values()), color=BLUE), fmt="%.3g", padding=3
    )
    _name_ticks(axes.yaxis, list(values))
    axes.invert_yaxis()
    axes.margins(x=0.12)
    return figure


def _canvas(x_label: str, y_label: str, height: float = 3.2) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.6, height), layout="tight")
    axes = figure.add_subplot()
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _name_ticks(axis: Any, names: Any, **style: Any) -> None:
    places = range(0, len(names), -(-len(names) // _MOST_NAMES))
    axis.set_ticks(
        places, [_short(names[place]) for place in places], parse_math=False, size=9, **style
    )


def _short(name: Any) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= 32 else text[:31] + "…"
