"""A vector for each cell of a grid over the photo, pooled from the descriptors around it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from codebooklearn.bags import Bags, Chunk
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.projection import OCTAVES_PER_SIDE, layout_of
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import draw_rows
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.kernels.weighted_sums import weighted_sums
from codebooklearn.localization.colours import opponent_colours
from codebooklearn.supervision.whitening import principal_axes

SIDE = 24
"""The number of rows of cells, and of columns, whatever the photo's shape."""

_PHOTOS_FOR_AXES, _CELLS_FOR_AXES = 200, 100
_MOST_SCALES = 3
_WORDS_PER_PATCH = 3
# The blur of each pooled map, as a standard deviation in cells.
_TOKEN_BLUR, _DESCRIPTOR_BLUR, _WORD_BLUR = 0.2, 0.5, 1.0
# The number of axes and the whitening of each part of a cell's vector.
_TOKEN_AXES, _DESCRIPTOR_AXES, _WORD_AXES, _COLOUR_AXES = (256, 0), (80, 0.5), (48, 0.5), (4, 1)
_BORDER_NEIGHBOURS = 5


@register("cell_encoder")
@dataclass(frozen=True, eq=False)
class CellEncoder:
    """Gives each cell one vector, whose values have about unit variance.

    A network's tokens already say what a patch is, so they are only reduced by PCA. Hand-crafted
    descriptors say less. A cell then gets their means at each scale, a histogram of their words,
    its colour, and how much it differs from the photo's border.
    """

    has_tokens: bool
    n_scales: int
    means: list[Tensor]
    axes: list[Tensor]

    @classmethod
    def fit(
        cls, bags: Bags, codebook: Codebook, device: torch.device, rng: np.random.Generator
    ) -> Self:
        has_tokens = bags.are_tokens
        some = bags[draw_rows(len(bags), _PHOTOS_FOR_AXES, rng)]
        n_scales = 1 + int(_scales_of(some[:8].whole(device), _MOST_SCALES).max())
        blank = cls(has_tokens, n_scales, [], [])
        cells = to_device(draw_rows(SIDE**2, _CELLS_FOR_AXES, rng), device)

        def sampled(chunk: Chunk) -> list[Tensor]:
            return [part[:, cells].flatten(0, 1) for part in blank._parts(chunk, codebook)]

        parts = zip(
            *some.map_chunks(sampled, device, blank.photo_bytes(some, codebook)), strict=True
        )
        plans = [_TOKEN_AXES] if has_tokens else [_DESCRIPTOR_AXES, _COLOUR_AXES, _WORD_AXES]
        fitted = [
            principal_axes(torch.cat(part), *plan) for part, plan in zip(parts, plans, strict=True)
        ]
        return replace(blank, means=[mean for mean, _ in fitted], axes=[axes for _, axes in fitted])

    def photo_bytes(self, bags: Bags, codebook: Codebook) -> int:
        n_words = 0 if self.has_tokens else codebook.n_words_
        return 16 * SIDE**2 * (self.n_scales * bags.n_dims + n_words)

    def encode(self, chunk: Chunk, codebook: Codebook) -> Tensor:
        """Return the vectors, with shape (n_images, n_cells, n_values). Cells go row by row."""
        device = chunk.frames.device
        parts = [
            (part - kept_on(mean, device)) @ kept_on(axes, device)
            for part, mean, axes in zip(
                self._parts(chunk, codebook), self.means, self.axes, strict=True
            )
        ]
        if self.has_tokens:
            return normalize(parts[0], dim=2)
        return torch.cat([*parts, *map(_contrasts, parts[:2])], dim=2)

    def _parts(self, chunk: Chunk, codebook: Codebook) -> list[Tensor]:
        cells, shares = _nearest_cells(chunk)
        n_cells = len(chunk) * SIDE**2
        groups = cells * self.n_scales + _scales_of(chunk, self.n_scales)[:, None]
        offsets = 4 * torch.arange(len(cells) + 1, device=cells.device)
        members = SparseRows(
            offsets, groups.flatten().int(), shares.flatten(), n_cells * self.n_scales
        )
        points = (
            chunk.descriptors
            if chunk.descriptors.dtype == torch.uint8
            else chunk.descriptors.float()
        )
        sums = weighted_sums(members.transposed, points).view(
            len(chunk), SIDE**2, self.n_scales, -1
        )
        sums = _blurred(sums, _TOKEN_BLUR if self.has_tokens else _DESCRIPTOR_BLUR)
        descriptors = (sums[..., :-1] / sums[..., -1:].clamp(min=1e-30)).flatten(2)
        if self.has_tokens:
            return [descriptors]

        words = codebook.assign_softly(chunk.descriptors, _WORDS_PER_PATCH)
        bins = cells.gather(1, shares.argmax(1, keepdim=True)) * codebook.n_words_ + words
        counts = torch.bincount(bins.flatten(), minlength=n_cells * codebook.n_words_).float()
        counts = _blurred(counts.view(len(chunk), SIDE**2, -1), _WORD_BLUR)
        return [descriptors, _colours(chunk), normalize(counts, p=1, dim=2, eps=1e-30).sqrt_()]


def cell_centres(device: torch.device) -> Tensor:
    """Return each cell's (x, y), as fractions of the photo's width and height."""
    steps = (torch.arange(SIDE, device=device) + 0.5) / SIDE
    return torch.cartesian_prod(steps, steps).flip(1)


def _nearest_cells(chunk: Chunk) -> tuple[Tensor, Tensor]:
    """Return the four cells around each patch, counted through the chunk, and its shares."""
    places = chunk.frames[:, :2] / chunk.sizes[chunk.image_index].flip(1) * SIDE - 0.5
    places = places.clamp(0, SIDE - 1)
    corners = places.floor().clamp(max=SIDE - 2)
    (left, top), (right_share, low_share) = corners.long().T, (places - corners).T
    first = (chunk.image_index * SIDE + top) * SIDE + left
    across, down = (torch.stack([1 - share, share], 1) for share in (right_share, low_share))
    cells = first[:, None] + to_device([0, 1, SIDE, SIDE + 1], first.device)
    return cells, (down[:, :, None] * across[:, None]).flatten(1)


def _scales_of(chunk: Chunk, n_scales: int) -> Tensor:
    """Return how many octaves each patch is larger than its photo's smallest."""
    layout = layout_of(chunk)
    if layout is None or layout.shape[1] < 3:
        return torch.zeros_like(chunk.image_index)
    return (layout[:, 2] * OCTAVES_PER_SIDE).round().long().clamp(max=n_scales - 1)


def _blurred(maps: Tensor, deviation: float) -> Tensor:
    """Blur maps of shape (n_images, n_cells, ...). A faint, wide tail reaches into empty cells."""
    steps = torch.arange(SIDE, device=maps.device)
    gaps = (steps[:, None] - steps).abs()
    kernel = (-0.5 * (gaps / deviation).square()).clamp(min=-40).exp() + 1e-4 * (-gaps).exp()
    along_columns = kernel @ maps.view(len(maps), SIDE, -1)
    return (kernel @ along_columns.view(len(maps) * SIDE, SIDE, -1)).view_as(maps)


def _colours(chunk: Chunk) -> Tensor:
    """Return each cell's mean colour and its saturation, or zeros for a photo without pixels."""
    means = torch.zeros(len(chunk), 3, SIDE, SIDE, device="cpu")
    for mean, thumbnail in zip(means, chunk.thumbnails, strict=False):
        if thumbnail is not None:
            mean += adaptive_avg_pool2d(opponent_colours(thumbnail), SIDE)
    colours = to_device(means, chunk.frames.device).flatten(2).mT
    return torch.cat([colours, colours[..., 1:].norm(dim=2, keepdim=True)], dim=2)


def _contrasts(vectors: Tensor) -> Tensor:
    """Return each cell's distance from the likest cells of the border, and from the mean."""
    grid = vectors.unflatten(1, (SIDE, SIDE))
    border = torch.cat([grid[:, 0], grid[:, -1], grid[:, 1:-1, 0], grid[:, 1:-1, -1]], dim=1)
    # The nearest is left out, since for a cell of the border it is that cell itself.
    nearest = torch.cdist(vectors, border).topk(_BORDER_NEIGHBOURS, largest=False).values[..., 1:]
    from_mean = (vectors - vectors.mean(1, keepdim=True)).norm(dim=2)
    distances = torch.stack([nearest.mean(2), from_mean], dim=2) / math.sqrt(vectors.shape[2])
    return 2.5 * (distances - 0.6)  # which brings them to about unit variance
