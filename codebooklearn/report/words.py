"""The highest- and zero-weighted words, and where they fall (Cai et al. Fig. 5 to 7)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codebooklearn.codebooks.base import Codebook
from codebooklearn.data.images import ImageLike
from codebooklearn.features.extractor import Extractor
from codebooklearn.report import plots
from codebooklearn.report.drawing import BLUE, RED, Canvas, mosaic, patch_box
from codebooklearn.report.page import Picture, Section, spread_over

_PHOTOS_SAMPLED, _WORDS_SHOWN, _WORDS_LOCATED, _PATCHES = 75, 6, 20, 12


def word_gallery(
    features: Extractor,
    codebook: Codebook,
    weights: NDArray[Any],
    photos: Sequence[ImageLike],
    labels: Sequence[Any],
) -> list[Section]:
    """Drawn from a sample of the photos, taken from each class in turn."""
    classes, numbers = np.unique(labels, return_inverse=True)
    by_class = np.argsort(numbers, kind="stable")
    sample = by_class[spread_over(len(photos), _PHOTOS_SAMPLED)]
    bags = features.transform([photos[photo] for photo in sample])
    if bags.frame_columns != 4:  # without their sizes, patches cannot be cut out
        return []
    canvases = [Canvas(photos[photo]) for photo in sample]
    words = np.asarray(codebook.predict(bags))
    frames = np.concatenate([bag.frames.cpu().numpy() for bag in bags])
    image_index = np.repeat(np.arange(len(sample)), bags.counts)

    counts = np.bincount(words, minlength=len(weights))
    ranked = np.lexsort((counts, -weights))
    ranked = ranked[counts[ranked] >= min(_PATCHES, int(counts.max()))]
    highest, lowest = ranked[:_WORDS_LOCATED], ranked[::-1][len(ranked) // 20 :][:_WORDS_LOCATED]
    rng = np.random.default_rng(0)

    def some(patches: NDArray[Any], n: int) -> NDArray[Any]:
        return rng.permutation(np.flatnonzero(patches))[:n]

    def patches_of(word: int) -> Picture:
        tiles = [
            canvases[image_index[row]].crop(patch_box(frames[row]), 48)
            for row in some(words == word, _PATCHES)
        ]
        return Picture.of_photo(mosaic(tiles), f"word {word}, weight {weights[word]:.3g}")

    def located(photo: int) -> Picture:
        for group, colour in ((lowest, BLUE), (highest, RED)):
            rows = some((image_index == photo) & np.isin(words, group), 15)
            canvases[photo].outline(map(patch_box, frames[rows]), colour)
        return Picture.of_photo(canvases[photo].photo, str(labels[sample[photo]]))

    strips = [[patches_of(word) for word in group[:_WORDS_SHOWN]] for group in (highest, lowest)]
    strips.append([located(photo) for photo in spread_over(len(sample), 6)])
    shown = np.concatenate([highest[:_WORDS_SHOWN], lowest[:_WORDS_SHOWN]])
    seen, rows = np.unique(numbers[sample][image_index], return_inverse=True)
    usage = (
        np.stack([np.bincount(rows, words == word) for word in shown], 1)
        / np.bincount(rows)[:, None]
    )
    text = (
        "Patches of the six highest-weighted words, then of six with the lowest weight. Below "
        "them, where high-weighted (red) and lowest-weighted (blue) words fall on photos."
    )
    plotted = [
        Picture.of_plot(
            plots.weight_spectrum(weights),
            f"{np.mean(weights == 0):.0%} of the words have no weight.",
        ),
        Picture.of_plot(
            plots.word_usage(usage, list(map(str, shown)), classes[seen].tolist()),
            f"How often each class uses those words, in {len(sample)} photos: the "
            "highest-weighted are on the left.",
        ),
    ]
    return [Section("Words", text, strips=strips), Section("Weights", plots=plotted)]
