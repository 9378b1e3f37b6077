"""Cao et al., Fig. 8: finding tags in photos, scored against masks."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from codebooklearn.bags import Bags
from codebooklearn.core.progress import stage
from codebooklearn.experiments.baselines import PAPERS_ALGORITHM
from codebooklearn.experiments.findings import Findings, Setup, features_named
from codebooklearn.experiments.msrc import read_msrc
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook


def localization(setup: Setup, *, repeats: int = 3, features: str = "dense") -> Findings:
    photos, tags, masks = read_msrc(setup.data)
    bags = setup.describe(features_named(features, TagLocalizer), photos)
    findings = Findings(
        "Heat maps against masks: mean ROC AUC",
        "The paper shows pictures and gives no score. Training sees tags alone. Each tag's heat "
        "map, among its photo's own tags, is scored on an 8-pixel grid. Constants were chosen on "
        "the even photos, counting from 0.",
    )
    methods = {
        "default TagLocalizer": TagLocalizer(),
        "propagation by competition": TagLocalizer(
            codebook=WeaklySupervisedCodebook(metric_rule="between"), propagator="labels"
        ),
        "the paper's rule, smoothed": TagLocalizer(
            codebook=WeaklySupervisedCodebook(**PAPERS_ALGORITHM), layout=0
        ),
        "the paper's rule": TagLocalizer(
            codebook=WeaklySupervisedCodebook(**PAPERS_ALGORITHM), layout=0, smoothing=0.005
        ),
    }
    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            fitted: dict[str, TagLocalizer] = {}
            for method, localizer in methods.items():
                book = localizer.codebook and setup.make(localizer.codebook, seed)
                if repr(book) not in fitted:  # layout and smoothing need no new fit
                    fitted[repr(book)] = (
                        setup.make(localizer, seed).set_params(codebook=book).fit(bags, tags)
                    )
                model = fitted[repr(book)].set_params(
                    layout=localizer.layout, smoothing=localizer.smoothing
                )
                for half, first in (("odd photos", 1), ("even photos", 0)):
                    scores = [
                        score
                        for photo in range(first, len(photos), 2)
                        for score in _areas_under_roc(model, bags, photo, masks[photo])
                    ]
                    findings.record(half, method, np.mean(scores))
            advance(1)
    return findings


def _areas_under_roc(
    model: TagLocalizer, bags: Bags, photo: int, masks: dict[str, Any]
) -> list[float]:
    if not masks:
        return []
    located, grid = model.locate(bags[photo], list(masks), are_present=True), np.s_[4::8, 4::8]
    return [
        roc_auc_score(mask[grid].ravel(), located.heatmap(tag)[grid].ravel())
        for tag, mask in masks.items()
        if 3 <= mask[grid].sum() <= mask[grid].size - 3
    ]
