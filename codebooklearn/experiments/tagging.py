"""Cao et al.: search in tagged photos (Table 1, Fig. 3, 5 and 6), and its cost (Table 3)."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from codebooklearn.bags import Bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.graph import GraphCodebook
from codebooklearn.codebooks.tree import VocabularyTree
from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.data.datasets import read_tagged
from codebooklearn.data.folders import find_images
from codebooklearn.experiments.findings import Curves, Findings, Setup
from codebooklearn.experiments.instances import codebook_ladder, word_counts
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.matching.index import InvertedIndex
from codebooklearn.matching.similarity import intersection_kernel
from codebooklearn.metrics import average_precision
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook
from codebooklearn.supervision.embedding import TagEmbedding

FEATURES = DenseSIFT((16, 32), colour=True, max_side=320)
PAPERS_ALGORITHM: dict[str, Any] = {
    "propagation": "paper",
    "metric_rule": "paper",
    "correlation": "wordnet_raw",
    "n_label_words": None,
    "max_rounds": 5,
}
_DEFAULT = "tags, WordNet"
_MAP, _RATIO = "mAP, %", "inter- to intra-class distance"


@dataclass(frozen=True)
class Collection:
    """Indexed photos, and held-out queries whose tags only the scoring sees."""

    setup: Setup
    bags: Bags
    tags: list[list[str]]
    queries: Bags
    query_tags: list[list[str]]

    @classmethod
    def read(cls, setup: Setup) -> "Collection":
        photos, tags, is_query = (
            _read_corel(setup.data)
            if (setup.data / "labels/words").exists()
            else _read_table(setup.data)
        )
        bags = setup.describe(FEATURES, photos)
        indexed, queries = np.flatnonzero(~is_query), np.flatnonzero(is_query)
        return cls(
            setup,
            bags[indexed],
            [tags[row] for row in indexed],
            bags[queries],
            [tags[row] for row in queries],
        )

    def supervised(self, n_words: int, seed: int, tags: Any = None, **settings: Any) -> Codebook:
        return self.setup.make(WeaklySupervisedCodebook(n_words, **settings), seed).fit(
            self.bags, tags or self.tags
        )

    def similarities(self, book: Codebook, *embedded: Any) -> Iterator[Any]:
        """Queries x photos: by their words, then through an embedding of each set of tags."""
        indexed, queries = (
            word_counts(self.setup, bags, book) for bags in (self.bags, self.queries)
        )
        yield as_numpy(intersection_kernel(queries, indexed, device=self.setup.device))
        for tags in embedded:
            embedding = self.setup.make(TagEmbedding()).fit(indexed, tags)
            yield as_numpy(embedding.transform(queries) @ embedding.transform(indexed).T)

    def score(self, similarities: Any) -> tuple[float, float]:
        """mAP over tags, and Fig. 3's ratio of distances to photos without and with a tag."""
        ranked = np.argsort(-similarities, axis=1, kind="stable")
        precisions, ratios = [], []
        for tag in sorted({tag for own in self.query_tags for tag in own}):
            has_tag = np.array([tag in own for own in self.tags])
            rows = [row for row, own in enumerate(self.query_tags) if tag in own]
            if 0 < has_tag.sum() < len(has_tag):
                relevant = set(np.flatnonzero(has_tag).tolist())
                precisions.append(
                    np.mean([average_precision(ranked[row].tolist(), relevant) for row in rows])
                )
                distances = 1 - similarities[rows]
                ratios.append(distances[:, ~has_tag].mean() / distances[:, has_tag].mean())
        if not precisions:
            raise InputError(
                "no query shares a tag with some, but not all, indexed photos: use more photos"
            )
        return 100 * float(np.mean(precisions)), float(np.mean(ratios))


def tagged(setup: Setup, *, repeats: int = 5, n_words: int = 2000, sweeps: bool = True) -> Findings:
    collection = Collection.read(setup)
    findings = Findings(
        "Search by tag: a photo is relevant to each tag that it shares with the query",
        f"{len(collection.bags):,} photos and {len(collection.queries):,} held-out queries "
        "stand in for the paper's 60,000 from Flickr, which "
        "are not published. Its figures are mAP@3 in per cent for near-duplicates at 6 "
        "layers, so only their order compares. Sweeps are run once.",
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
            for method, book in codebook_ladder(setup, collection.bags, n_words, seed):
                record(method, book)
            order = np.random.default_rng(seed).permutation(len(collection.tags))
            shuffled = [collection.tags[row] for row in order]
            record("shuffled tags", collection.supervised(n_words, seed, shuffled), those=shuffled)
            record("tags, no correlation", collection.supervised(n_words, seed, correlation=None))
            record(_DEFAULT, collection.supervised(n_words, seed), those=collection.tags, ids=order)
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
            if value == defaults[name]:
                scores.append(findings.values[_MAP, _DEFAULT][0])
            else:
                book = collection.supervised(**{"n_words": n_words, name: value}, seed=0)
                scores.append(collection.score(next(collection.similarities(book)))[0])
            findings.record(f"{_MAP}, by {name}", str(value), scores[-1])
        findings.curves.append(Curves(f"Fig. 5 and 6: {name}.", name, _MAP, {"": (values, scores)}))


def timing(setup: Setup, *, repeats: int = 3, n_words: int = 10_000) -> Findings:
    collection = Collection.read(setup)
    building, searching = "building, s", "a query, ms"
    findings = Findings(
        "The cost of building a vocabulary and an index, and of searching it",
        f"{collection.bags.counts.sum():,} patches; the paper has 18 million, on its own "
        "hardware, with 5 graph layers and a 4-level tree. Features are not timed.",
        {
            (building, "tree"): 13_826,
            (building, "graph"): 4172,
            (searching, "tree"): 2498,
            (searching, "tree, 5 paths"): 4427,
            (searching, "graph"): 2356,
        },
    )
    books = {
        "tree": VocabularyTree(n_words),
        "tree, 5 paths": VocabularyTree(n_words, paths=5),
        "graph": GraphCodebook(n_words),
        "graph, with tags": WeaklySupervisedCodebook(n_words),
    }
    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            for method, unfitted in books.items():
                start = time.perf_counter()
                book = setup.make(unfitted, seed).fit(collection.bags, collection.tags)
                index = setup.make(InvertedIndex()).add(word_counts(setup, collection.bags, book))
                built = time.perf_counter()
                index.search(word_counts(setup, collection.queries, book))
                findings.record(building, method, built - start)
                findings.record(
                    searching,
                    method,
                    1000 * (time.perf_counter() - built) / len(collection.queries),
                )
            advance(1)
    return findings


def _read_table(source: Path) -> tuple[list[Path], list[list[str]], Any]:
    """A random fifth of the photos are the queries."""
    photos, tags = read_tagged(source / "tags.csv" if (source / "tags.csv").exists() else source)
    return photos, tags, np.random.default_rng(0).permutation(len(photos)) % 5 == 0


def _read_corel(root: Path) -> tuple[list[Path], list[list[str]], Any]:
    """Each line of a label file is a photo's name, then its words' numbers, from 1."""
    words = (root / "labels/words").read_text().split()
    photos, tags, is_query = [], [], []
    for folder, listing in (("train_jpeg", "training_label"), ("test_jpeg", "test_label")):
        lines = map(str.split, (root / "labels" / listing).read_text().splitlines())
        numbers = {line[0]: line[1:] for line in lines if line}
        for photo in (photo for photo in find_images(root / folder) if photo.stem in numbers):
            photos.append(photo)
            tags.append([words[int(number) - 1] for number in numbers[photo.stem]])
            is_query.append(folder == "test_jpeg")
    return photos, tags, np.array(is_query)
