"""Cao et al., Fig. 7: against class-adapted vocabularies, as the number of labels grows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags import Chunk
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.graph import GraphCodebook
from codebooklearn.core.devices import CPU
from codebooklearn.core.progress import stage
from codebooklearn.core.sparse import offsets_of, offsets_of_sorted, sum_runs
from codebooklearn.experiments.collection import Collection
from codebooklearn.experiments.findings import Curves, Findings, Setup
from codebooklearn.matching.similarity import intersection_kernel
from codebooklearn.supervision.tags import Tags

_RELEVANCE = 10  # a universal word counts as this many patches of a class


def adapted(setup: Setup, *, n_words: int = 500, sizes: Sequence[int] = (10, 40, 160)) -> Findings:
    whole = Collection.read(setup)
    findings = Findings(
        "Search by tag, as more labels are built into the codebook: mAP, %",
        "The paper's Fig. 7 is a plot, in which adapted vocabularies lead up to 178 labels. Here "
        "the commonest labels are used, and the mAP is over those. The adapted vocabularies have "
        "hard words, and twice as many columns as ours for each label.",
    )
    universal = setup.make(GraphCodebook(n_words)).fit(whole.bags)
    commonest = [tag for tag, _ in Counter(tag for own in whole.tags for tag in own).most_common()]
    series: dict[str, list[float]] = {}
    with stage("sizes", len(sizes)) as advance:
        for size in sizes:
            kept = set(commonest[:size])
            tags, query_tags = (
                [[tag for tag in own if tag in kept] for own in side]
                for side in (whole.tags, whole.query_tags)
            )
            collection = replace(whole, tags=tags, query_tags=query_tags)
            for method, similarities in {
                "graph": next(collection.similarities(universal)),
                "adapted vocabularies": adapted_similarities(collection, universal),
                "trained on tags": next(collection.similarities(collection.supervised(n_words, 0))),
            }.items():
                series.setdefault(method, []).append(score := collection.score(similarities)[0])
                findings.record(f"{size} labels, %", method, score)
            advance(1)
    curves = {method: (sizes, scores) for method, scores in series.items()}
    findings.curves.append(Curves("Fig. 7.", "labels", "mAP, %", curves, "x"))
    return findings


def adapted_similarities(collection: Collection, universal: Codebook) -> Any:
    """Return queries x photos, by the bipartite histograms of Perronnin et al. 2006.

    Each label has its own copy of every universal word, moved towards that label's patches. A patch
    counts for whichever of the two is nearer. A query's label is unknown, so the intersections of
    all labels' histograms are averaged. That is done word by word, to keep it in memory.
    """
    has_tag = Tags.read(collection.tags, len(collection.tags)).indicators().float()
    indexed, queries = (bags.whole(CPU) for bags in (collection.bags, collection.queries))
    members = [_members(chunk, universal) for chunk in (indexed, queries)]
    similarities = np.zeros((len(queries), len(indexed)), np.float32)
    for word, of_indexed, of_queries in zip(
        torch.tensor(universal.words_).float(), *members, strict=True
    ):
        if len(of_indexed) and len(of_queries):
            labels = has_tag[indexed.image_index[of_indexed]]
            sums = labels.T @ (indexed.descriptors[of_indexed] - word)
            shifts = sums / (labels.sum(0)[:, None] + _RELEVANCE)
            (rows, left), (columns, right) = (
                _bipartite_counts(chunk, own, word, shifts)
                for chunk, own in ((queries, of_queries), (indexed, of_indexed))
            )
            similarities[np.ix_(rows, columns)] += intersection_kernel(
                left, right, device=collection.setup.device
            )
    return similarities / has_tag.shape[1]


def _members(chunk: Chunk, book: Codebook) -> list[Tensor]:
    words = book.assign(chunk.descriptors)[:, 0]
    return list(
        words.argsort(stable=True).split(torch.bincount(words, minlength=book.n_words_).tolist())
    )


def _bipartite_counts(
    chunk: Chunk, members: Tensor, word: Tensor, shifts: Tensor
) -> tuple[Any, Any]:
    """Return the photos that have this word, and their shares in its two forms for each label."""
    is_adapted = (chunk.descriptors[members] - word) @ shifts.T > shifts.square().sum(1) / 2
    photos, lengths = chunk.image_index[members].unique_consecutive(return_counts=True)
    counts = sum_runs(torch.cat([is_adapted, ~is_adapted], 1).float(), offsets_of(lengths))
    n_patches = offsets_of_sorted(chunk.image_index, len(chunk)).diff()
    return photos.numpy(), (counts / n_patches[photos, None]).numpy()
