"""Finding one object again: Oxford (Cai et al., Table 3) and UKBench (Cao et al., Fig. 4)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from codebooklearn.bags import Bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.graph import GraphCodebook
from codebooklearn.codebooks.tree import VocabularyTree
from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.core.sparse import SparseRows
from codebooklearn.data.folders import find_images
from codebooklearn.encoding import BagOfWords
from codebooklearn.experiments.findings import Curves, Findings, Setup
from codebooklearn.experiments.splits import encode_each
from codebooklearn.matching.index import InvertedIndex
from codebooklearn.matching.objects import object_weights
from codebooklearn.metrics import oxford_average_precision, ukbench_score
from codebooklearn.models.search import ImageSearch
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook

_DEVELOPMENT_PHOTOS = 300
_PAPERS_LANDMARKS = {
    "all_souls": 63.94, "ashmolean": 60.31, "bodleian": 72.70, "christ_church": 62.51,
    "hertford": 66.40, "magdalen": 20.47, "radcliffe_camera": 60.20,
}  # fmt: skip
_KNOWN = "known object, mean"


@dataclass(frozen=True)
class _Query:
    landmark: str
    photo: int
    box: list[float]
    relevant: set[int]
    junk: set[int]


def oxford(
    setup: Setup, *, repeats: int = 5, n_positives: int = 7, n_negatives: int = 500
) -> Findings:
    photos = find_images(setup.data)
    queries = _read_queries(setup.data, {photo.stem: number for number, photo in enumerate(photos)})
    bags = setup.describe(ImageSearch.default_features, photos)
    model = setup.make(ImageSearch()).fit(bags)
    findings = Findings(
        "Oxford buildings: mean average precision, %",
        f"{len(photos):,} photos and {model.codebook_.n_words_:,} words; the paper has 5,062 "
        "and a million, and fewer "
        "distractors read higher. The search's constants were chosen on the four landmarks "
        "that the paper leaves out.",
        {
            (_KNOWN, "equal weights"): 52.53,
            (_KNOWN, "idf"): 53.01,
            (_KNOWN, "the paper's method"): 58.08,
        }
        | {
            ("known object, the paper's method", name): figure
            for name, figure in _PAPERS_LANDMARKS.items()
        },
    )
    cropped = Bags(
        [bags[query.photo].where(bags[query.photo].inside(query.box)) for query in queries]
    )
    counts = model.index_.catalogue_.photos_at(np.arange(len(photos))).word_counts()
    query_counts = word_counts(setup, cropped, model.codebook_)
    plain = setup.make(InvertedIndex()).add(counts)

    rankings = {
        "tf-idf intersection": plain.search(query_counts, len(photos)).ids,
        "Hamming codes, unverified": model.set_params(verify=0).search(cropped, len(photos)).ids,
        "default ImageSearch": model.set_params(verify=ImageSearch().verify)
        .search(cropped, len(photos))
        .ids,
    }
    is_papers = np.array([query.landmark in _PAPERS_LANDMARKS for query in queries])
    for method, ranked in rankings.items():
        precisions = _precisions(ranked, queries, set())
        for setting, part in (
            ("all queries", precisions),
            ("the paper's landmarks", precisions[is_papers]),
            ("the other landmarks", precisions[~is_papers]),
        ):
            if len(part):
                findings.record(setting, method, part.mean())

    landmarks = sorted({query.landmark for query in queries} & set(_PAPERS_LANDMARKS))
    known = _KnownObjects(model, plain, counts, queries, cropped, query_counts)
    with stage("known objects", repeats) as advance:
        for rng in map(np.random.default_rng, range(repeats if landmarks else 0)):
            scores = {name: known.score(name, n_positives, n_negatives, rng) for name in landmarks}
            for method in scores[landmarks[0]]:
                findings.record(_KNOWN, method, np.mean([own[method] for own in scores.values()]))
            for name, own in scores.items():
                findings.record("known object, the paper's method", name, own["the paper's method"])
            advance(1)
    return findings


@dataclass(frozen=True)
class _KnownObjects:
    """The paper's protocol. Photos that a landmark is learnt from are left out of its rankings."""

    model: ImageSearch
    plain: InvertedIndex
    counts: SparseRows
    queries: list[_Query]
    query_bags: Bags
    query_counts: SparseRows

    def score(
        self, landmark: str, n_positives: int, n_negatives: int, rng: np.random.Generator
    ) -> dict[str, float]:
        rows = [row for row, query in enumerate(self.queries) if query.landmark == landmark]
        own, n_photos = [self.queries[row] for row in rows], len(self.counts)
        views = own[0].relevant - {query.photo for query in own}
        others = set(range(n_photos)) - own[0].relevant - own[0].junk
        positives = rng.permutation(sorted(views))[:n_positives].tolist()
        negatives = rng.permutation(sorted(others))[:n_negatives].tolist()
        training = torch.tensor(positives + negatives, device=self.counts.device)
        weights = object_weights(self.counts[training], len(positives), rng)
        self.model.learn_object(landmark, positives, negatives)

        bags, counts = self.query_bags[rows], self.query_counts[training.new_tensor(rows)]
        answers = {
            "equal weights": self.plain.search(counts, n_photos, weights="equal"),
            "idf": self.plain.search(counts, n_photos),
            "the paper's method": self.plain.search(counts, n_photos, weights=weights),
            "default search, object unknown": self.model.search(bags, n_photos),
            "default search for the object": self.model.search(bags, n_photos, object=landmark),
        }
        return {
            method: _precisions(hits.ids, own, {*positives, *negatives}).mean()
            for method, hits in answers.items()
        }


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
        f"{len(photos):,} of the 10,200 photos, every one a query; the paper's Fig. 4 is a "
        "plot, with no figures to quote. "
        f"The search's constants were chosen on the first {_DEVELOPMENT_PHOTOS}.",
    )
    ladder = f"{n_words} words, tf-idf"
    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            ranked = setup.make(ImageSearch(), seed).fit(bags).search(bags, 4).ids
            for name, part in (
                ("all photos", slice(None)),
                ("the first 300", slice(_DEVELOPMENT_PHOTOS)),
                ("the rest", slice(_DEVELOPMENT_PHOTOS, None)),
            ):
                if ranked[part]:
                    findings.record(
                        "default ImageSearch", name, ukbench_score(ranked[part], relevant[part])
                    )
            for method, book in codebook_ladder(setup, bags, n_words, seed):
                counts = word_counts(setup, bags, book)
                findings.record(
                    ladder,
                    method,
                    ukbench_score(
                        setup.make(InvertedIndex()).add(counts).search(counts, 4).ids, relevant
                    ),
                )
            advance(1)
    tree = [findings.mean(ladder, f"tree, {paths} paths") for paths in (1, 3, 5)]
    series = {"tree": ((1, 3, 5), tree), "graph": ((1, 5), [findings.mean(ladder, "graph")] * 2)}
    findings.curves.append(
        Curves("Fig. 4: the graph against the tree.", "the tree's paths", "score", series)
    )
    return findings


def codebook_ladder(
    setup: Setup, bags: Bags, n_words: int, seed: int
) -> Iterator[tuple[str, Codebook]]:
    """The codebooks that need no tags, fitted one after another."""
    tree = setup.make(VocabularyTree(n_words), seed).fit(bags)
    for paths in (1, 3, 5):
        yield f"tree, {paths} paths", tree.set_params(paths=paths)
    yield "graph", setup.make(GraphCodebook(n_words), seed).fit(bags)
    yield (
        "graph, each photo its own label",
        setup.make(WeaklySupervisedCodebook(n_words), seed).fit(bags),
    )


def word_counts(setup: Setup, bags: Bags, book: Codebook) -> SparseRows:
    return encode_each(setup, bags, book, [BagOfWords(levels=0)])[0]


def _precisions(rankings: Any, queries: list[_Query], training: set[int]) -> Any:
    return np.array(
        [
            100
            * oxford_average_precision(ranking, query.relevant - training, query.junk | training)
            for ranking, query in zip(rankings, queries, strict=True)
        ]
    )


def _read_queries(root: Path, numbers: dict[str, int]) -> list[_Query]:
    queries = []
    for path in sorted(root.rglob("*_query.txt")):
        name, *box = path.read_text().split()
        good, ok, junk = (
            {
                numbers[stem]
                for stem in path.with_name(path.name.replace("_query", f"_{grade}"))
                .read_text()
                .split()
                if stem in numbers
            }
            for grade in ("good", "ok", "junk")
        )
        if (stem := name.removeprefix("oxc1_")) not in numbers:
            raise InputError(f"{path} asks for the photo {stem}, which is not in {root}: add it")
        queries.append(
            _Query(
                path.name.rsplit("_", 2)[0], numbers[stem], list(map(float, box)), good | ok, junk
            )
        )
    if not queries:
        raise InputError(
            f"{root} has no *_query.txt: give a folder with Oxford's photos and its ground truth"
        )
    return queries
