"""Photos' tags, and the patches that each tag may belong to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags import Bag, Bags, check_positions
from codebooklearn.core.arrays import Array, Integers, as_numpy, as_tensor
from codebooklearn.core.checks import check_one_each
from codebooklearn.core.errors import InputError
from codebooklearn.core.sampling import landmarks
from codebooklearn.core.sparse import SparseRows, offsets_of
from codebooklearn.core.transfers import to_device

_LEAST_PHOTOS = 5


@dataclass(frozen=True)
class Tags:
    """The distinct tag `names`, and for each photo a map from tag indices to their regions."""

    names: list[str]
    of_photos: list[dict[int, Array]]

    @classmethod
    def read(cls, given: Sequence[Any], n_photos: int) -> Self:
        """Parse each photo's list of tags, single label, None, or map from tags to regions."""
        if isinstance(given, str):
            raise InputError("tags must hold a list of tags for each photo, not be one string")
        check_one_each("lists of tags", given, n_photos)
        photos = [
            _regions_by_name(tags)
            for tags in (as_numpy(given) if isinstance(given, Tensor) else given)
        ]
        names = sorted({name for regions in photos for name in regions})
        numbers = {name: number for number, name in enumerate(names)}
        return cls(
            names,
            [{numbers[name]: regions[name] for name in sorted(regions)} for regions in photos],
        )

    @classmethod
    def one_each(cls, n_photos: int) -> Self:
        """Give every photo a label of its own."""
        return cls(
            [str(photo) for photo in range(n_photos)], [{photo: None} for photo in range(n_photos)]
        )

    def __getitem__(self, photos: Integers) -> Self:
        return type(self)(self.names, [self.of_photos[photo] for photo in photos])

    def counts(self) -> Integers:
        """Return the number of photos that have each tag."""
        numbers = np.array([tag for own in self.of_photos for tag in own], np.int64)
        return np.bincount(numbers, minlength=len(self.names))

    def merged(self, into: Integers) -> Self:
        """Replace each tag by the one that `into` gives for it. No photo has the others then."""
        merged = [{int(into[tag]): own[tag] for tag in own} for own in self.of_photos]
        return type(self)(self.names, merged)

    def sample(self, photos: Integers, n: int, rng: np.random.Generator) -> Integers:
        """Return at most `n` of these photos, at random but with some of every rare tag."""
        counts = self.counts()
        rarest = [
            min(own, key=counts.__getitem__, default=-1) + 1 for own in self[photos].of_photos
        ]
        return photos[landmarks(np.array(rarest, np.int64), n, rng, least=_LEAST_PHOTOS)]

    def respelt(self, spellings: Mapping[str, str]) -> list[dict[str, Array]]:
        """Return each photo's map from tags to regions, with these spellings of the names."""
        return [
            {spellings[self.names[tag]]: region for tag, region in own.items()}
            for own in self.of_photos
        ]

    def occurrences(self) -> list[str]:
        """List each tag's name once for every photo that has it."""
        return [self.names[tag] for own in self.of_photos for tag in own]

    def required(self) -> Self:
        if not self.names:
            raise InputError("no photo has a tag: give some of them at least one")
        return self

    def indicators(self) -> Tensor:
        """Return a photos x tags matrix that tells whether each photo has each tag."""
        has_tag = np.zeros((len(self.of_photos), len(self.names)), bool)
        for row, own in zip(has_tag, self.of_photos, strict=True):
            row[list(own)] = True
        return torch.from_numpy(has_tag)

    def candidates(self, bags: Bags, device: torch.device) -> SparseRows:
        """Return patches x tags: 1 where the photo has the tag and the patch is in its region."""
        lengths, columns = [], []
        for bag, regions in zip(bags, self.of_photos, strict=True):
            allowed = np.ones((len(bag), len(regions)), bool)
            for column, region in enumerate(regions.values()):
                if region is not None and len(bag):
                    allowed[:, column] = as_numpy(covered(bag, region))
            lengths.append(allowed.sum(1))
            columns.append(np.array(list(regions), np.int32)[allowed.nonzero()[1]])
        offsets = offsets_of(to_device(np.concatenate(lengths), device))
        tags = to_device(np.concatenate(columns), device)
        return SparseRows(
            offsets, tags, torch.ones_like(tags, dtype=torch.float32), len(self.names)
        )


def tag_name(tag: Any) -> str:
    """Normalise a tag's outer spaces and encoding of accents. Models merge further spellings."""
    return normalize("NFC", str(tag)).strip()


def _regions_by_name(tags: Any) -> dict[str, Array]:
    if not isinstance(tags, Mapping):
        is_single = isinstance(tags, str) or not hasattr(tags, "__iter__")
        tags = dict.fromkeys([tags] if is_single else tags)
    present = (tag for tag in tags if tag is not None and tag == tag)  # NaN differs from itself
    return {tag_name(tag): tags[tag] for tag in present if tag_name(tag)}


def boxes_of(region: Array, size: tuple[int, int]) -> list[Any]:
    """Return the boxes that a region of a photo of this size is made of, or none for a mask."""
    shape = tuple(region.shape if hasattr(region, "shape") else np.shape(region))
    if len(shape) == 1:
        return [region]
    return list(region) if shape[1:] == (4,) and shape != size else []


def covered(bag: Bag, region: Array) -> Tensor:
    """Tell which of a photo's descriptors lie in a box, in any of several boxes, or in a mask."""
    if boxes := boxes_of(region, bag.size):
        return torch.stack([bag.inside(box) for box in boxes]).any(0)
    check_positions(bag.frames, "a mask")
    mask = as_tensor(region, "a mask", bag.frames.device)
    if tuple(mask.shape) != bag.size:
        raise InputError(
            f"a mask has shape {tuple(mask.shape)} and its photo {bag.size}: make them equal"
        )
    x, y = bag.positions.long().T
    return mask[y.clamp(0, bag.size[0] - 1), x.clamp(0, bag.size[1] - 1)] > 0
