"""A model that learns from tagged photos where each tag is in a photo."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator

from codebooklearn.bags import Bag, Bags, check_positions
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Seed, as_generator, as_numpy
from codebooklearn.core.checks import check_choice, check_integer, check_number
from codebooklearn.core.dense import gather
from codebooklearn.core.devices import CPU
from codebooklearn.core.distributed import common_generator, on_rank_zero
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.progress import counted, stage
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import USUAL_LANDMARKS
from codebooklearn.data.images import ImageLike
from codebooklearn.data.labels import LETTER_CASES, as_known, merge_spellings
from codebooklearn.encoders.bag_of_words import BagOfWords
from codebooklearn.encoders.base import Encoder
from codebooklearn.encoders.fisher import FisherVectors
from codebooklearn.encoders.vlad import VLAD
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.features.extractor import Extractor, Folder
from codebooklearn.features.neural import DINOv2
from codebooklearn.localization.affinity import Affinities
from codebooklearn.localization.colours import colour_histograms
from codebooklearn.localization.result import Localization
from codebooklearn.localization.scorer import MOST_PHOTOS, CellScorer
from codebooklearn.metrics import average_precision
from codebooklearn.models.base import ImageModel, Photos, is_auto, lacks_codebook
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook
from codebooklearn.supervision.correlation import first_synonyms
from codebooklearn.supervision.embedding import TagEmbedding
from codebooklearn.supervision.propagator import LabelPropagator
from codebooklearn.supervision.tagger import Tagger
from codebooklearn.supervision.tags import Tags, tag_name

# A tag that the user names needs only this share of `threshold` to compete for pixels.
_SHARE_IF_NAMED = 1 / 3
# Suggestions are ranked by probability over frequency to this power, as a rare tag says more.
_RARITY_BONUS = 0.3


@register("localize")
class TagLocalizer(ImageModel):
    """Says which tags a photo has and where each one is, after training on photo-level tags alone.

    A tagger gives the probability of each tag from the photo as a whole. Multiple-instance learning
    gives a score for each tag at each place. The tags that the photo probably has then compete with
    each other and with the background, and the masks are fitted to the photo's edges.

    A stage that is given as an estimator is cloned before it is fitted. To use a stage that is
    already fitted, wrap it in scikit-learn's `FrozenEstimator`; a fitted codebook needs no
    wrapping.

    Parameters
    ----------
    features : Extractor, callable or str, default=None
        What computes the local descriptors: an extractor, its registered name, or a function that
        takes one RGB array and returns descriptors or a (descriptors, positions) tuple. The
        descriptors must have positions. None means `DenseSIFT((8, 16, 32), colour=True,
        min_side=320, max_side=320)`.
    codebook : Codebook, str or path-like, default=None
        The vocabulary of visual words: a codebook, the name of a registered codebook or preset, or
        the path of a saved codebook or model. A fitted or saved codebook is used as it is. None
        means `WeaklySupervisedCodebook()`. A codebook whose `n_words` is None gets one word for
        every 200 descriptors, up to 1,000. A network's tokens need no words, so for those it is
        fitted only if you choose a `propagator` or an `encoder`.
    propagator : LabelPropagator or str, default=None
        If given, as an estimator or a registered name, the maps come from the label propagation of
        Cao et al. instead of from multiple-instance learning. Every tag that is asked for then
        competes. It cannot be frozen. A codebook with ``propagation="paper"`` implies one.
    encoder : Encoder or str, default=None
        What turns a photo into the vector from which its tags are predicted, as an estimator or a
        registered name. One without a codebook gets the model's, if it can use that. None means
        `FisherVectors`, or `VLAD` for a network's tokens, with a codebook of their own.
    threshold : float, default=0.3
        The probability from which a photo is said to have a tag. The default is near the best for
        F1. It can be changed after fitting.
    smoothing : float, default=0.045
        How far places of one colour agree on their tag, as half the standard deviation of a
        Gaussian. With a propagator, it is the standard deviation with which heat maps are smoothed.
        It is a fraction of the photo's longer side, from 0.005 to 1.
    layout : float, default=1.0
        How much a patch's position counts besides its appearance, from 0 to 1. Position tells the
        model, for example, that sky is near the top, and that tagged things are seldom at the edge.
        It is not used with a network's tokens, unless there is a propagator.
    n_patches : int, default=1000000
        The largest number of training patches to which a propagator passes the tags. They are
        drawn at random.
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
        The WordNet synset that was chosen for each tag, or None for a tag that WordNet lacks or
        whose sense is doubtful. It is empty if the codebook or propagator does not use WordNet.
    synonyms_ : ndarray of shape (n_tags,)
        For each tag, the index of the first tag with the same sense. Such tags share their masks.
    tagger_ : Tagger or None
        What gives the tags' probabilities. It learns from at most 5,000 photos.
    scorer_ : CellScorer or Affinities
        What scores the places of a photo. A `CellScorer` learns from at most 2,000 photos.
    features_ : Extractor or None
        The extractor. It is None if the model was fitted on `Bags` and `features` was not set.
    codebook_ : Codebook
        The fitted codebook, or the encoder's if no other was needed.
    encoder_ : Encoder
        The fitted encoder.
    embedding_ : TagEmbedding or None
        What suggests tags in a model that version 0.1.0 trained, which has no `tagger_`.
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
    >>> localizer.predict(images[:1]) == [sorted(tags[0])]
    True
    >>> localizer.segment(images[0]).shape
    (192, 256)
    """

    saved_fields = (
        "codebook_",
        "encoder_",
        "tagger_",
        "embedding_",
        "scorer_",
        "tags_",
        "tag_counts_",
        "senses_",
        "synonyms_",
    )
    default_features = DenseSIFT((8, 16, 32), colour=True, min_side=320, max_side=320)
    default_codebook = WeaklySupervisedCodebook()
    tagger_: Tagger | None
    embedding_: TagEmbedding | None
    scorer_: CellScorer | Affinities

    def __init__(
        self,
        *,
        features: Extractor | Callable[..., Any] | str | None = None,
        codebook: Codebook | Folder | None = None,
        propagator: LabelPropagator | str | None = None,
        encoder: Encoder | str | None = None,
        threshold: float = 0.3,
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
        self.threshold = threshold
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
        own = [BagOfWords(levels=0, power=0.5), DINOv2(precision="float32")]
        return [*super()._preferred_stages(), *own]

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter of the model or of one of its stages is invalid."""
        super().check_settings()
        check_number("threshold", self.threshold, 0.01, 1)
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
            confines each of its tags to a (left, top, right, bottom) box, to a list of boxes, or to
            a mask of shape (height, width). A photo is taken to lack the tags that it is not given.
            None takes the tags from the frame or data set in `images`.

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
        filled = np.flatnonzero(bags.counts)
        if not any(table[filled].of_photos):
            raise InputError(
                "no tagged photo has any features: use larger photos with some texture"
            )
        _check_positions(bags[int(filled[0])])

        propagator, codebook = self._chosen_propagator(), None
        if propagator is not None or not bags.are_tokens or not is_auto(self.encoder):
            codebook = self._fit_codebook(bags, tags, min(1000, int(bags.counts.sum()) // 200))
        with stage("tagging"):
            examples = table.sample(filled, USUAL_LANDMARKS, rng)
            encoder, tagger = self._fit_tagger(bags[examples], table[examples], codebook, rng)
        codebook = codebook or encoder.codebook_
        with stage("localisation"):
            if propagator is None:
                rule = self._default_propagator(codebook)._rule_for(table, CPU)
                senses, synonyms = rule.senses, first_synonyms(rule.correlation, len(table.names))
                examples = table.sample(filled, MOST_PHOTOS, rng)
                chosen, merged = bags[examples], table[examples].merged(synonyms)
                device = self._device_for(chosen)
                self.scorer_ = on_rank_zero(
                    lambda: CellScorer.fit(chosen, merged, codebook, self.layout, device, rng)
                )
            else:
                sample = bags.sample(self.n_patches, rng)
                self.scorer_ = Affinities.fit(sample, tags, len(table.names), codebook, propagator)
                senses, synonyms = propagator.senses_, np.arange(len(table.names))
        self.tags_, self.tag_counts_ = table.names, table.counts()
        self.senses_, self.synonyms_ = senses, synonyms
        self.encoder_, self.tagger_, self.embedding_ = encoder, tagger, None
        self.features_, self.codebook_, self.skipped_ = features, codebook, bags.problems
        return self

    def predict(self, images: Photos) -> list[list[str]]:
        """Say which tags each photo has.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.

        Returns
        -------
        list of list of str
            For each photo, the tags whose probability reaches `threshold`, in the order of `tags_`.
            The list can be empty, and is so for a photo that was skipped.
        """
        check_number("threshold", self.threshold, 0.01, 1)
        has_tag = self.predict_proba(images) >= self.threshold
        return [[self.tags_[tag] for tag in np.flatnonzero(row)] for row in has_tag]

    def predict_proba(self, images: Photos) -> NDArray[np.float64]:
        """Estimate the probability that each photo has each tag, as calibrated on held-out photos.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.

        Returns
        -------
        ndarray of shape (n_images, n_tags)
            A probability for each of `tags_`. A skipped photo gets NaN. One that is a flat colour
            or pure noise gets zeros, unless tagged training photos were like that.
        """
        return self._probabilities(images, {})

    def segment(
        self,
        image: ImageLike | Bag,
        among: Sequence[str] | None = None,
        *,
        are_present: bool = False,
    ) -> NDArray[np.int32]:
        """Give each pixel of a photo the tag that it shows, if any.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors from `bag_of`.
        among : sequence of str, default=None
            The tags that may be given, as for `locate`. None means those that `predict` finds.
        are_present : bool, default=False
            Whether the photo is known to have the tags in `among`, and no others.

        Returns
        -------
        ndarray of shape (height, width)
            The index in `tags_` of each pixel's tag, or -1 for none.
        """
        located = self._locate(self.bag_of(image), among, are_present, only_competing=True)
        return located.label_map({name: number for number, name in enumerate(self.tags_)})

    def locate(
        self,
        image: ImageLike | Bag,
        among: Sequence[str] | None = None,
        max_side: int | None = None,
        *,
        are_present: bool = False,
    ) -> Localization:
        """Locate several tags in one photo at once.

        The tags that `predict` finds compete for the pixels. So does a tag in `among` if its
        probability reaches a third of `threshold`. Any other tag gets an empty mask.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors from `bag_of`.
        among : sequence of str, default=None
            The tags to look for. None means all of `tags_`.
        max_side : int, default=None
            The largest length, in pixels, of the longer side of the heat maps and masks. None gives
            them the size of the photo.
        are_present : bool, default=False
            Whether the photo is known to have the tags in `among`, and no others. Exactly those
            then compete.

        Returns
        -------
        Localization
            An object whose `heatmap`, `mask` and `boxes` methods answer for any of these tags.
        """
        located = self._locate(self.bag_of(image), among, are_present)
        return located if max_side is None else located.within(max_side)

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
            Other tags that the photo may have, as for `locate`.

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
            Other tags that the photo may have, as for `locate`.

        Returns
        -------
        ndarray of shape (height, width)
            Values from 0 to 1. They exceed 0.5 where the tag is more likely than every other tag
            and than the background. They are all 0 if the photo is judged not to have the tag.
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
            Other tags that the photo may have, as for `locate`.

        Returns
        -------
        list of tuple of int
            The (left, top, right, bottom) of each connected region where the mask exceeds 0.5, in
            pixels of the original photo, largest first. Regions that cover less than 1% of the
            photo are left out.
        """
        return self._locate_one(image, tag, among).boxes(tag)

    def suggest_tags(self, image: ImageLike | Bag, k: int = 5) -> list[str]:
        """Suggest a fixed number of tags for a photo, whether or not any is likely.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors from `bag_of`.
        k : int, default=5
            The largest number of tags to return.

        Returns
        -------
        list of str
            The tags, best first. Of two that are about as likely, the rarer is better, as it says
            more. The list is empty if the photo is blank.
        """
        k, bag = check_integer("k", k), self.bag_of(image)
        if not (len(bag) if self.tagger_ is None else self.tagger_.can_tag(Bags([bag]))[0]):
            return []
        return [str(tag) for tag in self._rankings(Bags([bag]))[0, :k]]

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
        rankings = self._rankings(photos)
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
        _check_positions(bag)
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

    def _default_propagator(self, codebook: Any) -> LabelPropagator:
        is_weak = isinstance(codebook, WeaklySupervisedCodebook)
        propagator: LabelPropagator = codebook._propagator() if is_weak else LabelPropagator()
        return propagator

    def _chosen_propagator(self) -> LabelPropagator | None:
        """Return the given propagator, or that of a codebook with the paper's rule."""
        implied = self._default_propagator(unfrozen(self._stage("codebook", self.codebook)))
        stage = self._stage(
            "propagator", self.propagator, implied if implied.rule == "paper" else None
        )
        if isinstance(stage, FrozenEstimator):
            raise InputError("a propagator works on the training photos, so it cannot be frozen")
        propagator: LabelPropagator | None = stage
        return propagator

    def _fit_tagger(
        self, bags: Bags, tags: Tags, codebook: Codebook | None, rng: np.random.Generator
    ) -> tuple[Encoder, Tagger]:
        encoder = self._stage(
            "encoder", self.encoder, VLAD() if bags.are_tokens else FisherVectors()
        )
        if lacks_codebook(encoder):
            if is_auto(self.encoder) or not isinstance(codebook, encoder.codebook_kind):
                codebook = self._stage("codebook", None, encoder.default_codebook)
                codebook.n_words = encoder._usual_words(bags)
            encoder.codebook = codebook
        encoder = unfrozen(
            encoder.fit(bags, [[tags.names[tag] for tag in own] for own in tags.of_photos])
        )
        vectors, colours = (
            encoder.encode(bags),
            None if bags.are_tokens else colour_histograms(bags),
        )
        device = self._device_for(vectors)
        return encoder, Tagger.fit(
            vectors, colours, encoder.similarity, tags.indicators(), bags.is_blank, device, rng
        )

    def _probabilities(self, images: Photos, problems: dict[int, str]) -> NDArray[np.float64]:
        """Return what `predict_proba` does, and add the skipped photos to `problems`."""
        photos, _ = self._new_photos(images)
        if (tagger := self.tagger_) is None:
            raise InputError(
                "predicting tags needs what version 0.1.0 did not save: train the model again"
            )

        def of_batch(bags: Bags, _: int) -> list[NDArray[np.float64]]:
            vectors = self.encoder_.encode(bags)
            colours = None if tagger.colours is None else colour_histograms(bags)
            chances = tagger.probabilities(vectors, colours, self._device_for(vectors))
            return [chances * tagger.can_tag(bags)[:, None]]

        with stage("tagging", len(photos)) as advance:
            chances = np.concatenate(
                [*counted(self._map_batches(of_batch, photos, problems), advance)]
            )
        chances[list(problems)] = np.nan
        return chances

    def _rankings(self, photos: list[Any] | Bags) -> NDArray[np.str_]:
        """Return all the tags for each photo, in the order in which they are suggested."""
        if self.embedding_ is None:
            scores = self.predict_proba(photos) / self.tag_counts_**_RARITY_BONUS
        else:
            parts = self._map_batches(lambda bags, _: [self.encoder_.encode(bags)], photos, {})
            scores = as_numpy(self.embedding_.tag_scores(gather(parts)))
        return np.take(self.tags_, np.argsort(-scores, axis=1, kind="stable"))

    def _locate_one(
        self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None
    ) -> Localization:
        self.tag_numbers([tag])
        return self.locate(
            image, None if among is None else [tag, *([among] if isinstance(among, str) else among)]
        )

    def _locate(
        self, bag: Bag, among: Sequence[str] | None, are_present: bool, only_competing: bool = False
    ) -> Localization:
        asked = self.tag_numbers(self.tags_ if among is None else among)
        if not asked or (are_present and among is None):
            raise InputError(
                "among names no tag: give at least one" + ", or None for all" * (not are_present)
            )
        names, device = [self.tags_[tag] for tag in asked], self._device_for(bag.descriptors)
        if isinstance(self.scorer_, Affinities):
            smoothed = self.scorer_.maps(
                bag, self.codebook_, asked, self.layout, self.smoothing, device
            )
            return Localization.of_all(dict(zip(names, as_numpy(smoothed), strict=True)), bag.size)
        if not len(bag):
            return Localization.of_all(dict.fromkeys(names, np.zeros((1, 1), np.float32)), bag.size)

        # Tags with one sense are one thing to the scorer, and the photo has it if it has any of
        # them.
        meanings = self.synonyms_[asked]
        own = (
            np.isin(np.arange(len(self.tags_)), asked)
            if are_present
            else self.predict_proba(Bags([bag]))[0]
        )
        presence = np.bincount(self.synonyms_, own, len(own)).clip(max=1)
        limits = np.full(len(own), check_number("threshold", self.threshold, 0.01, 1))
        limits[meanings] *= 1 if among is None else _SHARE_IF_NAMED
        competing = np.flatnonzero(presence >= limits)
        others = meanings[:0] if only_competing else np.setdiff1d(meanings, competing)
        chunk = Bags([bag]).whole(device)
        maps = as_numpy(
            self.scorer_.maps(
                chunk, self.codebook_, presence, competing, others, self.layout, 2 * self.smoothing
            )
        )
        grids = dict(zip([*competing.tolist(), -1, *others.tolist()], maps, strict=True))
        pairs = list(zip(names, meanings.tolist(), strict=True))
        return Localization(
            {name: grids[meaning] for name, meaning in pairs if meaning in grids},
            tuple(name for name, meaning in pairs if meaning in competing),
            np.max([grids[each] for each in [-1, *np.setdiff1d(competing, meanings)]], axis=0),
            bag.size,
            bag.size,
        )


def _check_positions(bag: Bag) -> None:
    check_positions(bag.frames, "localising", torch.tensor(bag.size, device=bag.frames.device))
