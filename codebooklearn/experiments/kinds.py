"""Search for things of the same kind, against plain cosine search."""

import numpy as np
import torch
from torch.nn.functional import normalize

from codebooklearn.codebooks.kmeans import KMeansCodebook
from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.data.datasets import read_labelled
from codebooklearn.encoders.fisher import FisherVectors
from codebooklearn.experiments.findings import Findings, Setup, features_named
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.models.search import ImageSearch

_K = 5


def kinds(setup: Setup, *, features: str = "dense") -> Findings:
    photos, names = read_labelled(setup.data)
    extractor = features_named(features, ImageClassifier)
    bags, labels = setup.describe(extractor, photos), np.array(names)
    indexed, queries = np.arange(len(photos))[::2], np.arange(len(photos))[1::2]
    findings = Findings(
        "Search for the same kind: the share of the best five hits that have the query's class",
        "Neither paper has this. The even photos are indexed, and the odd ones are the queries.",
    )

    def record(method: str, rows: Integers) -> None:
        findings.record(
            "precision at 5, %",
            method,
            100 * np.mean(labels[indexed][rows] == labels[queries, None]),
        )

    if bags.are_tokens:
        wholes = torch.stack([torch.as_tensor(bag.global_descriptor) for bag in bags])
        peer, vectors = "the class token", normalize(wholes[:, : bags.n_dims])
    else:
        peer, vectors = (
            "Fisher vectors",
            setup.make(FisherVectors()).fit(bags[indexed]).encode(bags).dense().cpu(),
        )
    record(f"cosine of {peer}", as_numpy((vectors[queries] @ vectors[indexed].T).topk(_K).indices))

    # The inverted file plays no part here, so it is kept small.
    search = setup.make(ImageSearch(codebook=KMeansCodebook(8), n_bits=0))
    every_tenth = [None if row % 10 else name for row, name in enumerate(names[::2])]
    for method, tags in (
        ("no tags", None),
        ("a tenth tagged", every_tenth),
        ("all tagged", names[::2]),
    ):
        hits = search.fit(bags[indexed], tags).search(bags[queries], _K, mode="kind")
        record(f"mode=kind, {method}", np.array(hits.ids))
    return findings
