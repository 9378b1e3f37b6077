"""Tagged photos with held-out queries, from a table or from Corel-5k."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from codebooklearn.bags import Bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.errors import InputError
from codebooklearn.core.ranking import precisions_of_hits
from codebooklearn.data.datasets import read_tagged
from codebooklearn.data.folders import find_images
from codebooklearn.experiments.baselines import word_counts
from codebooklearn.experiments.findings import Setup
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.features.extractor import Extractor
from codebooklearn.matching.similarity import intersection_kernel
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook
from codebooklearn.supervision.embedding import TagEmbedding

FEATURES = DenseSIFT((16, 32), colour=True, max_side=320)


@dataclass(frozen=True)
class Collection:
    """Indexed photos, and held-out queries whose tags only the scoring sees."""

    setup: Setup
    bags: Bags
    tags: list[list[str]]
    queries: Bags
    query_tags: list[list[str]]

    @classmethod
    def read(cls, setup: Setup, features: Extractor = FEATURES) -> "Collection":
        photos, tags, is_query = (
            _read_corel(setup.data)
            if (setup.data / "labels/words").exists()
            else _read_table(setup.data)
        )
        bags = setup.describe(features, photos)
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
                precisions.append(precisions_of_hits(has_tag[ranked[rows]]).mean())
                distances = 1 - similarities[rows]
                ratios.append(distances[:, ~has_tag].mean() / distances[:, has_tag].mean())
        if not precisions:
            raise InputError(
                "no query shares a tag with some, but not all, indexed photos: use more photos"
            )
        return 100 * float(np.mean(precisions)), float(np.mean(ratios))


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
