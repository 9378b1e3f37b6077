"""The inverted file, which lists for each visual word the photos that contain it."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags import Bags, Chunk, as_bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Array, Integers, Seed, as_generator, as_histograms
from codebooklearn.core.checks import check_choice, check_intact, check_integer, check_one_each
from codebooklearn.core.devices import CPU, check_device
from codebooklearn.core.distributed import barrier, common_generator
from codebooklearn.core.errors import DamagedModelError, InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.locks import lock_of
from codebooklearn.core.memory import holding_budget, in_chunks, map_chunks
from codebooklearn.core.progress import counted, stage
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.threads import split_over_threads
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.score_postings import hamming
from codebooklearn.matching.best_photos import Ranking, best_photos
from codebooklearn.matching.hamming import HammingEmbedding
from codebooklearn.matching.ids import Id, as_ids
from codebooklearn.matching.postings import Postings
from codebooklearn.matching.segment_list import SegmentList
from codebooklearn.matching.similarity import as_weights
from codebooklearn.weights.fixed import idf

_BYTES_PER_SCORE, _BYTES_PER_QUERY_VALUE = 16, 12
_FEW_QUERIES, _OPERATIONS_TO_FIND_A_LIST = 16, 200
_BITS_OF_ROUNDING, _SHARE_OF_THE_SAME = 4, 0.97


@dataclass(frozen=True)
class Hits:
    """The photos that a search found for each query, best first.

    Each field is indexed as ``[query][rank]``. A photo that shares no visual word with the query is
    never a hit, so a query can have fewer hits than were asked for.

    Parameters
    ----------
    ids : list of list of str or int
        The id of each hit.
    scores : list of list of float
        The score of each hit, which is above 0 and at most 1.
    """

    ids: list[list[Id]] = field(default_factory=list)
    scores: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Queries:
    """A batch of queries, as postings.

    A query's descriptor may be looked up in several words. `is_own` marks the entries of the
    nearest words, which are the only ones that the photo would have if it were indexed.
    """

    postings: Postings
    is_own: Tensor | None = None


@register("inverted_index")
class InvertedIndex(Estimator):
    """An inverted file finds the photos that share the most visual words with a query.

    Photos can be added and removed without a rebuild. The index takes histograms or, if it has a
    fitted `codebook`, `Bags` of descriptors. With bags it also stores a binary code of each
    descriptor's residual from its word (Hamming embedding), and two descriptors of a word count for
    more the closer their codes are.

    Nothing that is stored depends on the word weights w, so each search may use different ones. For
    a query's histogram q and a photo's histogram d, normalised to an L1 norm of 1 for
    "intersection" and an L2 norm of 1 for "cosine", the score is::

        intersection:  Σ w min(q, d) / Σ w q       cosine:  Σ w² q d / Σ w² q², at most 1

    Parameters
    ----------
    codebook : Codebook, default=None
        A fitted codebook, with which the index takes `Bags`. The index keeps its own copy from the
        first call of `add`. With None, it takes histograms.
    score : {"intersection", "cosine"}, default="intersection"
        The formula for the score. It is fixed by the first call of `add`.
    weights : {"idf", "equal"} or array-like of shape (n_words,), default="idf"
        The word weights: the inverse document frequency among the photos now in the index, 1 for
        every word, or your own weights of at least 0.
    n_bits : int, default=128
        For bags, the length of each descriptor's Hamming code: 64, 128, 192, 256, or 0 for no
        codes. It is fixed by the first call of `add`.
    n_assignments : int, default=3
        For bags, the number of nearest words in which each descriptor of a query is looked up, at
        most 64.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    segment_list_ : SegmentList
        The indexed photos, in batches that are called segments.
    n_added_ : int
        The number of photos ever added, including those since removed.
    score_ : str
        The value that `score` had when the first photos were added.
    hamming_ : HammingEmbedding
        The random hyperplanes that give the Hamming codes.
    frame_columns_ : int or None
        The number of columns of the bags' keypoint frames, or None if it is not known, as for
        histograms.
    codebook_digest_ : str or None
        A hash of the codebook's words, by which the index notices a changed codebook.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> index = cl.InvertedIndex().add([[2, 0, 1], [0, 3, 1]], ids=["a", "b"])
    >>> index.search([[0, 1, 0]]).ids
    [['b']]
    >>> index.remove(["b"]).ids
    ['a']
    """

    saved_fields = (
        "segment_list_",
        "n_added_",
        "frame_columns_",
        "score_",
        "codebook_digest_",
        "hamming_",
    )
    segment_list_: SegmentList
    frame_columns_: int | None

    def __init__(
        self,
        codebook: Codebook | None = None,
        *,
        score: str = "intersection",
        weights: str | Array = "idf",
        n_bits: int = 128,
        n_assignments: int = 3,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.codebook = codebook
        self.score = score
        self.weights = weights
        self.n_bits = n_bits
        self.n_assignments = n_assignments
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        check_choice("score", self.score, ["intersection", "cosine"])
        check_integer("n_assignments", self.n_assignments, high=64)
        if check_integer("n_bits", self.n_bits, 0, 256) % 64:
            raise InputError(f"n_bits must be a multiple of 64, not {self.n_bits}")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "segment_list_")

    @property
    def n_photos(self) -> int:
        """The number of photos in the index, not counting removed ones."""
        return len(self.segment_list_) if self.__sklearn_is_fitted__() else 0

    @property
    def ids(self) -> list[Id]:
        """The id of every photo in the index, in the order in which they were added."""
        return self.segment_list_.ids_at(self.segment_list_.rows) if self.n_photos else []

    def add(self, X: Bags | Array, ids: Iterable[Id] | None = None) -> Self:
        """Add photos to the index.

        Parameters
        ----------
        X : Bags, or array-like or sparse matrix of shape (n_images, n_words)
            The photos: bags of descriptors if the index has a codebook, and otherwise histograms.
        ids : iterable of str or int, default=None
            A distinct id for each photo, which must not be in the index already. A path is stored
            as a string. With None, the photos are numbered on from `n_added_`.

        Returns
        -------
        self
            The index.
        """
        return self._add(X, ids, None)

    def _add(self, X: Bags | Array, ids: Iterable[Id] | None, stamps: Integers | None) -> Self:
        self.check_settings()
        check_device(self.device)
        given = self._checked(X)
        with lock_of(self):
            first = getattr(self, "n_added_", 0)
            names = as_ids(range(first, first + len(given)) if ids is None else ids)
            check_one_each("ids", names, len(given))
            barrier(names)
            is_started = self.__sklearn_is_fitted__()
            segment_list = self.segment_list_ if is_started else self._start(given)
            segment_list.check_new(names)
            done = 0
            for photos in self._batches(given):
                own = slice(done, done := done + len(photos))
                own_stamps = None if stamps is None else stamps[own]
                segment_list = segment_list.with_photos(
                    photos, names[own], isinstance(given, Bags), own_stamps
                )
            if isinstance(given, Bags) and self.frame_columns_ is None:  # it started empty
                self.frame_columns_ = given.frame_columns
            self.segment_list_, self.n_added_ = segment_list.tidied(), first + done
        return self

    def remove(self, ids: Iterable[Id]) -> Self:
        """Remove photos from the index.

        They stop counting in searches at once, and their ids and entries are erased when the
        index is next saved, pickled or compacted.

        Parameters
        ----------
        ids : iterable of str or int
            The distinct ids of the photos, which must all be in the index.

        Returns
        -------
        self
            The index.
        """
        self._check_fitted()
        barrier(names := as_ids(ids))
        with lock_of(self):
            self.segment_list_ = self.segment_list_.without(self.segment_list_.locate(names))
        return self

    def compact(self) -> Self:
        """Rebuild the index as one segment, which frees the space of removed photos.

        Returns
        -------
        self
            The index.
        """
        self._check_fitted()
        with lock_of(self):
            self.segment_list_ = self.segment_list_.merged_from(0)
        return self

    def search(
        self,
        X: Bags | Array,
        k: int = 10,
        *,
        weights: str | Array = None,
        exclude: Iterable[Any] | None = None,
    ) -> Hits:
        """Find the best `k` photos for each query.

        Parameters
        ----------
        X : Bags, or array-like or sparse matrix of shape (n_queries, n_words)
            The queries: bags of descriptors if the index has a codebook, and otherwise histograms.
        k : int, default=10
            The most photos to return for each query.
        weights : {"idf", "equal"} or array-like of shape (n_words,), default=None
            The word weights for this search. With None, the index's own `weights` are used.
        exclude : iterable of ids, or list of lists of ids, default=None
            The ids to leave out of every answer, or a list of such ids for each query.

        Returns
        -------
        Hits
            The `ids` and `scores` of each query's photos, best first. Ties go to the lowest id.
        """
        check_integer("k", k)
        given = self._checked(X)
        excluded = exclusions(exclude, len(given))
        hits = Hits()
        if not self.n_photos:
            return Hits([[] for _ in excluded], [[] for _ in excluded])

        index = copy(self)  # which other threads' changes do not reach
        segment_list = index.segment_list_

        def best(queries: Queries, rows: slice) -> list[Ranking]:
            return best_photos(index.scores(queries, weights), segment_list, k, excluded[rows])

        for rankings in index.map_queries(best, given):
            hits.ids.extend(segment_list.ids_at(ranking.rows) for ranking in rankings)
            hits.scores.extend(ranking.scores.clip(max=1).tolist() for ranking in rankings)
        return hits

    def map_queries[Result](
        self, work: Callable[[Queries, slice], Result], given: Bags | SparseRows, n_views: int = 1
    ) -> Iterator[Result]:
        """Apply a function to the queries, in batches that fit the device's memory.

        This is a building block of `search` and of `ImageSearch`. It does not check its input.

        Parameters
        ----------
        work : callable
            It is called as ``work(queries, rows)``, with a batch as `Queries` on the device and the
            slice of `given` that the batch came from.
        given : Bags or SparseRows
            All the queries.
        n_views : int, default=1
            The number of rows of scores that `work` holds for each query, which the size of a batch
            allows for.

        Returns
        -------
        iterator
            The result of `work` for each batch, in order.
        """
        device = self._device_for(given)

        def queries_of(part: Bags | SparseRows) -> Queries:
            if isinstance(part, SparseRows):
                return self._normalised(Postings.plain(part.to(device)))
            return self._quantised(part.whole(device), self.n_assignments)

        query_bytes = _BYTES_PER_SCORE * n_views * int(self.segment_list_.edges[-1])
        query_bytes += _BYTES_PER_QUERY_VALUE * given.numel() // max(len(given), 1)
        return map_chunks(
            lambda rows: work(queries_of(given[rows]), rows), len(given), query_bytes, device
        )

    def scores(self, queries: Queries, weights: str | Array = None) -> Tensor:
        """Score a batch of queries against every stored photo.

        This is a building block of `search` and of `ImageSearch`.

        Parameters
        ----------
        queries : Queries
            A batch of queries, as `map_queries` provides it.
        weights : {"idf", "equal"} or array-like of shape (n_words,), default=None
            The word weights. With None, the index's own `weights` are used.

        Returns
        -------
        torch.Tensor of shape (n_queries, n_stored)
            The scores, on the queries' device and not yet capped at 1. There is a column for each
            row of `segment_list_`, and those of removed photos are zero.
        """
        segment_list, entries = self.segment_list_, queries.postings.entries
        words, device = entries.columns.cpu(), entries.device
        multiply = self.score_ == "cosine"
        factors = self._word_weights(words, self.weights if weights is None else weights)
        factors = to_device(factors, device) ** (2 if multiply else 1)
        own = factors * entries.values ** (2 if multiply else 1)
        own = own if queries.is_own is None else own * queries.is_own
        factors = (
            factors / entries.with_values(own).row_sums().clamp(min=1e-300)[entries.rows]
        ).float()
        agreement = self.hamming_.agreement_on(device)
        # A scan uses one thread for each query. For a few queries, segments are shared out too.
        segments, parts = segment_list.segments, [factors] * len(segment_list.segments)

        def scan(start: int, stop: int) -> None:
            for place in range(start, stop):
                parts[place] = segments[place].scores(
                    queries.postings, words, factors, agreement, multiply
                )

        list_length = segment_list.n_entries / len(segment_list.frequencies)
        operations = len(factors) * (8 * list_length + _OPERATIONS_TO_FIND_A_LIST * len(segments))
        are_few = len(entries) <= _FEW_QUERIES and factors.is_cpu
        split_over_threads(scan, len(segments), operations * are_few)
        scores = torch.cat([factors.new_empty(len(entries), 0), *parts], dim=1)
        return scores.index_fill_(1, to_device(segment_list.removed, device), 0)

    def _holds(self, bags: Bags, row: int) -> bool:
        """Tell whether one bag is the photo at this row. Another device may round a few apart."""
        ours = self._quantised(self._checked(bags).whole(CPU), 1).postings  # type: ignore[union-attr]
        theirs = self.segment_list_.photos_at(np.array([row]))
        if ours.entries.numel() != theirs.entries.numel() or not ours.entries.numel():
            return ours.entries.numel() == theirs.entries.numel()
        is_same = (ours.entries.columns == theirs.entries.columns) & (
            hamming(ours.codes, theirs.codes) <= _BITS_OF_ROUNDING
        )
        return bool(is_same.float().mean() >= _SHARE_OF_THE_SAME) and ours.frames.equal(
            theirs.frames
        )

    def _state_to_store(self) -> dict[str, Any]:
        with lock_of(self):
            if self.__sklearn_is_fitted__() and len(self.segment_list_.removed):
                self.segment_list_ = self.segment_list_.erased()
            return super()._state_to_store()

    def _check_loaded(self) -> None:
        normals = self.hamming_.normals
        _, n_bits = normals.shape
        check_intact(n_bits in range(0, 257, 64) and normals.dtype == torch.float32, "the codes")
        self.segment_list_.check(n_bits)

    def _word_weights(self, words: Tensor, weights: str | Array) -> Tensor:
        frequencies = self.segment_list_.frequencies
        if not isinstance(weights, str):
            given = as_weights(weights, len(frequencies), words.device)
            return given[words % len(given)].double()
        if check_choice("weights", weights, ["idf", "equal"]) == "idf":
            return idf(frequencies.index_select(0, words), len(self.segment_list_))
        return torch.ones_like(words, dtype=torch.float64)

    def _checked(self, X: Bags | Array) -> Bags | SparseRows:
        bags = as_bags(X)
        if (bags is None) != (self.codebook is None):
            raise InputError(
                "an index takes histograms or, if it was given a fitted codebook, Bags"
            )
        given = as_histograms(X) if bags is None else bags
        if self.__sklearn_is_fitted__():
            self._check_like_the_indexed(given)
        return given

    def _check_like_the_indexed(self, given: Bags | SparseRows) -> None:
        if isinstance(given, SparseRows):
            if given.n_columns != (n_words := len(self.segment_list_.frequencies)):
                raise InputError(
                    f"these histograms have {given.n_columns} words and the index has {n_words}: "
                    "encode them with the index's own vocabulary"
                )
        elif self._codebook_digest() != self.codebook_digest_:
            raise InputError(
                "the codebook has changed since photos were indexed with its words: "
                "start a new index"
            )
        elif self.codebook is None or self.codebook.vocabulary_.words.vectors.shape != (
            len(self.segment_list_.frequencies),
            len(self.hamming_.normals),
        ):
            raise DamagedModelError("its index does not fit its codebook")
        elif len({given.frame_columns, self.frame_columns_} - {None}) > 1:
            raise InputError(
                f"the index has positions of {self.frame_columns_} columns and these bags "
                f"{given.frame_columns}: give the same"
            )

    def _start(self, given: Bags | SparseRows) -> SegmentList:
        """Record the settings that stored entries depend on, and return an empty segment list."""
        if isinstance(given, SparseRows):
            n_words, n_dims, n_bits = given.n_columns, 1, 0
        else:
            assert self.codebook is not None
            self.codebook._check_fitted()
            self.codebook = copy(self.codebook)  # it keeps these words if the original is refitted
            n_words, n_dims = self.codebook.vocabulary_.words.vectors.shape
            n_bits = self.n_bits
        self.frame_columns_ = given.frame_columns if isinstance(given, Bags) else None
        self.score_, self.codebook_digest_ = self.score, self._codebook_digest()
        self.hamming_ = HammingEmbedding.draw(
            n_dims, n_bits, common_generator(as_generator(self.random_state))
        )
        frequencies = torch.zeros(n_words, dtype=torch.int32, device=CPU)
        return SegmentList((), np.empty(0, np.int64), frequencies)

    def _codebook_digest(self) -> str | None:
        return None if self.codebook is None else self.codebook.vocabulary_.fingerprint

    def _batches(self, given: Bags | SparseRows) -> Iterator[Postings]:
        """Yield the photos in batches, each small enough to build a segment from in memory."""
        room = holding_budget(CPU)
        if isinstance(given, SparseRows):
            size = int(room / 16 // max(given.mean_length, 1)) + 1
            for start in range(0, len(given), size):
                histograms = given[start : start + size].to(CPU)
                yield self._normalised(Postings.plain(histograms)).postings
            return
        held: list[Postings] = []
        parts = given.map_chunks(
            lambda chunk: self._quantised(chunk, 1).postings.to(CPU), self._device_for(given)
        )
        with stage("indexing", len(given)) as advance:
            for part in counted(parts, advance):
                if 2 * sum(each.nbytes for each in held) > room:
                    yield Postings.stack(held)
                    held = []
                held.append(part)
        yield Postings.stack(held)

    def _quantised(self, chunk: Chunk, n_assignments: int) -> Queries:
        assert self.codebook is not None
        return self._normalised(*self.hamming_.postings(chunk, self.codebook, n_assignments))

    def _normalised(self, postings: Postings, is_own: Tensor | None = None) -> Queries:
        entries, order = postings.entries, 2 if self.score_ == "cosine" else 1

        def scaled(rows: slice) -> Tensor:
            part, first = entries[rows], int(entries.offsets[rows.start])
            powers = part.values.double() ** order
            if is_own is not None:
                powers *= is_own[first : first + len(powers)]
            return (
                part.values / (part.with_values(powers).row_sums() ** (1 / order))[part.rows]
            ).float()

        values = in_chunks(scaled, len(entries), 64 * entries.mean_length, entries.device)
        return Queries(
            Postings(entries.with_values(values), postings.codes, postings.frames), is_own
        )


def exclusions(exclude: Iterable[Any] | None, n_queries: int) -> list[list[Id]]:
    """Return, for each query, the list of ids to leave out."""
    if isinstance(exclude, list | tuple) and any(
        isinstance(item, list | tuple | set) for item in exclude
    ):
        check_one_each("lists of ids to exclude", exclude, n_queries)
        return [as_ids(item) for item in exclude]
    return [as_ids([] if exclude is None else exclude)] * n_queries
