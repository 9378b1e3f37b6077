"""A model that learns from tagged photos where each tag is in a photo."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from torch import Tensor

from codebooklearn.bags import Bag, Bags, check_positions
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Seed, as_generator, as_histograms, as_numpy, as_tensor
from codebooklearn.core.checks import check_choice, check_integer, check_number
from codebooklearn.core.dense import gather
from codebooklearn.core.devices import CPU
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.progress import stage
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import draw_rows
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.data.images import ImageLike
from codebooklearn.data.labels import LETTER_CASES, as_known, merge_spellings
from codebooklearn.encoders.bag_of_words import BagOfWords
from codebooklearn.encoders.base import Encoder
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.features.extractor import Extractor, Folder
from codebooklearn.metrics import average_precision
from codebooklearn.models.base import ImageModel, Photos, lacks_codebook
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook
from codebooklearn.supervision.embedding import TagEmbedding
from codebooklearn.supervision.heatmaps import Localization, smoothed
from codebooklearn.supervision.propagator import LabelPropagator
from codebooklearn.supervision.tags import Tags, tag_name

_WORDS_PER_PATCH = 3
# A photo is divided into zones: rows by height, and rings by distance from the middle column.
_ROWS, _RINGS = 6, 3
_ZONE_PRIOR = 20  # added to each zone's patch count, so that a rare tag is not tied to one zone
_MOST_EXAMPLES = 5000  # the largest number of photos from which tag suggestions are learnt
_BACKGROUND = 0.3  # the affinity of "none of these tags", where an average word has 1


@register("localize")
class TagLocalizer(ImageModel):
    """Finds where each tag is in a photo, after training on photo-level tags alone.

    Training propagates each photo's tags to its patches. From those, the model learns which visual
    words indicate each tag, and in which zones of a photo the tag tends to be. It can then draw
    heat maps, masks and boxes, and suggest tags for a new photo.

    A stage that is given as an estimator is cloned before it is fitted. To use a stage that is
    already fitted, wrap it in scikit-learn's `FrozenEstimator`; a fitted codebook needs no
    wrapping.

    Parameters
    ----------
    features : Extractor, callable or str, default=None
        What computes the local descriptors: an extractor, its registered name, or a function that
        takes one RGB array and returns descriptors or a (descriptors, positions) tuple. The
        descriptors must have positions. None means `DenseSIFT((8, 16, 32), colour=True,
        max_side=320)`.
    codebook : Codebook, str or path-like, default=None
        The vocabulary of visual words: a codebook, the name of a registered codebook or preset, or
        the path of a saved codebook or model. A fitted or saved codebook is used as it is. None
        means `WeaklySupervisedCodebook()`. A codebook whose `n_words` is None gets one word for
        every 200 descriptors, up to 1,000.
    propagator : LabelPropagator or str, default=None
        What propagates the photos' tags to their patches, as an estimator or a registered name. It
        cannot be frozen. None means a `LabelPropagator`, which takes its settings from the codebook
        if that is a `WeaklySupervisedCodebook`.
    encoder : Encoder or str, default=None
        What turns a photo into the vector from which tags are suggested, as an estimator or a
        registered name. None means `BagOfWords(levels=0, power=0.5)`.
    smoothing : float, default=0.045
        The standard deviation of the Gaussian that smooths heat maps, as a fraction of the photo's
        longer side, from 0.005 to 1.
    layout : float, default=1.0
        How much a patch's position counts besides its appearance, from 0 to 1. Position tells the
        model, for example, that sky is near the top, and that tagged things are seldom at the edge.
        Use 0 for aerial or microscope pictures.
    n_patches : int, default=1000000
        The largest number of training patches to which tags are propagated. They are drawn at
        random.
    letter_case : {"auto", "keep", "merge"}, default="auto"
        What to do with tags that differ only in letter case. "merge" gives them their commonest
        spelling, with a warning. So does "auto", but it raises an error for single letters.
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
    tags_ : list of str
        The sorted tags of the training photos.
    tag_counts_ : ndarray of shape (n_tags,)
        The number of training photos that have each tag.
    senses_ : dict of str to str or None
        The WordNet synset that the propagator chose for each tag, or None for a tag that WordNet
        lacks or whose sense is doubtful. It is empty if the propagator does not use WordNet.
    affinity_ : Tensor of shape (n_words, n_tags)
        How strongly each visual word indicates each tag. A value above 1 is evidence for the tag.
    zone_affinity_ : Tensor of shape (18, n_tags)
        The same for each zone of a photo. The zones are 6 rows, each divided into 3 bands by the
        distance from the photo's vertical centre line.
    features_ : Extractor or None
        The extractor. It is None if the model was fitted on `Bags` and `features` was not set.
    codebook_ : Codebook
        The fitted codebook.
    encoder_ : Encoder
        The fitted encoder.
    embedding_ : TagEmbedding
        The stage that scores tags for `suggest_tags`. It learns from at most 5,000 photos.
    skipped_ : dict of int to str
        The reason why each skipped training photo could not be read, by the photo's index.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> from codebooklearn.data.demo import compose_scenes
    >>> scenes = compose_scenes(9)
    >>> images, tags = [scene.pixels for scene in scenes], [scene.tags for scene in scenes]
    >>> localizer = cl.TagLocalizer(codebook=cl.KMeansCodebook(30)).fit(images, tags)
    >>> localizer.tags_
    ['brick', 'cat', 'cup', 'grass', 'gravel', 'rocket']
    >>> localizer.heatmap(images[0], "cat").shape
    (192, 256)
    >>> len(localizer.suggest_tags(images[0], k=2))
    2
    """

    saved_fields = (
        "codebook_",
        "encoder_",
        "embedding_",
        "tags_",
        "tag_counts_",
        "senses_",
        "affinity_",
        "zone_affinity_",
    )
    default_features = DenseSIFT((8, 16, 32), colour=True, max_side=320)
    default_codebook = WeaklySupervisedCodebook()
    default_encoder = BagOfWords(levels=0, power=0.5)

    def __init__(
        self,
        *,
        features: Extractor | Callable[..., Any] | str | None = None,
        codebook: Codebook | Folder | None = None,
        propagator: LabelPropagator | str | None = None,
        encoder: Encoder | str | None = None,
        smoothing: float = 0.045,
        layout: float = 1.0,
        n_patches: int = 1_000_000,
        letter_case: str = "auto",
        cache: Folder | None = None,
        skip_unreadable: bool = False,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.features = features
        self.codebook = codebook
        self.propagator = propagator
        self.encoder = encoder
        self.smoothing = smoothing
        self.layout = layout
        self.n_patches = n_patches
        self.letter_case = letter_case
        self.cache = cache
        self.skip_unreadable = skip_unreadable
        self.device = device
        self.random_state = random_state

    @classmethod
    def _preferred_stages(cls) -> list[Any]:
        return [*super()._preferred_stages(), cls.default_encoder]

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter of the model or of one of its stages is invalid."""
        super().check_settings()
        check_number("smoothing", self.smoothing, 0.005, 1)
        check_number("layout", self.layout, 0, 1)
        check_integer("n_patches", self.n_patches)
        check_choice("letter_case", self.letter_case, LETTER_CASES)

    def fit(self, images: Photos, tags: Sequence[Any] | None = None) -> Self:
        """Learn the appearance and the usual position of each tag from tagged photos.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        tags : sequence of length n_images, default=None
            For each photo, a list of tags, one tag, or None. A photo can instead have a dict that
            confines each of its tags to a (left, top, right, bottom) box or to a mask of shape
            (height, width). None takes the tags from the frame or data set in `images`.

        Returns
        -------
        TagLocalizer
            The fitted model itself.
        """
        self.check_settings()
        photos, tags = self._training_photos(images, tags, "tags")
        if tags is None:
            raise InputError("fitting requires y to be passed, but the target y is None: give tags")
        rng = common_generator(as_generator(self.random_state))
        typed = Tags.read(tags, len(photos)).required()
        tags = typed.respelt(merge_spellings(typed.occurrences(), self.letter_case))
        table = Tags.read(tags, len(photos))
        features, bags = self._training_bags(photos)
        codebook = self._fit_codebook(bags, tags, min(1000, int(bags.counts.sum()) // 200))

        with stage("propagation"):
            self._propagate(bags.sample(self.n_patches, rng), tags, table, codebook)
        with stage("tag suggestions"):
            tagged = np.flatnonzero([bool(own) for own in table.of_photos] & (bags.counts > 0))
            examples = tagged[draw_rows(len(tagged), _MOST_EXAMPLES, rng)]
            names = [[table.names[tag] for tag in table.of_photos[photo]] for photo in examples]
            encoder = self._stage("encoder", self.encoder, self.default_encoder)
            if lacks_codebook(encoder) and isinstance(codebook, encoder.codebook_kind):
                encoder.codebook = codebook
            self.encoder_ = unfrozen(encoder.fit(bags[examples], names))
            self.embedding_ = TagEmbedding(
                similarity=self.encoder_.similarity,
                device=self.device,
                random_state=self.random_state,
            ).fit(self.encoder_.encode(bags[examples]), names)
        self.tag_counts_ = np.bincount(
            [tag for own in table.of_photos for tag in own], minlength=len(table.names)
        )
        self.tags_ = table.names
        self.features_, self.codebook_, self.skipped_ = features, codebook, bags.problems
        return self

    def locate(
        self,
        image: ImageLike | Bag,
        among: Sequence[str] | None = None,
        max_side: int | None = None,
    ) -> Localization:
        """Locate several tags in one photo at once.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors from `bag_of`.
        among : sequence of str, default=None
            The tags that compete for each patch. Name those that the photo has, if you know them.
            None means all of `tags_`.
        max_side : int, default=None
            The largest length, in pixels, of the longer side of the heat maps and masks. None gives
            them the size of the photo.

        Returns
        -------
        Localization
            An object whose `heatmap`, `mask` and `boxes` methods answer for any of these tags.
        """
        numbers = self.tag_numbers(self.tags_ if among is None else among)
        if not numbers:
            raise InputError("among names no tag: give at least one, or None for all")
        bag = self.bag_of(image)
        grids = smoothed(bag, self._shares(bag, numbers), self.smoothing)
        longest = max(bag.size) if max_side is None else check_integer("max_side", max_side)
        scale = min(1, longest / max(bag.size))
        height, width = (max(1, round(scale * length)) for length in bag.size)
        return Localization(
            {self.tags_[tag]: grid for tag, grid in zip(numbers, grids, strict=True)},
            bag.size,
            (height, width),
        )

    def heatmap(
        self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None = None
    ) -> NDArray[np.float32]:
        """Estimate the probability that each pixel shows a tag.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors from `bag_of`.
        tag : str
            The tag to look for.
        among : sequence of str, default=None
            The tags that compete with `tag` for each patch. Name those that the photo has, if you
            know them. None means all of `tags_`.

        Returns
        -------
        ndarray of shape (height, width)
            Probabilities from 0 to 1, at the size of the photo.
        """
        return self._locate_one(image, tag, among).heatmap(tag)

    def mask(
        self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None = None
    ) -> NDArray[np.float32]:
        """Compute a soft mask of the pixels that show a tag.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors from `bag_of`.
        tag : str
            The tag to look for.
        among : sequence of str, default=None
            The tags that compete with `tag` for each patch. Name those that the photo has, if you
            know them. None means all of `tags_`.

        Returns
        -------
        ndarray of shape (height, width)
            Values from 0 to 1. They exceed 0.5 where the tag is more likely than every other tag
            and than the background.
        """
        return self._locate_one(image, tag, among).mask(tag)

    def boxes(
        self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None = None
    ) -> list[tuple[int, int, int, int]]:
        """Find a bounding box for each region that shows a tag.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors from `bag_of`.
        tag : str
            The tag to look for.
        among : sequence of str, default=None
            The tags that compete with `tag` for each patch. Name those that the photo has, if you
            know them. None means all of `tags_`.

        Returns
        -------
        list of tuple of int
            The (left, top, right, bottom) of each connected region where the mask exceeds 0.5, in
            pixels of the original photo, largest first. Regions that cover less than 1% of the
            photo are left out.
        """
        return self._locate_one(image, tag, among).boxes(tag)

    def suggest_tags(self, image: ImageLike | Bag, k: int = 5) -> list[str]:
        """Suggest the tags that a photo most likely has.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors from `bag_of`.
        k : int, default=5
            The largest number of tags to return.

        Returns
        -------
        list of str
            The tags, most likely first. The list is empty if the photo has no descriptors.
        """
        k, bag = check_integer("k", k), self.bag_of(image)
        if not len(bag):
            return []
        scores = as_numpy(self.embedding_.tag_scores(self.encoder_.encode(Bags([bag])))[0])
        return [self.embedding_.tags_[tag] for tag in np.argsort(-scores, kind="stable")[:k]]

    def score(self, images: Photos, tags: Sequence[Any] | None = None) -> float:
        """Measure how well the model suggests each photo's own tags.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        tags : sequence of length n_images, default=None
            The true tags of each photo, in any form that `fit` takes. None takes them from the
            frame or data set in `images`.

        Returns
        -------
        float
            The average precision of each photo's ranking of the tags, averaged over the photos that
            have at least one tag.
        """
        photos, tags = self._new_photos(images, tags, "tags")
        table = Tags.read([None] * len(photos) if tags is None else tags, len(photos)).required()
        parts = self._map_batches(lambda bags, _: [self.encoder_.encode(bags)], photos, {})
        scores = as_numpy(self.embedding_.tag_scores(gather(parts)))
        rankings = np.array(self.embedding_.tags_)[np.argsort(-scores, axis=1, kind="stable")]
        names = as_known(table.names, self.tags_)
        precisions = [
            average_precision(ranking, {names[tag] for tag in own})
            for ranking, own in zip(rankings, table.of_photos, strict=True)
            if own
        ]
        return float(np.mean(precisions))

    def bag_of(self, image: ImageLike | Bag) -> Bag:
        """Compute a photo's descriptors once, for use in several calls.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo. A `Bag` is checked for positions and returned as it is.

        Returns
        -------
        Bag
            The descriptors, which the methods for one photo accept instead of the image.
        """
        self._check_fitted()
        bag = image if isinstance(image, Bag) else self._extractor.transform([image])[0]
        check_positions(bag.frames, "localising", torch.tensor(bag.size, device=bag.frames.device))
        return bag

    def tag_numbers(self, tags: Sequence[str]) -> list[int]:
        """Look up the indices of tags in `tags_`.

        Parameters
        ----------
        tags : sequence of str
            The tags to look up. An unknown tag raises `InputError`.

        Returns
        -------
        list of int
            The index of each distinct tag, in the order given.
        """
        self._check_fitted()
        numbers = {name: number for number, name in enumerate(self.tags_)}
        typed = map(tag_name, [tags] if isinstance(tags, str) else tags)
        names = dict.fromkeys(as_known(typed, self.tags_))
        return [numbers[check_choice("tag", name, numbers)] for name in names]

    def _propagate(
        self, sample: Bags, tags: Sequence[Any], table: Tags, codebook: Codebook
    ) -> None:
        """Propagate the tags to patches, and learn each tag's affinity to words and to zones."""
        patches = sample.whole(CPU)
        check_positions(patches.frames, "localising", patches.sizes)
        is_weak = isinstance(codebook, WeaklySupervisedCodebook)
        default = codebook._propagator() if is_weak else LabelPropagator()
        propagator = self._stage("propagator", self.propagator, default)
        if isinstance(propagator, FrozenEstimator):
            raise InputError("a propagator works on the training photos, so it cannot be frozen")
        labels = as_histograms(propagator.fit_predict(sample, tags, codebook))
        self.affinity_ = as_tensor(propagator.affinity_, "affinity_").float()
        self.senses_ = propagator.senses_
        shapes = (len(labels), labels.n_columns), tuple(self.affinity_.shape)
        if shapes != (
            (len(patches.frames), len(table.names)),
            (codebook.n_words_, len(table.names)),
        ):
            raise InputError(
                "a propagator must give patches x tags, and an affinity_ of words x tags"
            )

        zones = _zones(patches.frames[:, :2] / patches.sizes[patches.image_index].flip(1))
        shape = (_ROWS * _RINGS, len(table.names))
        seen = SparseRows.from_entries(zones[labels.rows], labels.columns, shape, labels.values)
        counts = seen.dense() + _ZONE_PRIOR
        self.zone_affinity_ = counts / counts.sum(0) / (counts.sum(1, keepdim=True) / counts.sum())

    def _locate_one(
        self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None
    ) -> Localization:
        self.tag_numbers([tag])
        return self.locate(
            image, None if among is None else [tag, *([among] if isinstance(among, str) else among)]
        )

    def _affinities(self, bag: Bag, tags: list[int]) -> Tensor:
        """Return each patch's affinity to each tag, from its visual words and its zone."""
        device = self._device_for(bag.descriptors)
        words = self.codebook_.assign_softly(to_device(bag.descriptors, device), _WORDS_PER_PATCH)
        looks = kept_on(self.affinity_, device)[:, tags][words].mean(1)
        places = kept_on(self.zone_affinity_, device)[:, tags][
            _zones(_relative_positions(bag, device))
        ]
        return looks * places**self.layout

    def _shares(self, bag: Bag, tags: list[int]) -> Tensor:
        """Return the probability of each tag for each patch, with shape (n_patches, n_tags).

        The rest of the probability goes to the background, which is most likely at the photo's
        edge.
        """
        affinities = self._affinities(bag, tags)
        outwardness = 4 * (_relative_positions(bag, affinities.device) - 0.5).square().sum(
            1, keepdim=True
        )
        background = _BACKGROUND * (self.layout * (outwardness - 0.6)).exp()
        return affinities / (affinities.sum(1, keepdim=True) + background)


def _relative_positions(bag: Bag, device: torch.device) -> Tensor:
    """Return the positions as fractions of the photo's width and height."""
    return to_device(bag.positions / bag.frames.new_tensor(bag.size[::-1]), device)


def _zones(places: Tensor) -> Tensor:
    rows = (places[:, 1] * _ROWS).long().clamp(0, _ROWS - 1)
    return rows * _RINGS + ((places[:, 0] - 0.5).abs() * 2 * _RINGS).long().clamp(max=_RINGS - 1)
