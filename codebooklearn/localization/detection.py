"""Multiple-instance learning of a detector for each tag.

A photo's logit for a tag is the mean score of its best cells, and the loss is the cross entropy
with its tags. So the photos without a tag teach what the tag is not, and in those with it, only a
few cells need to score well.
"""

import numpy as np
import torch
from torch import Tensor

from codebooklearn.localization.instances import Instances
from codebooklearn.localization.linear import LinearDescent, LinearScores

_BEST_SHARE = 0.05
_FIRST_BIAS = -2.0


def learn_detector(instances: Instances, rate: float, rng: np.random.Generator) -> LinearScores:
    """Return the logits of each tag, for vectors whose values have about unit variance."""
    frequencies = instances.frequencies
    # A rare tag's photos count more, and a tag that every photo has must still count for something.
    positive_weights = ((1 - frequencies) / frequencies).clamp(min=1).sqrt()
    biases = torch.full_like(frequencies, _FIRST_BIAS)
    descent = LinearDescent(instances.vectors.shape[2], biases, rate, instances.n_steps)
    has_regions = bool(instances.has_region.any())
    for batch in instances.batches(rng):
        scores, has_tag = descent.scores(batch.vectors), batch.has_tag
        if has_regions:  # the cells outside a tag's region are like a photo without the tag
            is_inside = batch.spread(batch.is_allowed)[..., :-1]
            of_scores = _gradient(scores.where(~is_inside, -30), 0 * has_tag, positive_weights)
            of_scores += (
                _gradient(scores.where(is_inside, -30), has_tag, positive_weights) * is_inside
            )
        else:
            of_scores = _gradient(scores, has_tag, positive_weights)
        descent.step(batch.vectors, of_scores)
    return descent.scores


def best_cells(scores: Tensor, share: float = _BEST_SHARE) -> tuple[Tensor, Tensor]:
    """Return the scores and the indices of each photo's best cells, for each tag."""
    values, cells = scores.topk(max(1, int(share * scores.shape[1])), dim=1, sorted=False)
    return values, cells


def _gradient(scores: Tensor, has_tag: Tensor, positive_weights: Tensor) -> Tensor:
    values, cells = best_cells(scores)
    errors = (values.mean(1).sigmoid() - has_tag) * torch.where(has_tag > 0, positive_weights, 1)
    return torch.zeros_like(scores).scatter_(1, cells, errors[:, None].expand_as(values))
