"""Localisation by label propagation (Cao et al. 2013): each word's and zone's affinity to a tag."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from codebooklearn.bags import Bag, Bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import as_histograms, as_tensor
from codebooklearn.core.devices import CPU
from codebooklearn.core.errors import InputError
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.supervision.propagator import LabelPropagator

_WORDS_PER_PATCH = 3
# A photo is divided into zones: rows by height, and rings by distance from the middle column.
_ROWS, _RINGS = 6, 3
_ZONE_PRIOR = 20  # added to each zone's patch count, so that a rare tag is not tied to one zone
_BACKGROUND = 0.3  # the affinity of "none of these tags", where an average word has 1
_GRID = 96  # the number of cells along the longer side of the grid on which scores are smoothed


@register("affinities")
@dataclass(frozen=True, eq=False)
class Affinities:
    """How strongly each word, and each zone, indicates each tag. Above 1 is evidence for it."""

    of_words: Tensor
    of_zones: Tensor

    @classmethod
    def fit(
        cls,
        sample: Bags,
        tags: Sequence[Any],
        n_tags: int,
        codebook: Codebook,
        propagator: LabelPropagator,
    ) -> Self:
        patches = sample.whole(CPU)
        labels = as_histograms(propagator.fit_predict(sample, tags, codebook))
        of_words = as_tensor(propagator.affinity_, "affinity_").float()
        shapes = (len(labels), labels.n_columns), tuple(of_words.shape)
        if shapes != ((len(patches.frames), n_tags), (codebook.n_words_, n_tags)):
            raise InputError(
                "a propagator must give patches x tags, and an affinity_ of words x tags"
            )
        zones = _zones(patches.frames[:, :2] / patches.sizes[patches.image_index].flip(1))
        shape = (_ROWS * _RINGS, n_tags)
        seen = SparseRows.from_entries(zones[labels.rows], labels.columns, shape, labels.values)
        counts = seen.dense() + _ZONE_PRIOR
        return cls(of_words, counts / counts.sum(0) / (counts.sum(1, keepdim=True) / counts.sum()))

    def maps(
        self,
        bag: Bag,
        codebook: Codebook,
        tags: list[int],
        layout: float,
        smoothing: float,
        device: torch.device,
    ) -> Tensor:
        """Return the probability of each of these tags on a coarse grid.

        The rest of the probability goes to the background, which is most likely at the photo's
        edge.
        """
        places = to_device(bag.positions / bag.frames.new_tensor(bag.size[::-1]), device)
        words = codebook.assign_softly(to_device(bag.descriptors, device), _WORDS_PER_PATCH)
        looks = kept_on(self.of_words, device)[:, tags][words].mean(1)
        affinities = looks * kept_on(self.of_zones, device)[:, tags][_zones(places)] ** layout
        outwardness = 4 * (places - 0.5).square().sum(1, keepdim=True)
        background = _BACKGROUND * (layout * (outwardness - 0.6)).exp()
        return _smoothed(
            bag, affinities / (affinities.sum(1, keepdim=True) + background), smoothing
        )


def _zones(places: Tensor) -> Tensor:
    rows = (places[:, 1] * _ROWS).long().clamp(0, _ROWS - 1)
    return rows * _RINGS + ((places[:, 0] - 0.5).abs() * 2 * _RINGS).long().clamp(max=_RINGS - 1)


def _smoothed(bag: Bag, shares: Tensor, smoothing: float) -> Tensor:
    """Smooth the patches' scores onto a coarse grid for each tag.

    `shares` has shape (n_patches, n_tags). Each cell of a grid gets the mean of that tag's scores,
    weighted by a Gaussian of each patch's distance from the cell.
    """
    positions, longer = bag.positions.to(shares.device), max(bag.size)

    def weights(length: int, coordinates: Tensor) -> Tensor:
        n_cells = max(1, round(_GRID * length / longer))
        centres = (torch.arange(n_cells, device=shares.device) + 0.5) * (length / n_cells)
        distances = (centres[:, None] - coordinates) / (smoothing * longer)
        return (-0.5 * distances.square()).clamp(min=-30).exp()

    down, across = weights(bag.size[0], positions[:, 1]), weights(bag.size[1], positions[:, 0])
    mass = (down @ across.T).clamp(min=1e-30)
    maps = [(down * share) @ across.T / mass for share in shares.T]
    return torch.stack(maps).clamp(0, 1)
