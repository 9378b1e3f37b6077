"""Turning the tag scores of a photo's patches into heat maps, soft masks and boxes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from codebooklearn.bags import Bag
from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.checks import check_choice
from codebooklearn.data.labels import as_known
from codebooklearn.supervision.tags import tag_name

_GRID = 96  # the number of cells along the longer side of the grid on which scores are smoothed
_SOFTNESS = 0.06
_SMALLEST_BOX = 0.01  # as a fraction of the photo's area


@dataclass(frozen=True, eq=False)
class Localization:
    """The result of `TagLocalizer.locate`, which says where some tags are in one photo.

    Parameters
    ----------
    grids : dict of str to ndarray of shape (n_rows, n_columns)
        Each tag's probabilities on a coarse grid, which has 96 cells along the photo's longer side.
    size : tuple of int
        The (height, width) of the photo. Boxes are in these pixels.
    shape : tuple of int
        The (height, width) at which heat maps and masks are returned.
    """

    grids: dict[str, NDArray[np.float32]]
    size: tuple[int, int]
    shape: tuple[int, int]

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
        return self._enlarged(self._grid(tag))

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

    def _grid(self, tag: str) -> NDArray[np.float32]:
        return self.grids[check_choice("tag", as_known([tag_name(tag)], self.grids)[0], self.grids)]

    def _soft_mask(self, tag: str) -> NDArray[Any]:
        own = self._grid(tag)
        rivals = [grid for grid in self.grids.values() if grid is not own]
        lead = own - np.max([1 - np.sum([own, *rivals], axis=0), *rivals], axis=0)
        return np.asarray(0.5 + np.tanh(lead / (2 * _SOFTNESS)) / 2, np.float32)

    def _enlarged(self, grid: NDArray[Any]) -> NDArray[np.float32]:
        return np.array(Image.fromarray(grid).resize(self.shape[::-1], Image.Resampling.BILINEAR))


def smoothed(bag: Bag, shares: Tensor, smoothing: float) -> NDArray[np.float32]:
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
    return as_numpy(torch.stack(maps).clamp(0, 1))
