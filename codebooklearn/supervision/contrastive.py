"""Training a metric and visual words so that photos which share tags get similar histograms.

The model is that of Cao et al.: a map L, and words w under it. A patch x goes to z = Lᵀx, and is
shared among its nearest words in proportion to a = softmax(-β |z - w|² / 2). A photo's histogram h
is the mean of those shares, and two photos have the similarity s = √h · √h′. The loss is the cross
entropy between the softmax of a photo's similarities to all the others, and a target that is
spread over those which share its tags. The others' histograms are kept from their latest visit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags import Chunk
from codebooklearn.codebooks.mode_seeking import NearestModes, shift_to_modes
from codebooklearn.core.arrays import Integers
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.sampling import draw_points
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.nearest import Vectors, nearest
from codebooklearn.kernels.weighted_sums import weighted_sums
from codebooklearn.supervision.adam import Adam
from codebooklearn.supervision.whitening import principal_axes

_RANK, _MOST_AXES = 48, 192
_PHOTOS_IN_A_BATCH, _PATCHES_OF_A_PHOTO = 64, 128
_NEAREST_WORDS, _BETA = 4, 25
_SIMILARITY_SCALE = 8
_MAP_RATE, _WORDS_RATE = 0.02, 0.007
# A tag counts as its number of photos to the power of minus this. With 1, every tag would count
# alike, but most of the loss would then come from tags that are too rare to learn.
_RARITY = 0.25
_BANK_MEMORY = 0.5  # a visit sees few patches, so a photo's histogram is averaged over visits
_FIXED_POINT = 2**16  # shares are summed as integers, so that their order does not matter
_EMPTY_BIN = 1e-5  # keeps the slope of the square root finite
_SEED_SAMPLES_PER_WORD, _SEED_ROUNDS = 32, 3


class Assigned(NamedTuple):
    """Each patch's nearest words and its shares in them, and the histogram of each photo."""

    ids: Tensor
    shares: Tensor
    histograms: Tensor


def assign_softly(mapped: Tensor, words: Tensor, n_photos: int) -> Assigned:
    """Assign the mapped patches of photos that each have equally many."""
    ids, distances = nearest(mapped, Vectors(words), min(_NEAREST_WORDS, len(words)))
    shares = (-_BETA / 2 * distances).softmax(1)
    sums = ids.new_zeros(n_photos, len(words)).scatter_add_(
        1, ids.view(n_photos, -1).long(), (shares * _FIXED_POINT).round_().int().view(n_photos, -1)
    )
    return Assigned(ids, shares, sums / (_FIXED_POINT * len(mapped) / n_photos))


def gradients(
    patches: Tensor, mapped: Tensor, words: Tensor, assigned: Assigned, of_histograms: Tensor
) -> tuple[Tensor, Tensor]:
    """Carry the loss's gradient in the histograms back to the map and to the words.

    With g the gradient in a patch's shares, that in its logits is e = a (g - Σ a g), which sums to
    0. A logit is -β |z - w|² / 2, so z gets β Σ e w, and each word gets β Σ e (z - w).
    """
    ids, shares, histograms = assigned
    of_shares = of_histograms.gather(1, ids.view(len(histograms), -1).long()).view_as(shares)
    of_logits = shares * (of_shares - (shares * of_shares).sum(1, keepdim=True))
    offsets = ids.shape[1] * torch.arange(len(ids) + 1, device=ids.device)
    scale = _BETA * len(histograms) / len(ids)
    pulls = SparseRows(offsets, ids.flatten(), scale * of_logits.flatten(), len(words))
    sums = weighted_sums(pulls.transposed, mapped)
    return patches.T @ weighted_sums(pulls, words)[:, :-1], sums[:, :-1] - sums[:, -1:] * words


def targets_of(has_tag: Tensor, correlation: SparseRows | None) -> Tensor:
    """Return photos x photos: how much each photo should be drawn to each other one."""
    related = has_tag if correlation is None else (has_tag @ correlation.dense()).clamp_(max=1)
    n_partners = related.sum(0) - 1
    weights = has_tag.sum(0).clamp(min=1) ** -_RARITY / n_partners.clamp(min=1)
    return ((has_tag * weights) @ related.T).fill_diagonal_(0)


@dataclass(eq=False)
class ContrastiveTrainer:
    """The state of one training run. Every photo of `sample` must have at least one patch."""

    sample: Chunk
    counts: Integers
    targets: Tensor
    n_words: int
    n_steps: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._starts = self.counts.cumsum() - self.counts
        seeds = draw_points(
            self.sample.descriptors, _SEED_SAMPLES_PER_WORD * self.n_words, self.rng
        )
        self._mean, axes = principal_axes(seeds, _MOST_AXES, whitening=0.5)
        self._axes = axes / axes.shape[1] ** 0.5  # so that a patch has a length of about 1
        self._map = torch.eye(axes.shape[1], min(_RANK, axes.shape[1]), device=axes.device)
        mapped = self._whitened(seeds) @ self._map
        first = draw_points(mapped, self.n_words, self.rng)
        self._words = shift_to_modes(first, NearestModes(mapped), _SEED_ROUNDS, 0).positions
        self._of_map = Adam(self._map, _MAP_RATE, self.n_steps)
        self._of_words = Adam(self._words, _WORDS_RATE, self.n_steps)

        photos, photo_bytes = np.arange(len(self.counts)), 16 * _PATCHES_OF_A_PHOTO * len(axes)
        self._bank = in_chunks(
            lambda rows: self._visit(self._draw_patches(photos[rows]))[2].histograms,
            len(photos),
            photo_bytes,
            axes.device,
        )
        self._bank_roots = self._bank.sqrt()

    def train(self, photos: Integers, n_steps: int) -> float:
        """Take some of the steps, with only these photos in view. Return the mean loss."""
        device = self._words.device
        size = min(_PHOTOS_IN_A_BATCH, len(photos))
        batches = np.array([self.rng.choice(photos, size, replace=False) for _ in range(n_steps)])
        is_in_view = to_device(np.isin(np.arange(len(self.counts)), photos), device)
        rounds = zip(to_device(batches, device), self._draw_patches(batches), strict=True)
        return float(torch.stack([self._step(*each, is_in_view) for each in rounds]).mean())

    def metric_and_words(self) -> tuple[Tensor, Tensor]:
        """Return M = LLᵀ and the words, both in the units of the descriptors."""
        factor = self._axes.double() @ self._map.double()
        return factor @ factor.T, self._words.double() @ torch.linalg.pinv(factor) + self._mean

    def _step(self, photos: Tensor, rows: Tensor, is_in_view: Tensor) -> Tensor:
        patches, mapped, assigned = self._visit(rows)
        roots = (assigned.histograms + _EMPTY_BIN).sqrt()
        logits = (_SIMILARITY_SCALE * roots @ self._bank_roots.T).where(is_in_view, -1e4)
        log_chances = logits.scatter_(1, photos[:, None], -1e4).log_softmax(1)
        targets = self.targets[photos] * is_in_view
        targets /= targets.sum() + 1e-30

        of_logits = log_chances.exp() * targets.sum(1, keepdim=True) - targets
        of_histograms = _SIMILARITY_SCALE * of_logits @ self._bank_roots / (2 * roots)
        of_map, of_words = gradients(patches, mapped, self._words, assigned, of_histograms)
        self._of_map.step(of_map)
        self._of_words.step(of_words)
        self._bank[photos] = latest = assigned.histograms.lerp(self._bank[photos], _BANK_MEMORY)
        self._bank_roots[photos] = latest.sqrt()
        return -(targets * log_chances).sum()

    def _draw_patches(self, photos: Integers) -> Tensor:
        """Return the rows of random patches of each photo, along a new last axis."""
        fractions = self.rng.random((*photos.shape, _PATCHES_OF_A_PHOTO))
        rows = self._starts[photos, None] + (fractions * self.counts[photos, None]).astype(np.int64)
        return to_device(rows, self._axes.device)

    def _visit(self, rows: Tensor) -> tuple[Tensor, Tensor, Assigned]:
        patches = self._whitened(self.sample.descriptors.index_select(0, rows.flatten()))
        mapped = patches @ self._map
        return patches, mapped, assign_softly(mapped, self._words, len(rows))

    def _whitened(self, descriptors: Tensor) -> Tensor:
        return torch.mm(descriptors.float() - self._mean, self._axes)
