"""Layers of visual words from coarse to fine, and the beam search down through them."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.checks import check_intact
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.kernels.beam import beam
from codebooklearn.kernels.nearest import SET_BIT, Vectors, nearest


@register("vocabulary")
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Layers of visual words, with links from each layer to the next.

    `links[i]` lists, for each word of `layers[i]`, its children in the next layer. A flat codebook
    has one layer. A child has one parent in a tree, and may have several in a graph.
    """

    layers: tuple[Vectors, ...]
    links: tuple[SparseRows, ...] = ()

    @property
    def words(self) -> Vectors:
        return self.layers[-1]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the last layer's words, which is equal for equal words."""
        return hashlib.sha256(as_numpy(self.words.vectors).tobytes()).hexdigest()

    def check(self, n_dims: int) -> None:
        """Check that a vocabulary that was loaded from a file is consistent."""
        check_intact(len(self.layers) == len(self.links) + 1, "the layers of words")
        dtype = self.words.vectors.dtype
        for vectors in (layer.vectors for layer in self.layers):
            is_matrix = (
                vectors.shape[1:] == (n_dims,) and vectors.numel() and vectors.dtype == dtype
            )
            check_intact(is_matrix, "the shapes of the words")
            is_finite = dtype == torch.uint8 or (
                dtype == torch.float32 and vectors.norm().isfinite()
            )
            check_intact(is_finite, "the values of the words")
        for parents, links, children in zip(self.layers, self.links, self.layers[1:], strict=False):
            links.check_entries()
            check_intact(
                (len(links), links.n_columns) == (len(parents), len(children)), "the links"
            )

    def search(self, points: Tensor, k: int, paths: int = 1) -> tuple[Tensor, Tensor]:
        """Find each point's `k` nearest words, following the best `paths` words of each layer.

        It returns ids and squared distances, padded with -1 and infinity where fewer are found.
        """
        converted = self._for(points)
        kept_in_layers = [paths] * len(self.links) + [k]

        def descend(rows: slice) -> tuple[Tensor, Tensor]:
            top = converted.layers[0]
            ids, distances = nearest(points[rows], top, min(kept_in_layers[0], len(top)))
            if points.is_floating_point():  # a point that overflows float32 is near no word
                ids.clamp_(max=len(top) - 1)
            for words, links, n_kept in zip(
                converted.layers[1:], converted.links, kept_in_layers[1:], strict=True
            ):
                ids, distances = beam(points[rows], ids, links, words, n_kept)
            spare = (0, k - ids.shape[1])
            return pad(ids, spare, value=-1), pad(distances, spare, value=torch.inf)

        return in_chunks(
            descend, len(points), 16 * max(kept_in_layers) + points.shape[1], points.device
        )

    def by_majority(self) -> "Vocabulary":
        """Round the words of unpacked bits to bits, so that distances are Hamming distances."""
        rounded = (
            SET_BIT * (layer.vectors > SET_BIT / 2).to(layer.vectors.dtype) for layer in self.layers
        )
        return Vocabulary(tuple(map(Vectors, rounded)), self.links)

    def _for(self, points: Tensor) -> "Vocabulary":
        """Return this vocabulary on the points' device and in their dtype."""
        kind = (points.device, points.dtype)
        if kind == (self.words.vectors.device, self.words.vectors.dtype):
            return self
        if kind not in self._copies:
            layers = tuple(
                Vectors(kept_on(layer.vectors, points.device).to(points.dtype))
                for layer in self.layers
            )
            self._copies[kind] = Vocabulary(
                layers, tuple(links.to(points.device) for links in self.links)
            )
        return self._copies[kind]

    @cached_property
    def _copies(self) -> dict[tuple[torch.device, torch.dtype], "Vocabulary"]:
        return {}


def layer_sizes(n_words: int, n_layers: int) -> list[int]:
    """Return layer sizes that grow by a constant factor up to `n_words`."""
    return [round(n_words ** (layer / n_layers)) for layer in range(1, n_layers + 1)]


def distinct_rows(rows: Tensor) -> Tensor:
    """Return the rows in their order, keeping only the first of equal rows."""
    array = np.ascontiguousarray(as_numpy(rows))
    _, first = np.unique(array.view(f"V{array[0].nbytes}")[:, 0], return_index=True)
    return rows[to_device(np.sort(first), rows.device)]


def rounded_like(centres: Tensor, points: Tensor) -> Tensor:
    """Convert centres to the points' dtype, rounding them if the points are bytes."""
    return (centres.round() if points.dtype == torch.uint8 else centres).to(points.dtype)
