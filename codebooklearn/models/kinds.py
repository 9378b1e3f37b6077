"""The part of a search engine that finds things of the same kind, by one vector for each photo."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from codebooklearn.bags import Bags
from codebooklearn.codebooks.mixture import GaussianMixtureCodebook
from codebooklearn.codebooks.projection import is_dense_sift
from codebooklearn.core.arrays import Seed, as_generator, as_numpy
from codebooklearn.core.dense import DenseRows
from codebooklearn.core.devices import CPU
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.ranking import largest
from codebooklearn.core.registry import register
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.data.labels import as_known, merge_spellings
from codebooklearn.encoders.base import Encoder
from codebooklearn.encoders.fisher import FisherVectors
from codebooklearn.encoders.vlad import VLAD
from codebooklearn.features.extractor import Extractor
from codebooklearn.kernels.weighted_sums import weighted_sums
from codebooklearn.matching.ids import Id
from codebooklearn.matching.retrieval import Hit
from codebooklearn.matching.ridge import IntersectionRidge
from codebooklearn.matching.vector_store import VectorStore
from codebooklearn.supervision.tags import Tags

Encoded = tuple[list[int], DenseRows]
"""The rows of some photos among those that were given, and their vectors."""

_PRIOR_PHOTOS = 10  # the mean of a few photos says little, so it is shrunk towards zero
# A query is moved this far towards its nearest photos before it is answered (query expansion).
_N_NEIGHBOURS, _EXPANSION = 2, 0.5
_MOST_EXAMPLES, _MOST_TAGS = 3000, 1000
_CHANGE_TO_RELEARN = 0.1
_TAG_SHARE = 0.5
_QUICK_MIXTURE = {"samples_per_word": 160, "n_iterations": 7}


@register("kind_index")
class KindIndex(Estimator):
    """Ranks photos by the cosine of their centred Fisher or VLAD vectors, and by their tags.

    Where photos have tags, ridge regression learns to predict them. Half of a photo's score is then
    how well its tags, or those predicted for it, agree with the query's predicted tags.

    `features_` is the extractor of the descriptors that it needs, or None if the search engine's
    own serve. Every change returns a new index.
    """

    saved_fields = (
        "features_",
        "encoder_",
        "centre_",
        "store_",
        "tags_",
        "n_tagged_",
        "directions_",
    )
    features_: Extractor | None
    directions_: Tensor | None

    def __init__(self, *, device: str = "auto", random_state: Seed = 0) -> None:
        self.device = device
        self.random_state = random_state

    def start(self, sample: Bags, features: Extractor | None) -> Self:
        """Learn the encoding from some photos that have descriptors, and hold no photo yet."""
        encoder: Encoder = (VLAD if sample.are_tokens else FisherVectors)(device=self.device)
        first = sample[:1].whole(CPU)
        book = copy(encoder.default_codebook).set_params(
            n_words=encoder._usual_words(sample), device=self.device, random_state=self.random_state
        )
        if isinstance(book, GaussianMixtureCodebook):
            book.set_params(**_QUICK_MIXTURE)
            if not (is_dense_sift(first) and first.sizes.all()):
                book.layout = 0  # other descriptors need not come with their photos' sizes
        self.features_, self.encoder_ = features, encoder.set_params(codebook=book).fit(sample)
        vectors = self.encoder_.encode(sample)
        sums = vectors.map_chunks(lambda part: part.dense().sum(0), self._device_for(vectors))
        self.centre_ = (torch.stack(list(sums)).sum(0) / (len(vectors) + _PRIOR_PHOTOS)).cpu()
        self.store_, self.n_tagged_, self.directions_ = VectorStore(), 0, None
        self.tags_: list[str] = []
        return self

    def encode(self, bags: Bags) -> DenseRows:
        """Return the photos' vectors as the store keeps them. An empty bag gets zeros."""
        vectors = self.encoder_.encode(bags)
        parts = vectors.map_chunks(
            lambda part: self._centred(part.dense()).packed().to(CPU), self._device_for(vectors)
        )
        return DenseRows.concatenate(list(parts))

    def with_photos(self, batches: Iterable[Encoded], ids: list[Id], tags: Any) -> Self:
        """Add some encoded photos. `ids` and `tags` are those of all that their rows count.

        A photo that is held already gets the tags that are given for it, if there are any.
        """
        typed = Tags.read([None] * len(ids) if tags is None else tags, len(ids))
        merged = typed.respelt(merge_spellings(typed.occurrences(), "merge"))
        spellings = dict(zip(typed.names, as_known(typed.names, self.tags_), strict=True))
        of_photos = [list(dict.fromkeys(spellings[tag] for tag in own)) for own in merged]
        store = self.store_.retagged({ids[row]: own for row, own in enumerate(of_photos) if own})
        for rows, vectors in batches:
            own = [of_photos[row] for row in rows]
            store = store.with_photos([ids[row] for row in rows], vectors, own)
        return self._holding(store)

    def without(self, ids: Iterable[Id]) -> Self:
        return self._holding(self.store_.without(ids))

    def renamed(self, new_ids: Mapping[Id, Id]) -> Self:
        changed = copy(self)
        changed.store_ = self.store_.renamed(new_ids)
        return changed

    def hits(self, bags: Bags, excluded: Sequence[Sequence[Id]], k: int) -> list[list[Hit]]:
        """Return the best `k` photos for each query. One without descriptors has none."""
        ids, queries = self.store_.ids, self.encode(bags)
        if not ids or not len(bags):
            return [[] for _ in range(len(bags))]
        device = self._device_for(queries, *(part.vectors for part in self.store_.parts))
        wanted = min(k + max(map(len, excluded)), len(ids))

        def best_of(rows: slice) -> tuple[Tensor, Tensor]:
            return largest(self._scores(queries[rows].to(device).dense()), wanted)

        row_bytes = 64 * (len(ids) + queries.n_columns)
        scores, rows = (part.tolist() for part in in_chunks(best_of, len(bags), row_bytes, device))
        no_inliers = np.empty((0, 4), np.float32)
        return [
            [
                Hit(ids[row], score, no_inliers)
                for row, score in zip(own_rows, own_scores, strict=True)
                if count and ids[row] not in left_out
            ][:k]
            for own_rows, own_scores, left_out, count in zip(
                rows, scores, map(set, excluded), bags.counts, strict=True
            )
        ]

    def _check_loaded(self) -> None:
        self.store_.check(len(self.centre_))

    def _centred(self, vectors: Tensor) -> DenseRows:
        centred = normalize(vectors - kept_on(self.centre_, vectors.device))
        return DenseRows.of((centred * vectors.any(1, keepdim=True)).half())

    def _scores(self, queries: Tensor) -> Tensor:
        cosines = self.store_.products(queries)
        nearness, neighbours = largest(cosines, _N_NEIGHBOURS)
        rows, places = np.unique(as_numpy(neighbours), return_inverse=True)
        found = self.store_.vectors_at(rows).to(queries.device).dense()
        weights = normalize(nearness.clamp(min=0) ** 3, p=1)
        towards = (
            found[to_device(places, queries.device).view_as(weights)] * weights[..., None]
        ).sum(1)
        expanded = normalize(queries + _EXPANSION * towards)
        if self.directions_ is None:
            return self.store_.products(expanded).clamp_(max=1)

        # The last row of the directions is the intercepts.
        directions = kept_on(self.directions_, queries.device).float()
        wanted = normalize((queries @ directions[:-1] + directions[-1]).clamp(min=0).square())
        both = self.store_.products(torch.cat([expanded, wanted @ directions[:-1].T]))
        looks, predicted = both.split(len(queries))
        own = self.store_.tag_rows(tuple(self.tags_)).to(queries.device)
        given = weighted_sums(own, wanted.T.contiguous())[:, :-1].T
        agreement = given.where(own.lengths > 0, predicted + (wanted @ directions[-1])[:, None])
        return torch.lerp(looks.clamp(max=1), agreement.clamp(0, 1), _TAG_SHARE)

    def _holding(self, store: VectorStore) -> Self:
        """Return an index of this store. It learns the tags again if they have changed much."""
        changed = copy(self)
        changed.store_ = store
        if not self.tags_ and not any(part.tags for part in store.parts):
            return changed
        counts = Counter(tag for own in store.tags for tag in own)
        tags, n_tagged = (
            sorted(tag for tag, _ in counts.most_common(_MOST_TAGS)),
            sum(map(bool, store.tags)),
        )
        if (
            tags != self.tags_
            or abs(n_tagged - self.n_tagged_) > _CHANGE_TO_RELEARN * self.n_tagged_
        ):
            changed.tags_, changed.n_tagged_ = tags, n_tagged
            changed.directions_ = changed._learn_tags() if tags else None
        return changed

    def _learn_tags(self) -> Tensor:
        learnt = set(self.tags_)
        table = Tags.read(
            [learnt.intersection(own) for own in self.store_.tags], len(self.store_.tags)
        )
        tagged = np.flatnonzero([*map(bool, table.of_photos)])
        rows = table.sample(
            tagged, _MOST_EXAMPLES, common_generator(as_generator(self.random_state))
        )
        ridge = IntersectionRidge(similarity="dot", device=self.device)
        ridge.fit_targets(self.store_.vectors_at(rows), table[rows].indicators().double())
        assert ridge.directions_ is not None
        return torch.cat([ridge.directions_, ridge.intercepts_[None].float()]).half().cpu()
