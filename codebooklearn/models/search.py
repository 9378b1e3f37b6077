"""A search engine that finds the photos of a collection that show the same thing as a query."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from codebooklearn.bags import Bags, as_bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Array, Seed
from codebooklearn.core.checks import MAX_PIXELS, check_choice, check_integer, check_one_each
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.errors import InputError
from codebooklearn.core.locks import lock_of
from codebooklearn.core.progress import stage
from codebooklearn.core.ranking import natural_order
from codebooklearn.core.registry import register
from codebooklearn.core.threads import cores_for_kernels
from codebooklearn.data.collections import read_collection
from codebooklearn.data.images import Region
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.features.extractor import Extractor, Folder
from codebooklearn.features.keypoints import Keypoints, SIFTKeypoints
from codebooklearn.features.neural import NetworkFeatures
from codebooklearn.matching.duplicates import CopyFinder
from codebooklearn.matching.ids import Id
from codebooklearn.matching.index import Hits, InvertedIndex, exclusions
from codebooklearn.matching.pairs import PairFinder, Pairs
from codebooklearn.matching.retrieval import Hit, Retrieval
from codebooklearn.models.base import Photos
from codebooklearn.models.collection import PhotoCollection
from codebooklearn.models.kinds import KindIndex
from codebooklearn.models.syncing import IndexedFiles
from codebooklearn.weights.fixed import idf

Box = Sequence[float]

_OBJECT_GAIN = 3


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
class ImageSearch(PhotoCollection):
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
    prefer_like_views : bool, default=True
        Whether to rank higher the photos that are as upright and as near as the query, even where
        too little matches to verify them. That finds a place again by night. It never decides
        `is_match`.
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
        For each name given to `learn_object`, the ids of its "examples" and of any
        "negatives", the indices of its visual
        "words", and their learnt "weights".
    folder_ : str or None
        The folder that `sync` follows. At first, it is the deepest one that holds all the files
        that `fit` was given.
    saved_in_ : str or None
        If any id is an absolute path, the folder in which the model was last saved. By this, `load`
        follows photos that have moved along with the model.
    changes_ : dict of str to int, or None
        How many photos the latest `sync` "added", "changed", "renamed" and "removed", and whether
        it "relearnt" the vocabulary.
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
        prefer_like_views: bool = True,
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
        self.prefer_like_views = prefer_like_views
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
        self._start_if_words_are_given()
        photos = self._queries(images, boxes)
        excluded, hits, features = exclusions(exclude, len(photos)), VerifiedHits(), None
        if check_choice("mode", mode, ["object", "kind"]) == "object":
            hits_of = self._retrieval(k, object, use_examples).hits
        else:
            kind_index = self._kind_index_for(photos, object)
            hits_of, features = partial(kind_index.hits, k=k), kind_index.features_

        def answer(bags: Bags, first: int) -> list[list[Hit]]:
            # A lone query gives torch too little work to share among threads.
            with cores_for_kernels() if len(bags) == 1 and mode == "object" else nullcontext():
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

    def duplicates(self) -> list[list[Id]]:
        """Group the indexed photos that are copies of one picture.

        A copy may be resized, recompressed, cropped, rotated, mirrored, recoloured or captioned.
        Another shot of the same thing is no copy. With SIFT keypoints, only the index is read. With
        other features, the photos' files are described afresh by `KeypointSIFT`.

        Returns
        -------
        list of list of str or int
            The ids of each set of two or more copies. The best copy comes first: the one whose
            picture covers the most pixels. Among about equal ones it is the largest file, and
            among about equal files the oldest.

        Examples
        --------
        >>> import codebooklearn as cl
        >>> from codebooklearn.data.demo import compose_scenes
        >>> cat, cup = (scene.pixels for scene in compose_scenes(2))
        >>> photos = {"part": cat[20:, 50:], "cup": cup, "cat": cat}
        >>> cl.ImageSearch(kinds=False).fit(photos.values(), ids=photos).duplicates()
        [['cat', 'part']]
        """
        index, features = self._snapshot(), self.features_
        if not index.n_photos:
            return []
        has_frames_and_codes = index.frame_columns_ in (4, None) and index.hamming_.n_bits
        if isinstance(features, SIFTKeypoints) and has_frames_and_codes:
            return CopyFinder(index, features._in_a_mirror, self._device_for_all(index)).find()
        paths = IndexedFiles.of(index.segment_list_).ids
        if len(paths) < index.n_photos:
            raise InputError(
                "finding copies takes SIFT keypoints with codes, or photos that are files: fit "
                "with features=keypoints"
            )
        by_sift = ImageSearch(
            kinds=False, cache=self.cache, skip_unreadable=self.skip_unreadable, device=self.device
        )
        return by_sift.fit(paths).duplicates()

    def pairs(self, k: int = 20, sequential: int = 0) -> Pairs:
        """Choose the pairs of indexed photos that are worth matching for a 3D reconstruction.

        Each photo is paired with the `k` that overlap it most, after geometric verification. A few
        more pairs may be added, to join clusters of photos that would otherwise fall apart.

        Parameters
        ----------
        k : int, default=20
            The number of partners that each photo chooses. It may also be chosen by others.
        sequential : int, default=0
            For a video, the number of following frames that each frame is paired with. Its other
            partners, at most `k`, are then only verified loop closures. Files are in order of name,
            with numbers compared by value, and other photos in the order in which they were added.

        Returns
        -------
        Pairs
            A list of (id, id, score) with each pair once. Its `unconnected` lists the photos that
            overlap no other, and its `components` the sets of photos that hang together.

        Examples
        --------
        >>> import codebooklearn as cl
        >>> from codebooklearn.data.demo import compose_scenes
        >>> scene = compose_scenes(1)[0].pixels
        >>> views = {"left": scene[:, :200], "right": scene[:, 60:], "blank": 0 * scene}
        >>> pairs = cl.ImageSearch(kinds=False).fit(views.values(), ids=views).pairs(k=1)
        >>> [pair[:2] for pair in pairs], pairs.unconnected
        ([('left', 'right')], ['blank'])
        """
        self._check_query_settings()
        check_integer("sequential", sequential, 0)
        check_integer("k", k, 0 if sequential else 1)
        if not (index := self._snapshot()).n_photos:
            return Pairs([], [])
        rows, paths = index.segment_list_.rows, IndexedFiles.of(index.segment_list_).ids
        if len(paths) == len(rows):
            rows = rows[sorted(range(len(rows)), key=lambda place: natural_order(paths[place]))]
        finder = PairFinder(index, rows, self.min_inliers, self._device_for_all(index))
        return finder.find(k, min(sequential, len(rows)))

    def _snapshot(self) -> InvertedIndex:
        """Return the index as it is now, which other threads' changes do not reach."""
        self._check_fitted()
        with lock_of(self):
            return copy(self.index_)

    def _device_for_all(self, index: InvertedIndex) -> torch.device:
        return resolve_device(self.device, index.segment_list_.n_entries)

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

    def _kind_index_for(self, photos: list[Any] | Bags, object_name: str | None) -> KindIndex:
        with lock_of(self):
            index, n_photos = self.kind_index_, self.index_.n_photos
        if index is None:
            raise InputError(
                'mode="kind" needs an index fitted on photos with kinds=True: train it again'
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
            index = self._snapshot()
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
            isinstance(features, Keypoints | DenseSIFT | NetworkFeatures),
            isinstance(features, Keypoints),
            self.prefer_like_views,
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
        return idf(segment_list.frequencies, len(segment_list)) * torch.from_numpy(
            boost
        ).sqrt(), known["examples"]
