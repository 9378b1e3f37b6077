"""The upkeep of a search engine's photos: indexing, adding, removing and following a folder."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np

from codebooklearn.bags import Bags
from codebooklearn.codebooks.base import Codebook, usual_size
from codebooklearn.codebooks.graph import GraphCodebook
from codebooklearn.core.arrays import Integers, as_generator
from codebooklearn.core.checks import check_intact, check_one_each
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import is_fitted, unfrozen
from codebooklearn.core.locks import lock_of
from codebooklearn.core.progress import stage
from codebooklearn.core.sampling import draw_rows
from codebooklearn.data.folders import PathLike, absolute
from codebooklearn.data.stamps import STATUS, contents_of, no_stamps, stamps_of
from codebooklearn.features.extractor import Extractor
from codebooklearn.features.keypoints import Keypoints, KeypointSIFT
from codebooklearn.matching.ids import Id, as_ids
from codebooklearn.matching.index import InvertedIndex
from codebooklearn.matching.objects import learn_known_object
from codebooklearn.matching.segment_list import check_distinct
from codebooklearn.matching.vector_store import PART_SIZE
from codebooklearn.models.base import DENSE_FEATURES, ImageModel, Photos
from codebooklearn.models.kinds import Encoded, KindIndex
from codebooklearn.models.syncing import (
    Changes,
    IndexedFiles,
    after_moving,
    common_folder,
    compare,
    moved_with,
)

_KIND_SAMPLE = 200  # the number of photos from which the encoding of kinds is learnt
_OUTGROWN = 4  # a vocabulary is learnt again once the photos call for this many times its words


class PhotoCollection(ImageModel):
    """The base class of `ImageSearch`, which holds everything that changes the index."""

    saved_fields = (
        "index_",
        "kind_index_",
        "n_added_",
        "objects_",
        "folder_",
        "saved_in_",
        "changes_",
    )
    default_features = KeypointSIFT()
    default_codebook = GraphCodebook(paths=4, samples_per_word=24, n_iterations=3)
    n_bits: int
    n_assignments: int
    kinds: bool
    index_: InvertedIndex
    kind_index_: KindIndex | None
    objects_: dict[str, dict[str, Any]]
    folder_: str | None
    saved_in_: str | None
    changes_: dict[str, int] | None
    _has_removed_photos = False  # if so, saving deletes a run's report, which may show them

    @property
    def codebook_(self) -> Codebook:
        """The fitted codebook, which the index holds."""
        assert self.index_.codebook is not None
        return self.index_.codebook

    def fit(
        self, images: Photos, tags: Sequence[Any] | None = None, ids: Iterable[Id] | None = None
    ) -> Self:
        """Learn a codebook from the photos, and index them.

        With a fitted or saved `codebook`, there may be no photos, and the index starts empty.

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
            A distinct id for each photo. None means `str(path)` for a file, the `names` of `Bags`
            that have them, and a running number for any other photo.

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
        stamps = _stamps(photos, names)
        if not len(photos) and self._has_given_words():
            features, bags = self._new_extractor(), Bags([])
            features._pin()
        else:
            features, bags = self._training_bags(photos)  # type: ignore[assignment]
        index = self._new_index(self._fit_codebook(bags, tags, usual_size(int(bags.counts.sum()))))
        has_kinds = self.kinds and len(bags)
        self.kind_index_ = (
            self._new_kind_index(features, photos, bags, names, tags) if has_kinds else None
        )
        _index(index, bags, names, stamps)
        self.features_, self.index_, self.skipped_ = features, index, bags.problems
        self.n_added_, self.objects_, self.saved_in_, self.changes_ = len(bags), {}, None, None
        self.folder_ = common_folder(IndexedFiles.of(index.segment_list_).ids)
        return self

    def add(
        self, images: Photos, ids: Iterable[Id] | None = None, tags: Sequence[Any] | None = None
    ) -> Self:
        """Index more photos, without changing the codebook.

        A photo that the index already holds, with the same id and content, is passed over. Another
        photo under a used id is an error. A model that has a fitted or saved `codebook` need not be
        fitted first.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        ids : iterable of str or int, default=None
            An id for each photo. None means what it does for `fit`.
        tags : sequence of length n_images, default=None
            A list of tags for each photo, as for `fit`. They may be new ones, and they replace
            those of a photo that is passed over.

        Returns
        -------
        ImageSearch
            The model itself.
        """
        self._start_if_words_are_given()
        photos, tags = self._new_photos(images, tags, "tags")
        given_ids = None if ids is None else as_ids(ids)
        if tags is not None:
            check_one_each("lists of tags", tags, len(photos))
        with lock_of(self):
            names, index = _names(photos, given_ids, self.n_added_), copy(self.index_)
        new, stamps = self._new_among(photos, names, index)
        bags = self._new_bags(new_photos := _subset(photos, new))
        vectors = (
            list(self._kind_vectors(self.kind_index_, new_photos, bags)) if self.kind_index_ else []
        )
        with lock_of(self):  # another thread may have taken the running numbers meanwhile
            names, kind_index = _names(photos, given_ids, self.n_added_), self.kind_index_
            if kind_index:
                batches = [(new[rows].tolist(), own) for rows, own in vectors]
                kind_index = kind_index.with_photos(batches, names, tags)
            _index(self.index_, bags, [names[row] for row in new], stamps[new])
            self.kind_index_, self.n_added_ = kind_index, self.n_added_ + len(photos)
            self.skipped_ = {int(new[row]): problem for row, problem in bags.problems.items()}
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
            self._drop(names := as_ids(ids))
            self._rename_examples(dict.fromkeys(names))
        if self.cache and self.features_ is not None:
            self.features_._forget([name for name in names if isinstance(name, str)], self.cache)
        return self

    def sync(self, folder: PathLike | None = None) -> Self:
        """Bring the index in line with a folder of photos, and with the folders below it.

        New and changed photos are described, and deleted ones are removed. A photo that was renamed
        or moved is recognised by its content, and is not described again. Photos that were added
        from elsewhere are left alone. If the photos call for four times as many visual words as the
        model chose for itself, it learns its vocabulary and its known objects again.

        If it fails, the model stays as it was. `changes_` counts what it did.

        Parameters
        ----------
        folder : str or path-like, default=None
            The folder that was indexed, a part of it, or its new place. None means `folder_`. Each
            photo's id becomes its path, starting with this folder as it is given.

        Returns
        -------
        ImageSearch
            The model itself.

        Raises
        ------
        InputError
            If the folder is missing or empty, or does not seem to be the one that was indexed.
        """
        self._start_if_words_are_given()
        self._check_fitted()
        with lock_of(self):
            with stage("listing"):
                changes = compare(self.index_.segment_list_, self.folder_, folder)
            synced = copy(self)
            synced.index_ = copy(self.index_)
            synced._apply(changes)
            self.__dict__.update(vars(synced))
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
        others = None if negatives is None else as_ids(negatives)
        rng = common_generator(as_generator(self.random_state))
        known = learn_known_object(segment_list, examples, others, rng, self.device)
        with lock_of(self):
            self.index_.segment_list_.locate(examples)  # another thread may have removed one
            self.objects_ = self.objects_ | {str(name): known}
        return self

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

    def _before_saving_in(self, folder: Path) -> None:
        if is_fitted(self):
            paths = IndexedFiles.of(self.index_.segment_list_).ids
            self.saved_in_ = str(absolute(folder)) if any(map(os.path.isabs, paths)) else None

    def _after_loading_from(self, folder: Path) -> None:
        if not is_fitted(self) or self.saved_in_ in (None, home := str(absolute(folder))):
            return
        files = IndexedFiles.of(self.index_.segment_list_)
        paths, rows = [*files.ids, self.folder_ or ""], np.arange(len(files.ids))
        *new_ids, new_folder = after_moving(paths, moved_with(files, str(self.saved_in_), home))
        rows = rows[np.not_equal(new_ids, files.ids)]
        self._relabel({files.ids[row]: new_ids[row] for row in rows}, files.stamps[rows])
        self._rename_examples(dict(zip(files.ids, new_ids, strict=True)))
        self.folder_ = new_folder or None

    def _has_given_words(self) -> bool:
        codebook = self._stage("codebook", self.codebook)
        return codebook is not None and is_fitted(unfrozen(codebook))

    def _start_if_words_are_given(self) -> None:
        with lock_of(self):
            if not is_fitted(self) and self._has_given_words():
                self.fit([])

    def _new_among(
        self, photos: list[Any] | Bags, names: list[Id], index: InvertedIndex
    ) -> tuple[Integers, Integers]:
        """Return the rows of the photos that the index lacks, and the stamps of all of them."""
        check_distinct(names)
        segment_list, earlier = index.segment_list_, no_stamps(len(names))
        held = np.flatnonzero((rows := segment_list.find(names)) >= 0)
        earlier[held] = segment_list.stamps_at(rows[held])
        stamps = _stamps(photos, names, earlier)
        for row, old, new in zip(
            held, *map(contents_of, (earlier[held], stamps[held])), strict=True
        ):
            # Without the hashes of two files, a photo is known by its descriptors.
            if old and new:
                is_same = old == new
            else:
                is_same = index._holds(self._new_bags(_subset(photos, [row])), rows[row])
            if not is_same:
                raise InputError(
                    f"{names[row]!r} is already in the index, as another photo: remove it first, "
                    "use another id, or sync its folder"
                )
        return np.flatnonzero(rows < 0), stamps

    def _apply(self, changes: Changes) -> None:
        store = self.kind_index_ and self.kind_index_.store_
        new_ids: dict[Id, Id | None] = {
            **changes.kept,
            **changes.edited,
            **dict.fromkeys(changes.removed),
        }
        tags = {
            new_ids.get(name, name): own
            for name, own in (zip(store.ids, store.tags, strict=True) if store else ())
        }
        # Changed photos are about as rich in descriptors as those that are indexed.
        segment_list = self.index_.segment_list_
        n_photos = len(segment_list) + len(changes.added) - len(changes.removed)
        n_descriptors = segment_list.n_entries * n_photos // max(len(segment_list), 1)

        if changes.removed or changes.edited:
            self._drop([*changes.removed, *changes.edited])
        stamps = np.array([changes.stamps[path] for path in changes.kept.values()], np.int64)
        self._relabel(changes.kept, stamps.reshape(-1, 5))
        self._rename_examples(new_ids)
        new, self.skipped_ = [*changes.edited.values(), *changes.added], {}
        if is_relearnt := self._has_outgrown_its_words(n_descriptors):
            self._relearn([*map(str, self.index_.ids), *new], tags)
        elif new:
            self.add(new, tags=[tags.get(path) for path in new])
        unreadable = [
            path
            for path, row in zip(new, self.index_.segment_list_.find(new), strict=True)
            if row < 0
        ]
        self._rename_examples(dict.fromkeys(unreadable))
        counts = changes.counts()
        counts["added"] -= len(set(unreadable) & set(changes.added))
        self.folder_, self.changes_ = changes.folder, counts | {"relearnt": int(is_relearnt)}

    def _has_outgrown_its_words(self, n_descriptors: int) -> bool:
        given = unfrozen(self._stage("codebook", self.codebook, self.default_codebook))
        if is_fitted(given) or given.n_words is not None:  # its user has chosen the size
            return False
        if usual_size(n_descriptors) < _OUTGROWN * (
            self.codebook_.n_words or self.codebook_.n_words_
        ):
            return False
        paths = IndexedFiles.of(self.index_.segment_list_).ids
        if n_lost := self.index_.n_photos - sum(map(os.path.isfile, paths)):
            warnings.warn(
                f"the collection has outgrown its vocabulary, but {n_lost:,} of its photos are not "
                "files that can be described again: train a new index",
                stacklevel=4,
            )
        return not n_lost

    def _relearn(self, paths: list[str], tags: Mapping[Id | None, list[str]]) -> None:
        """Fit the model again with its own features, and learn its known objects again."""
        features, objects, n_added = self.features, self.objects_, self.n_added_
        self.features, paths = self._extractor, sorted(paths, key=Path)
        self.fit(paths, [tags.get(path) for path in paths] if any(tags.values()) else None)
        self.features, self.objects_, self.n_added_ = features, objects, max(n_added, len(paths))
        self._rename_examples(dict.fromkeys(paths[row] for row in self.skipped_))
        for name, known in self.objects_.items():
            if 2 <= len(known["examples"]) < self.index_.n_photos:
                self.learn_object(name, known["examples"], known.get("negatives") or None)
            else:  # the examples that are left can still join a query
                no_weights = {key: known[key][:0] for key in ("words", "weights")}
                self.objects_ = self.objects_ | {name: known | no_weights}

    def _drop(self, ids: list[Id]) -> None:
        self.index_.remove(ids)
        self.kind_index_ = self.kind_index_ and self.kind_index_.without(ids)
        self._has_removed_photos = True

    def _relabel(self, new_ids: Mapping[Id, Id], stamps: Integers) -> None:
        if new_ids:
            segment_list = self.index_.segment_list_
            rows = segment_list.locate(list(new_ids))
            self.index_.segment_list_ = segment_list.relabelled(rows, [*new_ids.values()], stamps)
            self.kind_index_ = self.kind_index_ and self.kind_index_.renamed(new_ids)

    def _rename_examples(self, new_ids: Mapping[Any, Id | None]) -> None:
        """Rename the photos that objects were learnt from, and forget those that become None."""

        def renamed(ids: list[Id]) -> list[Id]:
            return [new for name in ids if (new := new_ids.get(name, name)) is not None]

        self.objects_ = {
            name: known
            | {key: renamed(known[key]) for key in ("examples", "negatives") if key in known}
            for name, known in self.objects_.items()
        }

    def _new_kind_index(
        self,
        features: Extractor | None,
        photos: list[Any] | Bags,
        bags: Bags,
        names: list[Id],
        tags: Any,
    ) -> KindIndex:
        """Learn how to encode photos. Keypoints say little of a kind, so dense SIFT stands in."""
        readable = np.setdiff1d(np.arange(len(bags)), list(bags.problems))
        rng = common_generator(as_generator(self.random_state))
        rows = readable[draw_rows(len(readable), _KIND_SAMPLE, rng)]
        sample, own, dense = bags[np.union1d(rows, bags.counts.argmax())], None, None
        if isinstance(features, Keypoints) and not isinstance(photos, Bags):
            own = self._stage("features", None, DENSE_FEATURES)
            sample = own.transform([photos[row] for row in rows])
            dense = sample if len(rows) == len(photos) else None
        index = KindIndex(device=self.device, random_state=self.random_state)
        index.start(sample[sample.counts > 0] if sample.counts.any() else sample, own)
        return index.with_photos(self._kind_vectors(index, photos, bags, dense), names, tags)

    def _kind_vectors(
        self, index: KindIndex, photos: list[Any] | Bags, bags: Bags, dense: Bags | None = None
    ) -> Iterator[Encoded]:
        """Encode the readable photos, a few at a time. `dense` spares describing them again."""
        if index.features_ is not None and isinstance(photos, Bags):
            return  # these are keypoints, and the pixels are gone
        source, skipped = bags if index.features_ is None else dense or photos, bags.problems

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

    def _new_index(self, codebook: Codebook | None) -> InvertedIndex:
        return InvertedIndex(
            codebook,
            score="cosine",
            n_bits=self.n_bits,
            n_assignments=self.n_assignments,
            device=self.device,
            random_state=self.random_state,
        )


def _index(index: InvertedIndex, bags: Bags, names: list[Id], stamps: Integers) -> None:
    readable = np.setdiff1d(np.arange(len(bags)), list(bags.problems))
    index._add(bags[readable], [names[photo] for photo in readable], stamps[readable])


def _stamps(photos: list[Any] | Bags, names: list[Id], earlier: Integers | None = None) -> Integers:
    """Stamp the files. One whose id is not its path is not followed, so only its content counts."""
    if isinstance(photos, Bags):
        return no_stamps(len(photos))
    stamps = stamps_of(photos, earlier)
    for row in np.flatnonzero(stamps.any(1)):
        stamps[row, STATUS] *= names[row] == str(photos[row])
    return stamps


def _subset(photos: list[Any] | Bags, rows: Any) -> list[Any] | Bags:
    return (
        photos[np.asarray(rows, np.int64)]
        if isinstance(photos, Bags)
        else [photos[row] for row in rows]
    )


def _names(photos: list[Any] | Bags, ids: Iterable[Id] | None, first: int) -> list[Id]:
    if ids is None and isinstance(photos, Bags):
        ids = photos.names
    if ids is None:
        given = [None] * len(photos) if isinstance(photos, Bags) else photos
        ids = [
            str(image) if isinstance(image, str | os.PathLike) else first + row
            for row, image in enumerate(given)
        ]
    check_one_each("ids", names := as_ids(ids), len(photos))
    return names
