"""Learning from hand-crafted descriptors which of a photo's tags each cell shows.

A detector finds only the most telling cells of a tag, so the tags are also made to compete for all
of them, by expectation-maximisation (after Papandreou et al. 2015). The E step shares each cell
among its photo's tags, and the M step moves a softmax classifier towards those shares.
"""

import numpy as np
import torch
from torch import Tensor

from codebooklearn.localization.detection import learn_detector
from codebooklearn.localization.instances import Instances
from codebooklearn.localization.linear import LinearDescent, LinearScores

_RATE, _DECAY = 0.02, 0.05
# In the M step, the logits of the tags that a photo lacks are lowered by this much. The classifier
# then spends little on telling which tags a photo has, which the tagger does better, and so does
# not learn that the grass of a cow's photo is a cow.
_ABSENT = 3.5
_SHARPNESS = 3.0
_BACKGROUND_BIAS = -1.0
# A photo's rarer tags tend to be its subject, and so to lie further from the border.
_CENTRE_PRIOR = 0.5
_BALANCING_ROUNDS = 4
_FALSE_ALARMS = 0.02  # a tag's area is measured at the score that this share of other cells reach
_MOST_SHARE = 0.98
_CROWDED = 0.4  # tags whose measured areas sum to this are taken to fill their photos
_SOFTNESS = 0.5  # the change in the detector's score that is one logit of evidence
_MOST_PHOTOS_COMPARED = 200


def learn_from_descriptors(
    instances: Instances, layout: float, rng: np.random.Generator
) -> tuple[LinearScores, LinearScores]:
    """Return the logits with which the tags and the background compete, and each tag's evidence."""
    n_values = instances.vectors.shape[2]
    biases = instances.vectors.new_zeros(instances.n_tags + 1)
    descent = LinearDescent(n_values, biases, _RATE, instances.n_steps, _DECAY)
    commonness = instances.frequencies.log()
    commonness = torch.cat([commonness - commonness.mean(), commonness.new_ones(1)])
    for batch in instances.batches(rng):
        scores = descent.scores(batch.vectors)
        outwardness = 6 * (batch.places - 0.5).square().sum(2, keepdim=True) - 1
        prior = layout * _CENTRE_PRIOR * outwardness * commonness[batch.tags][:, None]
        shares = _expected_shares(batch, _SHARPNESS * batch.in_slots(scores) + prior)
        is_present = batch.spread(torch.ones_like(batch.areas))[:, None]
        chances = (scores + _ABSENT * is_present).softmax(2)
        descent.step(batch.vectors, chances - batch.spread(shares))
    detector = learn_detector(instances, _RATE, rng)
    thresholds = _thresholds(instances, detector)
    return descent.scores, detector.rescaled(thresholds, _SOFTNESS)


def _expected_shares(batch: Instances, logits: Tensor) -> Tensor:
    """Share each cell among its slots, with each tag raised until it has its least area."""
    logits[..., 0] += _BACKGROUND_BIAS
    odds = logits.where(batch.is_allowed, -1e4).softmax(2).clamp_(min=1e-12) * batch.is_allowed
    gains = torch.ones_like(batch.areas[:, None])
    for _ in range(_BALANCING_ROUNDS):
        shares = odds * gains
        areas = (shares / shares.sum(2, keepdim=True)).mean(1, keepdim=True)
        gains = (gains * batch.areas[:, None] / (areas + 1e-12)).clamp_(1, 1e6)
    shares = odds * gains
    return shares / shares.sum(2, keepdim=True)


def _thresholds(instances: Instances, detector: LinearScores) -> Tensor:
    """Return the score under which a cell is background, for each tag.

    In a tag's photos, the cells that it does not cover score as in other photos. So the excess of
    high scores there measures its area. Where the tags together cover little of their photos, each
    keeps about that area. Where they cover most, competition is the better judge, and each may keep
    nearly all.
    """
    has_tag = instances.has_tag
    ranked, excesses = [], []
    rankings = has_tag.argsort(dim=0, descending=True, stable=True)
    for tag, count in enumerate(has_tag.sum(0).int().tolist()):
        own, others = (
            (instances.vectors[photos[:_MOST_PHOTOS_COMPARED]] @ detector.weights[:, tag]).flatten()
            for photos in rankings[:, tag].split([count, len(instances) - count])
        )
        ranked.append(own.sort().values if count else own.new_full((1,), 1e4))
        limit = others.quantile(1 - _FALSE_ALARMS) if len(others) else -torch.inf
        excesses.append(((ranked[-1] > limit).float().mean() - _FALSE_ALARMS) / (1 - _FALSE_ALARMS))
    areas = instances.known_areas(torch.stack(excesses).clamp(min=0.03))
    uncovered = (1 - (instances.coverage(areas) / _CROWDED) ** 3).clamp(min=0.01)
    kept = (areas / uncovered).clamp(max=_MOST_SHARE).tolist()
    quantiles = [
        scores[int((1 - share) * len(scores))] for scores, share in zip(ranked, kept, strict=True)
    ]
    return torch.stack(quantiles) + detector.biases
