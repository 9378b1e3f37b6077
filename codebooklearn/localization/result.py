"""The heat maps, soft masks, boxes and label map of one photo."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from codebooklearn.core.checks import check_choice, check_integer
from codebooklearn.data.images import fit_within
from codebooklearn.data.labels import as_known
from codebooklearn.supervision.tags import tag_name

_SOFTNESS = 0.06
_SMALLEST_BOX = 0.01  # as a fraction of the photo's area


@dataclass(frozen=True, eq=False)
class Localization:
    """The result of `TagLocalizer.locate`, which says where some tags are in one photo.

    Parameters
    ----------
    grids : dict of str to ndarray of shape (n_rows, n_columns)
        Each tag's probabilities, on a grid of up to 128 cells along the photo's longer side.
    competing : tuple of str
        Those of the tags that compete for the pixels. The masks of the others are empty.
    rest : ndarray of shape (n_rows, n_columns)
        The probability of the likeliest thing that is none of the tags, such as the background.
    size : tuple of int
        The (height, width) of the photo. Boxes are in these pixels.
    shape : tuple of int
        The (height, width) at which heat maps and masks are returned.
    """

    grids: dict[str, NDArray[np.float32]]
    competing: tuple[str, ...]
    rest: NDArray[np.float32]
    size: tuple[int, int]
    shape: tuple[int, int]

    @classmethod
    def of_all(cls, grids: dict[str, NDArray[np.float32]], size: tuple[int, int]) -> Self:
        """Build the result for tags that all compete, and leave the rest to the background.

        Parameters
        ----------
        grids : dict of str to ndarray of shape (n_rows, n_columns)
            Each tag's probabilities.
        size : tuple of int
            The (height, width) of the photo, and of the maps.

        Returns
        -------
        Localization
            The result.
        """
        return cls(grids, tuple(grids), 1 - np.sum([*grids.values()], axis=0), size, size)

    def within(self, max_side: int) -> Self:
        """Return the same result with smaller maps.

        Parameters
        ----------
        max_side : int
            The largest length, in pixels, of the longer side of the heat maps and masks.

        Returns
        -------
        Localization
            The result, whose boxes are still in the pixels of the photo.
        """
        width, height = fit_within(*self.size[::-1], check_integer("max_side", max_side))
        return replace(self, shape=(height, width))

    def heatmap(self, tag: str) -> NDArray[np.float32]:
        """Return the probability that each pixel shows this tag, and not another tag or none.

        Parameters
        ----------
        tag : str
            One of the tags that were located.

        Returns
        -------
        ndarray of shape (height, width)
            Probabilities from 0 to 1, at the size given by `shape`.
        """
        return self._enlarged(self.grids[self._known(tag)])

    def mask(self, tag: str) -> NDArray[np.float32]:
        """Return a soft mask of the pixels that show this tag.

        Parameters
        ----------
        tag : str
            One of the tags that were located.

        Returns
        -------
        ndarray of shape (height, width)
            Values near 1 where the tag is more likely than every other tag and than the background,
            and near 0 where it is not, at the size given by `shape`.
        """
        return self._enlarged(self._soft_mask(tag))

    def boxes(self, tag: str) -> list[tuple[int, int, int, int]]:
        """Return a bounding box for each region that shows this tag.

        Parameters
        ----------
        tag : str
            One of the tags that were located.

        Returns
        -------
        list of tuple of int
            The (left, top, right, bottom) of each connected region where the mask exceeds 0.5, in
            pixels of the original photo, largest first. Regions that cover less than 1% of the
            photo are left out.
        """
        from scipy import ndimage

        regions, _ = ndimage.label(self._soft_mask(tag) > 0.5)
        areas, spans = np.bincount(regions.ravel())[1:], ndimage.find_objects(regions)
        down, across = np.divide(self.size, regions.shape)
        largest_first = np.argsort(-areas, kind="stable")
        kept = [spans[n] for n in largest_first if areas[n] >= _SMALLEST_BOX * regions.size]
        edges = [
            (x.start * across, y.start * down, x.stop * across, y.stop * down) for y, x in kept
        ]
        return [
            (round(left), round(top), round(right), round(low)) for left, top, right, low in edges
        ]

    def label_map(self, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        """Return the number of the tag that each pixel shows.

        Parameters
        ----------
        numbers : mapping of str to int
            The number of each tag that was located.

        Returns
        -------
        ndarray of shape (height, width)
            The number of the tag that is likeliest at each pixel, or -1 where none is shown.
        """
        labels = np.full(self.shape, -1, np.int32)
        best = self._enlarged(_softened(self.rest - self._best_of(self.competing)))
        for tag in self.competing:
            mask = self.mask(tag)
            np.copyto(labels, numbers[tag], where=mask > best)
            np.maximum(best, mask, out=best)
        return labels

    def _known(self, tag: str) -> str:
        return check_choice("tag", as_known([tag_name(tag)], self.grids)[0], self.grids)

    def _soft_mask(self, tag: str) -> NDArray[np.float32]:
        own = self.grids[name := self._known(tag)]
        if name not in self.competing:
            return np.zeros_like(own)
        # Tags that mean the same have one grid, and are no rivals.
        rivals = [other for other in self.competing if self.grids[other] is not own]
        return _softened(own - np.maximum(self.rest, self._best_of(rivals)))

    def _best_of(self, tags: Iterable[str]) -> NDArray[np.float32]:
        return reduce(np.maximum, (self.grids[tag] for tag in tags), np.zeros_like(self.rest))

    def _enlarged(self, grid: NDArray[Any]) -> NDArray[np.float32]:
        return np.array(Image.fromarray(grid).resize(self.shape[::-1], Image.Resampling.BILINEAR))


def _softened(lead: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(0.5 + np.tanh(lead / (2 * _SOFTNESS)) / 2, np.float32)
