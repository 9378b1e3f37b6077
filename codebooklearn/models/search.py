"""A search engine that finds the photos of a collection that show the same thing as a query."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from codebooklearn.bags import Bags, as_bags
from codebooklearn.codebooks.base import Codebook, usual_size
from codebooklearn.codebooks.graph import GraphCodebook
from codebooklearn.core.arrays import Array, Seed, as_generator
from codebooklearn.core.checks import (
    MAX_PIXELS,
    check_choice,
    check_intact,
    check_integer,
    check_one_each,
)
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import is_fitted
from codebooklearn.core.locks import lock_of
from codebooklearn.core.progress import stage
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import draw_rows
from codebooklearn.data.collections import read_collection
from codebooklearn.data.images import Region
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.features.extractor import Extractor, Folder
from codebooklearn.features.keypoints import KeypointSIFT, SIFTKeypoints
from codebooklearn.features.neural import NetworkFeatures
from codebooklearn.matching.index import Hits, InvertedIndex, exclusions
from codebooklearn.matching.objects import MOST_NEGATIVES, object_weights
from codebooklearn.matching.retrieval import Hit, Retrieval
from codebooklearn.matching.segment import Id, as_ids
from codebooklearn.matching.segment_list import check_distinct
from codebooklearn.matching.vector_store import PART_SIZE
from codebooklearn.models.base import ImageModel, Photos
from codebooklearn.models.kinds import Encoded, KindIndex

Box = Sequence[float]

_OBJECT_GAIN = 3
_KIND_FEATURES = DenseSIFT(colour=True, min_side=128, max_side=320)
_KIND_SAMPLE = 200  # the number of photos from which the encoding of kinds is learnt


@dataclass(frozen=True)
class VerifiedHits(Hits):
    """The result of `ImageSearch.search`. Each list is indexed [query][rank], best hit first.

    Parameters
    ----------
    ids : list of list of str or int
        The ids of the photos that were found. A photo that shares no visual word with the query is
        not a hit, so a list can be shorter than `k`.
    scores : list of list of float
        The score of each hit, at most 1. Inliers raise it towards 1.
    inliers : list of list of int
        The number of keypoint matches that agree with one geometric transformation between the
        query and the hit. It is 0 for a hit that was not verified.
    is_match : list of list of bool
        Whether each hit has at least `min_inliers` inliers, and so shows the same thing as the
        query. If no hit is a match, that thing was not found in the collection.
    matches : list of list of ndarray of shape (n_inliers, 4)
        A row for each inlier: its x and y in the query, then its x and y in the hit.
    problems : dict of int to str
        The reason why each skipped query could not be read, by the query's index.
    """

    inliers: list[list[int]] = field(default_factory=list)
    is_match: list[list[bool]] = field(default_factory=list)
    matches: list[list[NDArray[np.float32]]] = field(default_factory=list)
    problems: dict[int, str] = field(default_factory=dict)


@register("search")
class ImageSearch(ImageModel):
    """Finds the photos in a collection that show the same object as a query, or the same kind.

    The model assigns keypoint descriptors to visual words and stores them in an inverted file, each
    with a binary code (Hamming embedding) that makes matches within a word more selective. The best
    candidates for a query are then re-ranked by geometric verification. It also keeps one vector
    for each photo, by which it finds things of the same kind.

    Parameters
    ----------
    features : Extractor, callable or str, default=None
        What computes the local descriptors: an extractor, its registered name, or a function that
        takes one RGB array and returns descriptors or a (descriptors, positions) tuple. None means
        `KeypointSIFT()`. Geometric verification needs positions, and is left out without them.
    codebook : Codebook, str or path-like, default=None
        The vocabulary of visual words: a codebook, the name of a registered codebook or preset, or
        the path of a saved codebook or model. A fitted or saved codebook is used as it is. None
        means a `GraphCodebook`. A codebook whose `n_words` is None gets one word for every 64
        descriptors, up to 65,536.
    n_bits : int, default=128
        The length of each descriptor's binary code: 64, 128, 192 or 256, or 0 for no codes.
    n_assignments : int, default=3
        The number of nearest visual words in which each descriptor of a query is looked up.
    verify : int, default=100
        The number of best candidates that are verified geometrically. 0 turns verification off.
    min_inliers : int, default=10
        The number of inliers, at least 4, from which a hit counts as a match.
    expand : bool, default=True
        Whether to search again with the verified matches added to the query (query expansion).
    kinds : bool, default=True
        Whether to keep what ``mode="kind"`` needs. With SIFT keypoints, each photo is then also
        described by dense SIFT, and takes 18 KB more.
    cache : str or path-like, default=None
        A folder in which the descriptors of files are kept, so that later calls with the same
        features need not compute them again. It is not saved with the model.
    skip_unreadable : bool, default=False
        If True, a photo that cannot be decoded is skipped and the reason is recorded. If False, it
        raises `UnreadableImageError`.
    device : str, default="auto"
        Where to compute: "auto", "cpu", "cuda" or "cuda:n". "auto" uses a supported GPU if there is
        one, unless the work is too small to gain from it.
    random_state : int, numpy Generator, RandomState or None, default=0
        The seed of the model's random choices, and of the stages that are left at their default or
        given by name. A stage that is given as an estimator keeps its own seed.

    Attributes
    ----------
    index_ : InvertedIndex
        The inverted file. Its `ids` are those of the indexed photos.
    kind_index_ : KindIndex or None
        The photos' vectors and tags, or None if `kinds` was False.
    features_ : Extractor or None
        The extractor. It is None if the model was fitted on `Bags` and `features` was not set.
    codebook_ : Codebook
        The fitted codebook.
    n_added_ : int
        The number of photos that `fit` and `add` were given, including any that were skipped or
        later removed. It is the next default id for a photo that has no path.
    objects_ : dict of str to dict
        For each name given to `learn_object`, the ids of its "examples", the indices of its visual
        "words", and their learnt "weights".
    skipped_ : dict of int to str
        The reason why the latest `fit` or `add` could not read each skipped photo, by the photo's
        index in that call.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> from codebooklearn.data.demo import compose_scenes
    >>> images = [scene.pixels for scene in compose_scenes(3)]
    >>> search = cl.ImageSearch(features=cl.KeypointSIFT(300), codebook=cl.KMeansCodebook(50))
    >>> search = search.fit(images, ids=["cat", "cup", "rocket"])
    >>> hits = search.search([images[1][20:180, 30:230]], k=1)
    >>> hits.ids, hits.is_match
    ([['cup']], [[True]])
    """

    saved_fields = ("index_", "kind_index_", "n_added_", "objects_")
    default_features = KeypointSIFT()
    default_codebook = GraphCodebook(paths=4, samples_per_word=24, n_iterations=3)
    kind_index_: KindIndex | None

    def __init__(
        self,
        *,
        features: Extractor | Callable[..., Any] | str | None = None,
        codebook: Codebook | Folder | None = None,
        n_bits: int = 128,
        n_assignments: int = 3,
        verify: int = 100,
        min_inliers: int = 10,
        expand: bool = True,
        kinds: bool = True,
        cache: Folder | None = None,
        skip_unreadable: bool = False,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.features = features
        self.codebook = codebook
        self.n_bits = n_bits
        self.n_assignments = n_assignments
        self.verify = verify
        self.min_inliers = min_inliers
        self.expand = expand
        self.kinds = kinds
        self.cache = cache
        self.skip_unreadable = skip_unreadable
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter of the model or of one of its stages is invalid."""
        super().check_settings()
        self._check_query_settings()

    def _check_query_settings(self) -> None:
        self._new_index(None).check_settings()
        check_integer("verify", self.verify, 0)
        check_integer("min_inliers", self.min_inliers, 4)

    @property
    def codebook_(self) -> Codebook:
        """The fitted codebook, which the index holds."""
        assert self.index_.codebook is not None
        return self.index_.codebook

    def fit(
        self, images: Photos, tags: Sequence[Any] | None = None, ids: Iterable[Id] | None = None
    ) -> Self:
        """Learn a codebook from the photos, and index them.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        tags : sequence of length n_images, default=None
            A list of tags for each photo, which can be empty. They improve the search for a kind,
            and a codebook may learn from them. None takes them from the frame or data set in
            `images`, if it has any.
        ids : iterable of str or int, default=None
            A distinct id for each photo. None means `str(path)` for a file, and a running number
            for any other photo.

        Returns
        -------
        ImageSearch
            The fitted model itself.
        """
        self.check_settings()
        photos, tags = self._training_photos(images, tags, "tags")
        names = _names(photos, ids, first=0)
        check_distinct(names)
        if tags is not None:
            check_one_each("lists of tags", tags, len(photos))
        features, bags = self._training_bags(photos)
        index = self._new_index(self._fit_codebook(bags, tags, usual_size(int(bags.counts.sum()))))
        kind_index = self._start_kind_index(features, photos, bags) if self.kinds else None
        self.kind_index_ = kind_index and kind_index.with_photos(
            self._kind_vectors(kind_index, photos, bags), names, tags
        )
        self._index(index, bags, names)
        self.features_, self.index_, self.n_added_ = features, index, len(bags)
        self.objects_: dict[str, dict[str, Any]] = {}
        return self

    def add(
        self, images: Photos, ids: Iterable[Id] | None = None, tags: Sequence[Any] | None = None
    ) -> Self:
        """Index more photos, without changing the codebook.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        ids : iterable of str or int, default=None
            An id for each photo, which must not be in the index yet. None means `str(path)` for a
            file, and a running number for any other photo.
        tags : sequence of length n_images, default=None
            A list of tags for each photo, as for `fit`. They may be new ones.

        Returns
        -------
        ImageSearch
            The model itself.
        """
        photos, tags = self._new_photos(images, tags, "tags")
        given_ids = None if ids is None else as_ids(ids)
        with lock_of(self):  # a used id is refused before any photo is described
            self.index_.segment_list_.check_new(_names(photos, given_ids, self.n_added_))
        bags = self._new_bags(photos)
        vectors = (
            list(self._kind_vectors(self.kind_index_, photos, bags)) if self.kind_index_ else []
        )
        with lock_of(self):
            names, kind_index = _names(photos, given_ids, self.n_added_), self.kind_index_
            kind_index = kind_index and kind_index.with_photos(vectors, names, tags)
            self._index(self.index_, bags, names)
            self.kind_index_ = kind_index
            self.n_added_ += len(bags)
        return self

    def remove(self, ids: Iterable[Id]) -> Self:
        """Remove photos from the index, and from the examples of learnt objects.

        Their descriptors are deleted from `cache`, if their files still exist. The next `save`
        erases them from the model's files, and deletes the report of a run that it saves into.

        Parameters
        ----------
        ids : iterable of str or int
            The ids of the photos to remove.

        Returns
        -------
        ImageSearch
            The model itself.
        """
        self._check_fitted()
        with lock_of(self):
            self.index_.remove(names := as_ids(ids))
            self.kind_index_ = self.kind_index_ and self.kind_index_.without(names)
            gone = set(names)
            self.objects_ = {
                name: known | {"examples": [each for each in known["examples"] if each not in gone]}
                for name, known in self.objects_.items()
            }
            self._has_removed_photos = True
        if self.cache and self.features_ is not None:
            self.features_._forget([name for name in names if isinstance(name, str)], self.cache)
        return self

    def learn_object(
        self, name: str, ids: Iterable[Id], negatives: Iterable[Id] | None = None
    ) -> Self:
        """Learn which visual words distinguish an object that some indexed photos show.

        Afterwards, `search(..., object=name)` gives those words more weight. Nothing is indexed
        again.

        Parameters
        ----------
        name : str
            The name of the object. An earlier object of the same name is replaced.
        ids : iterable of str or int
            The ids of at least two indexed photos that show the object.
        negatives : iterable of str or int, default=None
            The ids of indexed photos that do not show it. None draws up to 500 of the other photos
            at random.

        Returns
        -------
        ImageSearch
            The model itself.
        """
        self._check_fitted()
        segment_list, examples = self.index_.segment_list_, as_ids(ids)
        rng = common_generator(as_generator(self.random_state))
        if negatives is None:
            positives = segment_list.locate(examples)
            others = np.setdiff1d(segment_list.rows, positives)
            rows = np.concatenate([positives, others[draw_rows(len(others), MOST_NEGATIVES, rng)]])
        else:
            rows = segment_list.locate([*examples, *as_ids(negatives)])
        counts = segment_list.photos_at(rows).word_counts()
        weights = object_weights(counts, len(examples), rng, self.device)
        known = {
            "examples": examples,
            "words": np.flatnonzero(weights),
            "weights": weights[weights > 0],
        }
        with lock_of(self):
            self.index_.segment_list_.locate(examples)  # another thread may have removed one
            self.objects_ = self.objects_ | {str(name): known}
        return self

    def search(
        self,
        images: Photos,
        k: int = 10,
        boxes: Sequence[Box | None] | None = None,
        *,
        mode: str = "object",
        object: str | None = None,
        use_examples: bool = True,
        exclude: Iterable[Any] | None = None,
    ) -> VerifiedHits:
        """Find the indexed photos that best match each query photo.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        k : int, default=10
            The largest number of hits for each query.
        boxes : sequence of length n_images, default=None
            For each query, the (left, top, right, bottom) in pixels of the region to look for, or
            None to use the whole photo. The region is cut out before it is described.
        mode : {"object", "kind"}, default="object"
            "object" finds the very thing that the query shows. "kind" finds things like it, such as
            other daisies or other kitchens. Its hits are not verified, so none `is_match`.
        object : str, default=None
            A name that was given to `learn_object`. The search then uses that object's word
            weights.
        use_examples : bool, default=True
            Whether the example photos of `object` are also used as queries, along with each given
            query.
        exclude : iterable, default=None
            The ids to leave out of every result, or a list that holds a list of ids for each query.

        Returns
        -------
        VerifiedHits
            The `ids`, `scores`, `inliers`, `is_match` and `matches` of each query's hits, best
            first.
        """
        self._check_query_settings()
        check_integer("k", k)
        photos = self._queries(images, boxes)
        excluded, hits, features = exclusions(exclude, len(photos)), VerifiedHits(), None
        if check_choice("mode", mode, ["object", "kind"]) == "object":
            hits_of = self._retrieval(k, object, use_examples).hits
        else:
            kind_index = self._kind_index_for(photos, object)
            hits_of, features = partial(kind_index.hits, k=k), kind_index.features_

        def answer(bags: Bags, first: int) -> list[list[Hit]]:
            return hits_of(bags, excluded[first : first + len(bags)])

        with stage("search", len(photos)) as advance:
            for found in self._map_batches(answer, photos, hits.problems, features):
                hits.ids.append([hit.id for hit in found])
                hits.scores.append([hit.score for hit in found])
                hits.matches.append([hit.inliers for hit in found])
                hits.inliers.append([len(hit.inliers) for hit in found])
                hits.is_match.append([len(hit.inliers) >= self.min_inliers for hit in found])
                advance(1)
        return hits

    def _check_loaded(self) -> None:
        n_words = len(self.index_.segment_list_.frequencies)
        for known in self.objects_.values():
            check_intact(
                ((known["words"] >= 0) & (known["words"] < n_words)).all(), "known objects"
            )

    def _state_to_store(self) -> dict[str, Any]:
        with lock_of(self):
            state = super()._state_to_store()
            if is_fitted(self):
                self.index_._state_to_store()
                state["index_"] = copy(self.index_)  # which other threads' changes do not reach
        return state

    def _queries(self, images: Photos, boxes: Sequence[Box | None] | None) -> list[Any] | Bags:
        """Read the query photos, each confined to its box."""
        if boxes is not None and as_bags(images) is None and any(box is not None for box in boxes):
            images = read_collection(images, MAX_PIXELS).images  # a data set keeps its full size
        photos, _ = self._new_photos(images)
        if boxes is None:
            return photos
        check_one_each("boxes", boxes, len(photos))
        pairs: Iterable[tuple[Any, Box | None]] = zip(photos, boxes, strict=True)
        if isinstance(photos, Bags):
            return Bags([bag if box is None else bag.where(bag.inside(box)) for bag, box in pairs])
        return [photo if box is None else Region.of(photo, box) for photo, box in pairs]

    def _start_kind_index(
        self, features: Extractor | None, photos: list[Any] | Bags, bags: Bags
    ) -> KindIndex:
        """Learn how to encode photos. Keypoints say little of a kind, so dense SIFT stands in."""
        readable = np.setdiff1d(np.arange(len(bags)), list(bags.problems))
        rows = readable[
            draw_rows(
                len(readable), _KIND_SAMPLE, common_generator(as_generator(self.random_state))
            )
        ]
        sample, own = bags[np.union1d(rows, bags.counts.argmax())], None
        if isinstance(features, SIFTKeypoints) and not isinstance(photos, Bags):
            own = self._stage("features", None, _KIND_FEATURES)
            sample = own.transform([photos[row] for row in rows])
        index = KindIndex(device=self.device, random_state=self.random_state)
        return index.start(sample[sample.counts > 0] if sample.counts.any() else sample, own)

    def _kind_vectors(
        self, index: KindIndex, photos: list[Any] | Bags, bags: Bags
    ) -> Iterator[Encoded]:
        """Encode the readable photos, a few at a time."""
        if index.features_ is not None and isinstance(photos, Bags):
            return  # these are keypoints, and the pixels are gone
        source, skipped = bags if index.features_ is None else photos, bags.problems

        def encoded(batch: Bags, first: int) -> Iterator[Encoded]:
            for start in range(0, len(batch), PART_SIZE):
                kept = [
                    row
                    for row in range(len(batch))[start:][:PART_SIZE]
                    if first + row not in skipped
                ]
                yield [first + row for row in kept], index.encode(batch[kept])

        with stage("kinds", len(bags)) as advance:
            for rows, vectors in self._map_batches(encoded, source, {}, index.features_):
                yield rows, vectors
                advance(len(rows))

    def _kind_index_for(self, photos: list[Any] | Bags, object_name: str | None) -> KindIndex:
        with lock_of(self):
            index, n_photos = self.kind_index_, self.index_.n_photos
        if index is None:
            raise InputError(
                'mode="kind" needs an index that was built with kinds=True: train it again'
            )
        if object_name is not None:
            raise InputError('a known object is one thing, so it cannot go with mode="kind"')
        if index.features_ is not None and isinstance(photos, Bags):
            raise InputError(
                'keypoints say little of a kind: give mode="kind" the photos themselves'
            )
        if n_missing := n_photos - len(index.store_.ids):
            warnings.warn(
                f"{n_missing:,} photos were added as keypoints alone, so their kind is unknown",
                stacklevel=3,
            )
        return index

    def _retrieval(self, k: int, object_name: str | None, use_examples: bool) -> Retrieval:
        with lock_of(self):
            index = copy(self.index_)  # which other threads' changes do not reach
            weights, examples = self._known(object_name)
        index.n_assignments = self.n_assignments
        features = self.features_
        return Retrieval(
            index,
            k,
            self.verify,
            self.min_inliers,
            self.expand,
            weights,
            index.segment_list_.locate(examples) if examples and use_examples else np.arange(0),
            features._mirrored if isinstance(features, SIFTKeypoints) else None,
            isinstance(features, SIFTKeypoints | DenseSIFT | NetworkFeatures),
        )

    def _known(self, name: str | None) -> tuple[Array, list[Id]]:
        """Return a learnt object's word weights and the ids of its examples.

        The learnt weights are applied as a boost to idf, because by themselves they would ignore
        most of a query's words.
        """
        if name is None:
            return None, []
        known = self.objects_[check_choice("object", name, self.objects_)]
        segment_list = self.index_.segment_list_
        boost = np.ones(len(segment_list.frequencies))
        if len(known["words"]):
            boost[known["words"]] += _OBJECT_GAIN * known["weights"] / known["weights"].mean()
        return segment_list.idf * torch.from_numpy(boost).sqrt(), known["examples"]

    def _new_index(self, codebook: Codebook | None) -> InvertedIndex:
        return InvertedIndex(
            codebook,
            score="cosine",
            n_bits=self.n_bits,
            n_assignments=self.n_assignments,
            device=self.device,
            random_state=self.random_state,
        )

    def _index(self, index: InvertedIndex, bags: Bags, names: list[Id]) -> None:
        readable = np.setdiff1d(np.arange(len(bags)), list(bags.problems))
        index.add(bags[readable], [names[photo] for photo in readable])
        self.skipped_ = bags.problems


def _names(photos: list[Any] | Bags, ids: Iterable[Id] | None, first: int) -> list[Id]:
    if ids is None:
        given = [None] * len(photos) if isinstance(photos, Bags) else photos
        ids = [
            str(image) if isinstance(image, str | os.PathLike) else first + row
            for row, image in enumerate(given)
        ]
    check_one_each("ids", names := as_ids(ids), len(photos))
    return names
