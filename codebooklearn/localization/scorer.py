"""Localisation by multiple-instance learning, from a photo's descriptors to its masks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from codebooklearn.bags import Bags, Chunk
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Integers
from codebooklearn.core.registry import register
from codebooklearn.core.transfers import to_device
from codebooklearn.localization.cells import SIDE, CellEncoder, cell_centres
from codebooklearn.localization.competition import learn_from_descriptors
from codebooklearn.localization.edges import enlarged, follow_edges
from codebooklearn.localization.instances import Instances
from codebooklearn.localization.linear import LinearScores
from codebooklearn.localization.prototypes import learn_from_tokens
from codebooklearn.supervision.tags import Tags

MOST_PHOTOS = 2000
_MOST_CELLS = 400_000
# How much the log probability that the photo has a tag counts beside a cell's own logit.
_PRESENCE_WITH_TOKENS, _PRESENCE_WITH_DESCRIPTORS = 0.6, 2.0
_PLAIN_SIDE = 96  # the longer side of the maps of a bag that has no thumbnail


@register("cell_scorer")
@dataclass(frozen=True, eq=False)
class CellScorer:
    """Scores each cell for each tag.

    The tags compete for a cell by their `logits`, whose last column is the background's. A tag
    whose own `evidence` there is negative drops out, and if all do, the cell is background.
    """

    cells: CellEncoder
    logits: LinearScores
    evidence: LinearScores

    @classmethod
    def fit(
        cls,
        bags: Bags,
        tags: Tags,
        codebook: Codebook,
        layout: float,
        device: torch.device,
        rng: np.random.Generator,
    ) -> Self:
        """Learn from photos that all have descriptors."""
        encoder = CellEncoder.fit(bags, codebook, device, rng)
        cells = rng.permuted(np.tile(np.arange(SIDE**2), (len(bags), 1)), axis=1)
        cells = cells[:, : _MOST_CELLS // len(bags)]
        vectors, first = [], 0
        for part in bags.map_chunks(
            lambda chunk: _vectors(encoder, chunk, codebook, layout),
            device,
            encoder.photo_bytes(bags, codebook),
        ):
            own = to_device(cells[first : first + len(part)], device)
            first += len(part)
            vectors.append(part.take_along_dim(own[..., None], dim=1))
        instances = Instances.of(torch.cat(vectors), cells, bags.sizes, tags)
        if encoder.has_tokens:
            return cls(encoder, *learn_from_tokens(instances, rng))
        return cls(encoder, *learn_from_descriptors(instances, layout, rng))

    def maps(
        self,
        chunk: Chunk,
        codebook: Codebook,
        presence: NDArray[np.float64],
        competing: Integers,
        others: Integers,
        layout: float,
        reach: float,
    ) -> Tensor:
        """Return one photo's probabilities of the competing tags, the background and the others.

        `presence` is the probability that the photo has each tag. The first two groups sum to 1.
        Each of the `others` gets the probability that it would have if it alone joined them, times
        its presence.
        """
        vectors, device = _vectors(self.cells, chunk, codebook, layout)[0], chunk.frames.device
        chances = to_device(presence, device).float()
        weight = _PRESENCE_WITH_TOKENS if self.cells.has_tokens else _PRESENCE_WITH_DESCRIPTORS
        logits = (self.logits(vectors) + weight * pad(chances.clamp(min=1e-12).log(), (0, 1))).T
        evidence = self.evidence(vectors).T
        logits[:-1] += logsigmoid(evidence)
        rivals, rest = to_device(competing, device), to_device(others, device)
        total = torch.cat([logits[rivals], logits[-1:]]).logsumexp(0)

        shows_any = 1 - (-evidence[rivals]).sigmoid().prod(0)
        won = (logits[rivals] - total).exp() * shows_any
        coarse = torch.cat([won, 1 - won.sum(0, keepdim=True)]).view(-1, SIDE, SIDE)
        if (thumbnail := chunk.thumbnails[0]) is None or not len(competing):
            height, width = chunk.sizes[0].tolist()
            shape = [max(1, _PLAIN_SIDE * side // max(height, width)) for side in (height, width)]
            fine = enlarged(coarse.clamp(min=0), shape)
        else:
            fine = follow_edges(coarse, to_device(thumbnail, device), reach)
        if not len(others):
            return fine
        faint = (logits[rest] - total).sigmoid() * evidence[rest].sigmoid() * chances[rest, None]
        return torch.cat([fine, enlarged(faint.view(-1, SIDE, SIDE), list(fine.shape[1:]))])


def _vectors(encoder: CellEncoder, chunk: Chunk, codebook: Codebook, layout: float) -> Tensor:
    """Encode the cells and, unless they are tokens, append where in the photo each one is."""
    vectors = encoder.encode(chunk, codebook)
    if encoder.has_tokens:
        return vectors
    x, y = (2 * cell_centres(vectors.device) - 1).T
    places = layout * torch.column_stack([1.5 * y, 3 * y**2 - 1, 3 * x**2 - 1])
    return torch.cat([vectors, places.expand(len(vectors), -1, -1)], dim=2)
