"""Cai et al., Table 3: finding known landmarks."""

from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from codebooklearn.bags import Bags
from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.core.sparse import SparseRows
from codebooklearn.data.folders import find_images
from codebooklearn.experiments.baselines import word_counts
from codebooklearn.experiments.findings import Findings, Setup
from codebooklearn.matching.index import InvertedIndex
from codebooklearn.matching.objects import object_weights
from codebooklearn.metrics import oxford_average_precision
from codebooklearn.models.search import ImageSearch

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
    model = setup.make(ImageSearch(features="keypoints")).fit(bags)
    findings = Findings(
        "Oxford buildings: mean average precision, %",
        f"{len(photos):,} photos and {model.codebook_.n_words_:,} words; the paper has 5,062 and "
        "a million, and fewer distractors read higher. The search's constants were chosen on the "
        "four landmarks that the paper leaves out.",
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
    counts = model.index_.segment_list_.photos_at(np.arange(len(photos))).word_counts()
    query_counts = word_counts(setup, cropped, model.codebook_)
    plain = setup.make(InvertedIndex()).add(counts)
    unverified = copy(model).set_params(verify=0)

    rankings = {
        "tf-idf intersection": plain.search(query_counts, len(photos)).ids,
        "Hamming codes, unverified": unverified.search(cropped, len(photos)).ids,
        "default ImageSearch": model.search(cropped, len(photos)).ids,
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
        counts = self.counts[np.array(positives + negatives)]
        weights = object_weights(counts, len(positives), rng, self.model.device)
        self.model.learn_object(landmark, positives, negatives)

        bags, counts = self.query_bags[rows], self.query_counts[np.array(rows)]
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


def _precisions(rankings: Any, queries: list[_Query], training: set[int]) -> Any:
    precisions = [
        oxford_average_precision(ranking, query.relevant - training, query.junk | training)
        for ranking, query in zip(rankings, queries, strict=True)
    ]
    return 100 * np.array(precisions)


def _read_queries(root: Path, numbers: dict[str, int]) -> list[_Query]:
    def graded(query: Path, grade: str) -> set[int]:
        stems = query.with_name(query.name.replace("_query", f"_{grade}")).read_text().split()
        return {numbers[stem] for stem in stems if stem in numbers}

    queries = []
    for path in sorted(root.rglob("*_query.txt")):
        name, *box = path.read_text().split()
        if (stem := name.removeprefix("oxc1_")) not in numbers:
            raise InputError(f"{path} asks for the photo {stem}, which is not in {root}: add it")
        landmark, corners = path.name.rsplit("_", 2)[0], list(map(float, box))
        relevant = graded(path, "good") | graded(path, "ok")
        queries.append(_Query(landmark, numbers[stem], corners, relevant, graded(path, "junk")))
    if not queries:
        raise InputError(
            f"{root} has no *_query.txt: give a folder with Oxford's photos and its ground truth"
        )
    return queries
