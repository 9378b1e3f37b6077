"""Cao et al., Fig. 4: finding the other three views of an object."""

import re

import numpy as np

from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.data.folders import find_images
from codebooklearn.experiments.baselines import baseline_codebooks, word_counts
from codebooklearn.experiments.findings import Curves, Findings, Setup
from codebooklearn.matching.index import InvertedIndex
from codebooklearn.metrics import ukbench_score
from codebooklearn.models.search import ImageSearch

_DEVELOPMENT_PHOTOS = 300


def ukbench(setup: Setup, *, repeats: int = 3, n_words: int = 16_384) -> Findings:
    photos = find_images(setup.data)
    numbers = [re.search(r"\d+$", photo.stem) for photo in photos]
    if not all(numbers):
        raise InputError(
            f"{setup.data} is not UKBench: its photos must be numbered, as in ukbench00000.jpg"
        )
    objects = np.array([int(number[0]) // 4 for number in numbers if number])
    relevant = [set(np.flatnonzero(objects == own).tolist()) for own in objects]
    bags = setup.describe(ImageSearch.default_features, photos)
    findings = Findings(
        "UKBench: right photos among the best four",
        f"{len(photos):,} of the 10,200 photos, every one a query; the paper's Fig. 4 is a plot, "
        "with no figures to quote. The search's constants were chosen on the first "
        f"{_DEVELOPMENT_PHOTOS}.",
    )
    ladder = f"{n_words} words, tf-idf"
    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            ranked = (
                setup.make(ImageSearch(features="keypoints"), seed).fit(bags).search(bags, 4).ids
            )
            for name, part in (
                ("all photos", slice(None)),
                ("the first 300", slice(_DEVELOPMENT_PHOTOS)),
                ("the rest", slice(_DEVELOPMENT_PHOTOS, None)),
            ):
                if ranked[part]:
                    findings.record(
                        "default ImageSearch", name, ukbench_score(ranked[part], relevant[part])
                    )
            for method, book in baseline_codebooks(setup, bags, n_words, seed):
                counts = word_counts(setup, bags, book)
                ranked = setup.make(InvertedIndex()).add(counts).search(counts, 4).ids
                findings.record(ladder, method, ukbench_score(ranked, relevant))
            advance(1)
    tree = [findings.mean(ladder, f"tree, {paths} paths") for paths in (1, 3, 5)]
    series = {"tree": ((1, 3, 5), tree), "graph": ((1, 5), [findings.mean(ladder, "graph")] * 2)}
    findings.curves.append(
        Curves("Fig. 4: the graph against the tree.", "the tree's paths", "score", series)
    )
    return findings
