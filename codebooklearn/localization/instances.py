"""The training set of multiple-instance learning: cells, and the tags that they may show."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags import Bag
from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.devices import CPU
from codebooklearn.core.transfers import to_device
from codebooklearn.localization.cells import cell_centres
from codebooklearn.supervision.tags import Tags, boxes_of, covered

_PHOTOS_IN_A_BATCH, _CELLS_IN_A_BATCH = 32, 192
_N_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 40, 60, 600
_BOX_FILL = 0.6  # the share of a box that its thing is taken to fill
_REGION_BOOST = 3  # a photo with a region is drawn this much more often
_LEAST_AREA = 0.08


@dataclass(frozen=True, eq=False)
class Instances:
    """Equally many cells of each photo, in random order.

    A photo has few of the tags, so it lists its own in slots. Slot 0 is the background, whose
    number is `n_tags`. Spare slots hold that number too, and no cell is allowed in them.
    """

    vectors: Tensor  # photos x cells x values
    places: Tensor  # photos x cells x (x, y), as fractions of the photo
    tags: Tensor  # photos x slots
    is_allowed: Tensor  # photos x cells x slots
    areas: Tensor  # photos x slots: the share of the cells that the tag covers at least
    has_region: Tensor  # photos x slots
    n_tags: int

    @classmethod
    def of(cls, vectors: Tensor, cells: Integers, sizes: list[tuple[int, int]], tags: Tags) -> Self:
        """`cells` says which cells of the grid each photo's vectors belong to."""
        places, n_tags = cell_centres(CPU)[torch.from_numpy(cells)], len(tags.names)
        shape = (len(cells), 1 + max(map(len, tags.of_photos)))
        numbers, areas = np.full(shape, n_tags), np.zeros(shape, np.float32)
        is_allowed, has_region = np.zeros((*cells.shape, shape[1]), bool), np.zeros(shape, bool)
        for photo, regions in enumerate(tags.of_photos):
            positions = places[photo] * torch.tensor(sizes[photo][::-1], device=CPU)
            centres, allowed = Bag(positions, positions, sizes[photo]), is_allowed[photo]
            allowed[:, : 1 + len(regions)], is_masked = True, np.zeros(len(allowed), bool)
            for slot, (tag, region) in enumerate(regions.items(), 1):
                numbers[photo, slot], areas[photo, slot] = tag, _LEAST_AREA
                # A region that is too small to hold the centre of a cell counts as a plain tag.
                if region is not None and (inside := as_numpy(covered(centres, region))).any():
                    is_box = bool(boxes_of(region, sizes[photo]))
                    allowed[:, slot], has_region[photo, slot] = inside, True
                    areas[photo, slot] = inside.mean() * (_BOX_FILL if is_box else 1)
                    is_masked |= inside & (not is_box)
            allowed[is_masked] &= has_region[photo]
        parts = (places, numbers, is_allowed, areas, has_region)
        places, slots, permitted, least, known = (to_device(part, vectors.device) for part in parts)
        return cls(vectors, places, slots, permitted, least, known, n_tags)

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def n_steps(self) -> int:
        """The number of batches in a run of gradient descent."""
        return int(np.clip(_N_EPOCHS * len(self) / _PHOTOS_IN_A_BATCH, _FEWEST_STEPS, _MOST_STEPS))

    @property
    def has_tag(self) -> Tensor:
        """Photos x tags, with 1 where the photo has the tag."""
        return self.spread(torch.ones_like(self.areas))[:, :-1]

    @property
    def frequencies(self) -> Tensor:
        return self.has_tag.mean(0).clamp(min=0.5 / len(self))

    def known_areas(self, estimates: Tensor) -> Tensor:
        """Return the mean area of each tag's regions, or its estimate if it has none."""
        counts, sums = (
            self.spread(values)[:, :-1].sum(0)
            for values in (self.has_region.float(), self.areas * self.has_region)
        )
        return torch.where(counts > 0, sums / counts, estimates)

    def coverage(self, areas: Tensor) -> Tensor:
        """For each tag, return the share of its photos that all their tags cover together."""
        has_tag = self.has_tag
        return (has_tag @ areas) @ has_tag / has_tag.sum(0).clamp(min=1)

    def spread(self, in_slots: Tensor) -> Tensor:
        """Move values from the slots, their last axis, to a column for each tag and background."""
        columns = in_slots.new_zeros(*in_slots.shape[:-1], self.n_tags + 1)
        columns.scatter_(-1, self._slots_like(in_slots), in_slots)
        columns[..., -1] = in_slots[..., 0]  # the spare slots have been written there too
        return columns

    def in_slots(self, columns: Tensor) -> Tensor:
        """Pick each photo's own tags from a column for each tag, and one for the background."""
        return columns.gather(-1, self._slots_like(columns))

    def batches(self, rng: np.random.Generator) -> Iterator[Self]:
        """Yield `n_steps` random batches, each with some of the cells of some of the photos."""
        chances = 1 + (_REGION_BOOST - 1) * as_numpy(self.has_region.any(1))
        size, n_cells = min(_PHOTOS_IN_A_BATCH, len(self)), self.vectors.shape[1]
        drawn = [
            rng.choice(len(self), size, replace=False, p=chances / chances.sum())
            for _ in range(self.n_steps)
        ]
        firsts = rng.integers(max(n_cells - _CELLS_IN_A_BATCH, 0) + 1, size=self.n_steps).tolist()
        for photos, first in zip(
            to_device(np.array(drawn), self.vectors.device), firsts, strict=True
        ):
            yield self.select(photos, slice(first, first + _CELLS_IN_A_BATCH))

    def select(self, photos: Tensor | slice, cells: slice = slice(None)) -> Self:
        return replace(
            self,
            vectors=self.vectors[photos, cells],
            places=self.places[photos, cells],
            is_allowed=self.is_allowed[photos, cells],
            tags=self.tags[photos],
            areas=self.areas[photos],
            has_region=self.has_region[photos],
        )

    def _slots_like(self, values: Tensor) -> Tensor:
        return self.tags if values.ndim == 2 else self.tags[:, None].expand(-1, values.shape[1], -1)
