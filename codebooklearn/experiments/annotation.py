"""Annotation, by the usual protocol of Corel-5k: five tags for every test photo."""

from typing import Any

import numpy as np

from codebooklearn.core.progress import stage
from codebooklearn.experiments.collection import Collection
from codebooklearn.experiments.findings import Findings, Setup, features_named
from codebooklearn.models.localizer import TagLocalizer


def annotation(
    setup: Setup, *, repeats: int = 1, features: str = "dense", n_tags: int = 5
) -> Findings:
    collection = Collection.read(setup, features_named(features, TagLocalizer))
    findings = Findings(
        "Annotation: the mean precision and recall over the tags, and their F1",
        "Neither paper annotates. The tags that are scored are those of both training and test "
        "photos. On Corel-5k, TagProp reaches an F1 of 37.0, and 2PKNN with metric learning 45.0.",
    )
    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            model = setup.make(TagLocalizer(), seed).fit(collection.bags, collection.tags)
            tags = sorted({tag for own in collection.query_tags for tag in own} & set(model.tags_))
            truth = np.array([np.isin(tags, own) for own in collection.query_tags])
            answers: dict[str, Any] = {
                f"{n_tags} suggested tags, %": model._rankings(collection.queries)[:, :n_tags],
                "predicted tags, %": model.predict(collection.queries),
            }
            for setting, given in answers.items():
                found = np.array([np.isin(tags, own) for own in given])
                n_right = (found & truth).sum(0)
                precision = 100 * np.mean(n_right / found.sum(0).clip(min=1))
                recall = 100 * np.mean(n_right / truth.sum(0))
                findings.record(setting, "precision", precision)
                findings.record(setting, "recall", recall)
                findings.record(
                    setting, "F1", 2 * precision * recall / max(precision + recall, 1e-9)
                )
            chances = model.predict_proba(collection.queries)[:, np.isin(model.tags_, tags)]
            is_found = chances >= model.threshold
            findings.record("predicted tags, %", "mean probability", 100 * chances[is_found].mean())
            findings.record(
                "predicted tags, %", "share that is right", 100 * truth[is_found].mean()
            )
            advance(1)
    return findings
