"""Learning from a network's tokens which of a photo's tags each cell shows.

Every token says something about its whole photo, and a classifier would use that to give a tag the
whole frame. So the detector only points out where each tag is. A cell's score is then its cosine
with the tag's prototype, the mean token of those places, in which the photo as a whole counts
little.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from codebooklearn.core.memory import in_chunks, map_chunks
from codebooklearn.localization.detection import best_cells, learn_detector
from codebooklearn.localization.instances import Instances
from codebooklearn.localization.linear import LinearScores
from codebooklearn.supervision.whitening import principal_axes

_DETECTOR_AXES, _DETECTOR_RATE = 256, 0.04
_SHARPNESS = 6.0  # the logit of a cosine of 1
_PEAK_SHARE = 0.02
# From 0 for the cells of other photos to 1 for a tag's best cells, this is where the background
# ends: for a tag whose photos are hardly covered by tags, and for one whose photos are full of
# them.
_LEVEL_ALONE, _LEVEL_CROWDED, _LEVEL_SOFTNESS = 0.75, 0.2, 0.06


def learn_from_tokens(
    instances: Instances, rng: np.random.Generator
) -> tuple[LinearScores, LinearScores]:
    """Return the logits with which the tags and the background compete, and each tag's evidence."""
    mean, axes = principal_axes(instances.vectors.flatten(0, 1), _DETECTOR_AXES, whitening=1)
    whitened = replace(instances, vectors=(instances.vectors - mean) @ axes)
    detector = learn_detector(whitened, _DETECTOR_RATE, rng)

    def sums_of(photos: slice) -> Tensor:
        """Return values x tags. Each photo of a tag counts alike, however much the tag covers."""
        batch = whitened.select(photos)
        logits = batch.in_slots(pad(detector(batch.vectors), (0, 1), value=-1e3))
        shares = logits.where(batch.is_allowed, -1e4).softmax(2) * logits.clamp(min=-30).sigmoid()
        means = normalize(instances.vectors[photos].mT @ shares, dim=1, eps=1e-30)
        return batch.spread(means).sum(0)[:, :-1]

    parts = map_chunks(sums_of, len(instances), _photo_bytes(instances), mean.device)
    prototypes = normalize(torch.stack(list(parts)).sum(0), dim=0)
    # A common tag's tokens vary more, and lie further from its prototype. Its prior makes up for
    # it.
    priors = pad(instances.frequencies.log(), (0, 1), value=-1e3)
    return LinearScores(_SHARPNESS * pad(prototypes, (0, 1)), priors), _evidence(
        instances, prototypes
    )


def _evidence(instances: Instances, prototypes: Tensor) -> LinearScores:
    """Return logits that are positive where a cell is near enough to a tag's prototype."""
    has_tag, device = instances.has_tag, prototypes.device

    def of_photos(summary: Callable[[Tensor], Tensor], weights: Tensor) -> Tensor:
        values = in_chunks(
            lambda photos: summary(instances.vectors[photos] @ prototypes),
            len(instances),
            _photo_bytes(instances),
            device,
        )
        return (values * weights).sum(0) / weights.sum(0).clamp(min=1)

    floors = of_photos(lambda cosines: cosines.mean(1), 1 - has_tag)
    peaks = of_photos(lambda cosines: best_cells(cosines, _PEAK_SHARE)[0].mean(1), has_tag)
    spans = (peaks - floors).clamp(min=1e-3)
    areas = of_photos(lambda cosines: (cosines > floors + spans / 2).float().mean(1), has_tag)
    coverage = instances.coverage(instances.known_areas(areas)).clamp(max=1)
    levels = _LEVEL_ALONE + (_LEVEL_CROWDED - _LEVEL_ALONE) * coverage
    return LinearScores(prototypes, 0 * floors).rescaled(
        floors + levels * spans, _LEVEL_SOFTNESS * spans
    )


def _photo_bytes(instances: Instances) -> int:
    return 16 * sum(instances.vectors.shape[1:]) * (instances.n_tags + instances.vectors.shape[2])
