"""Cao et al., Table 1 and Fig. 3, 5 and 6: search in tagged photos."""

from typing import Any

import numpy as np

from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.progress import stage
from codebooklearn.experiments.baselines import PAPERS_ALGORITHM, baseline_codebooks
from codebooklearn.experiments.collection import Collection
from codebooklearn.experiments.findings import Curves, Findings, Setup
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook

_DEFAULT, _CLOSED_FORM = "tags, WordNet", "tags, closed-form metric"
_MAP, _RATIO = "mAP, %", "inter- to intra-class distance"


def tagged(setup: Setup, *, repeats: int = 5, n_words: int = 2000, sweeps: bool = True) -> Findings:
    collection = Collection.read(setup)
    findings = Findings(
        "Search by tag: a photo is relevant to each tag that it shares with the query",
        f"{len(collection.bags):,} photos and {len(collection.queries):,} held-out queries stand "
        "in for the paper's 60,000 from Flickr, which are not published. Its figures are mAP@3 in "
        "per cent for near-duplicates at 6 layers, so only their order compares. Sweeps are run "
        "once.",
        {
            (_MAP, "tree, 1 paths"): 35.6,
            (_MAP, "tree, 3 paths"): 40.6,
            (_MAP, "tree, 5 paths"): 49.3,
            (_MAP, "graph"): 43.0,
            (_MAP, "tags, no correlation"): 55.3,
            (_MAP, _DEFAULT): 57.4,
        },
    )

    def record(method: str, book: Codebook, **embedded: Any) -> None:
        names = [method, *(f"{method}, embedding of {name}" for name in embedded)]
        for name, similarities in zip(
            names, collection.similarities(book, *embedded.values()), strict=True
        ):
            for setting, value in zip((_MAP, _RATIO), collection.score(similarities), strict=True):
                findings.record(setting, name, value)

    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            for method, book in baseline_codebooks(setup, collection.bags, n_words, seed):
                record(method, book, **({"tags": collection.tags} if method == "graph" else {}))
            order = np.random.default_rng(seed).permutation(len(collection.tags))
            shuffled = [collection.tags[row] for row in order]
            record("shuffled tags", collection.supervised(n_words, seed, shuffled), those=shuffled)
            record(_CLOSED_FORM, collection.supervised(n_words, seed, metric_rule="between"))
            record("tags, no correlation", collection.supervised(n_words, seed, correlation=None))
            record(_DEFAULT, collection.supervised(n_words, seed), tags=collection.tags, ids=order)
            advance(1)
    if sweeps:
        with stage("sweeps"):
            record("the paper's algorithm", collection.supervised(n_words, 0, **PAPERS_ALGORITHM))
            _sweep(collection, findings, n_words)
    return findings


def _sweep(collection: Collection, findings: Findings, n_words: int) -> None:
    sweeps: dict[str, tuple[Any, ...]] = {
        "instance_noise": (0.5, 1, 1.5),
        "strength": (0.01, 0.1, 1),
        "n_words": (max(n_words // 4, 1), n_words, 4 * n_words),
    }
    defaults = WeaklySupervisedCodebook(n_words).get_params()
    for name, values in sweeps.items():
        scores = []
        for value in values:
            # The paper's T and S act on propagated labels, which only the closed form uses.
            rule = "contrastive" if name == "n_words" else "between"
            if value == defaults[name]:
                scores.append(
                    findings.values[_MAP, _DEFAULT if name == "n_words" else _CLOSED_FORM][0]
                )
            else:
                book = collection.supervised(
                    **{"n_words": n_words, name: value}, seed=0, metric_rule=rule
                )
                scores.append(collection.score(next(collection.similarities(book)))[0])
            findings.record(f"{_MAP}, by {name}", str(value), scores[-1])
        findings.curves.append(Curves(f"Fig. 5 and 6: {name}.", name, _MAP, {"": (values, scores)}))
