"""The intersection over union (IoU) of label maps with true masks, summed over photos."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass
class Overlaps:
    """Counts of pixels for each tag. A void pixel is one that is in no true mask."""

    shared: Counter[str] = field(default_factory=Counter)
    true: Counter[str] = field(default_factory=Counter)
    found: Counter[str] = field(default_factory=Counter)
    found_on_void: Counter[str] = field(default_factory=Counter)

    def add(self, labels: NDArray[Any], tags: Sequence[str], masks: Mapping[str, Any]) -> None:
        """Count one photo, whose `labels` are indices in `tags`, or -1."""
        is_void = np.ones(labels.shape, bool)
        for tag, given in masks.items():
            is_void &= ~(mask := np.asarray(given, bool))
            self.true[tag] += int(mask.sum())
            self.shared[tag] += int((labels[mask] == tags.index(tag)).sum()) if tag in tags else 0
        for counts, pixels in ((self.found, labels), (self.found_on_void, labels[is_void])):
            sizes = np.bincount(pixels.ravel() + 1)[1:]
            counts.update(
                {tags[number]: int(sizes[number]) for number in np.flatnonzero(sizes).tolist()}
            )

    def update(self, other: "Overlaps") -> None:
        for name, counts in vars(self).items():
            counts.update(getattr(other, name))

    def iou(self, tag: str, ignore_void: bool = False) -> float:
        """Return the IoU of one tag. Void is background, unless it is left out."""
        found = self.found[tag] - ignore_void * self.found_on_void[tag]
        return self.shared[tag] / max(self.true[tag] + found - self.shared[tag], 1)

    def mean_iou(self, tags: Iterable[str], ignore_void: bool = False) -> float:
        """Return the mean IoU of those of these tags that some true mask shows."""
        return float(np.mean([self.iou(tag, ignore_void) for tag in tags if self.true[tag]] or [0]))
