"""An image classifier that is trained on labelled photos."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, clone

from codebooklearn.bags import Bag, Bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.kmeans import KMeansCodebook
from codebooklearn.codebooks.mixture import GaussianMixtureCodebook
from codebooklearn.core.arrays import Array, Integers, Seed, as_classes, as_generator, as_numpy
from codebooklearn.core.checks import check_choice, check_integer, check_number, check_one_each
from codebooklearn.core.dense import Rows, gather, stack
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.locks import lock_of
from codebooklearn.core.progress import counted, stage
from codebooklearn.core.registry import register
from codebooklearn.data.images import ImageLike
from codebooklearn.data.labels import LETTER_CASES, as_known, merged_labels
from codebooklearn.encoders.base import Encoder
from codebooklearn.features.extractor import Extractor, Folder
from codebooklearn.matching import external
from codebooklearn.matching.calibration import Calibration, Scores
from codebooklearn.matching.classifiers import IntersectionClassifier
from codebooklearn.matching.copies import are_copies
from codebooklearn.matching.familiarity import Familiarity, signs_of
from codebooklearn.models.base import DENSE_FEATURES, ImageModel, Photos, lacks_codebook
from codebooklearn.models.candidates import HISTOGRAMS, Stages, candidates, new_encoder
from codebooklearn.models.explaining import evidence_map
from codebooklearn.models.selection import Selection, select
from codebooklearn.similarity import similarity_named
from codebooklearn.weights.base import WordWeights
from codebooklearn.weights.fixed import EqualWeights
from codebooklearn.weights.learning import CodewordWeights


class _Encoded(NamedTuple):
    vectors: Rows  # after weighting
    is_blank: NDArray[np.bool_]
    problems: dict[int, str]


@dataclass(frozen=True)
class Predictions:
    """The result of `ImageClassifier.classify`, with one row for each image.

    Parameters
    ----------
    labels : ndarray of shape (n_images,)
        The predicted class of each image, or None for an image that was skipped.
    scores : ndarray of shape (n_images, n_classes)
        The score of each class, in the order of the model's `classes_`. Higher is more likely. The
        row of a skipped image is NaN.
    problems : dict of int to str
        The reason why each skipped image could not be read, by the image's index.
    probabilities : ndarray of shape (n_images, n_classes)
        What `predict_proba` gives. They are NaN for a model that version 0.1.0 trained.
    is_known : ndarray of shape (n_images,)
        False where the answer is "none of these": the image is blank, is noise, was skipped, or is
        less familiar than `known_share` of the held-out training photos.
    is_copy : ndarray of shape (n_images,)
        Whether the image is one of the training photos that the model keeps, or a copy of one.
    """

    labels: NDArray[Any]
    scores: NDArray[np.float64]
    problems: dict[int, str]
    probabilities: NDArray[np.float64]
    is_known: NDArray[np.bool_]
    is_copy: NDArray[np.bool_]


@register("classify")
class ImageClassifier(ClassifierMixin, ImageModel):  # type: ignore[misc]
    """Classifies photos by their visual words.

    The model computes local descriptors, learns a codebook of visual words, and encodes each photo
    as one vector. It then weights the words and trains a classifier. By default, the weighting and
    the classifier are chosen by cross-validation on the training photos.

    A stage that is given as an estimator is cloned before it is fitted. To use a stage that is
    already fitted, wrap it in scikit-learn's `FrozenEstimator`; a fitted codebook needs no
    wrapping.

    Parameters
    ----------
    features : Extractor, callable or str, default=None
        What computes the local descriptors: an extractor, its registered name, or a function that
        takes one RGB array and returns descriptors or a (descriptors, positions) tuple. None means
        `DenseSIFT(colour=True, min_side=128, max_side=320)`.
    codebook : Codebook, str or path-like, default=None
        The vocabulary of visual words: a codebook, the name of a registered codebook or preset, or
        the path of a saved codebook or model. A fitted or saved codebook is used as it is. None
        means the encoder's own default. The encoder also sizes a codebook whose `n_words` is None.
    encoder : Encoder or str, default=None
        What turns each photo's descriptors into one vector, as an estimator or a registered name.
        An encoder without a codebook gets the model's. None means `FisherVectors`, or `VLAD` for
        features with a global descriptor, such as a network's. It means `BagOfWords` if you give
        any of the next three parameters, a codebook that is not a Gaussian mixture, idf weights, or
        the settings of Cai et al.
    levels : int, default=None
        For the default `BagOfWords`, the finest level of the spatial pyramid. Level l divides the
        photo into 2^l x 2^l cells, so 0 gives one histogram for the whole photo. None means 1.
    n_assignments : int, default=None
        For the default `BagOfWords`, the number of nearest visual words for which each descriptor
        is counted. None means 3.
    power : float, default=None
        For the default `BagOfWords`, the exponent, from 0 to 1, to which word counts are raised. A
        value below 1 reduces the influence of repeated textures. None means 0.5.
    weights : str or WordWeights, default="auto"
        How the visual words are weighted: "equal", "idf", "learnt", another registered name or
        preset, or an estimator. "auto" compares the first three, or for dense vectors the first and
        the third. It uses equal weights if the classifier is frozen or the encoder uses no
        codebook.
    classifier : str or scikit-learn classifier, default="auto"
        What classifies the weighted vectors: "ridge", "knn", another registered name or preset, or
        an estimator. "auto" compares the first two. An estimator with a precomputed kernel, such as
        an SVM, is given the encoder's similarities.
    n_folds : int, default=3
        The number of cross-validation folds, at least 3. Only enough of them are used to hold out
        about 1,500 photos or more. Copies of one photo share a fold.
    known_share : float, default=0.9
        The share of the photos of the known classes for which `is_known` should be True. A lower
        share rejects more unrelated photos. It can be changed after fitting.
    letter_case : {"auto", "keep", "merge"}, default="auto"
        What to do with labels that differ only in letter case. "merge" gives them their commonest
        spelling, with a warning. So does "auto", but it raises an error for the names of sibling
        folders and for single letters, where the case may be meant.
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
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    class_sizes_ : ndarray of shape (n_classes,)
        The number of training photos of each class.
    calibration_ : Calibration
        What corrects the scores of ridge and kNN for unequal class sizes, and turns scores into
        probabilities.
    familiarity_ : Familiarity
        What decides `is_known`.
    features_ : Extractor or None
        The extractor. It is None if the model was fitted on `Bags` and `features` was not set.
    codebook_ : Codebook or None
        The encoder's fitted codebook, or None if the encoder uses none.
    encoder_ : Encoder
        The fitted encoder.
    weights_ : WordWeights
        The chosen weighting, fitted on all training photos.
    classifier_ : classifier
        The chosen classifier, fitted on all training photos.
    learnt_weights_ : CodewordWeights or None
        The learnt weights: `weights_` if they were chosen, those of the last fold if another
        weighting won, and None if they were not tried.
    validation_ : list of dict
        One entry for each compared pair, with the keys "weights", "classifier", "accuracy" (the
        mean over the classes, on the held-out photos) and "chosen". It is empty if nothing was
        compared.
    held_out_ : ndarray of shape (n_held_out,)
        The indices of the training photos that were held out during cross-validation.
    held_out_scores_ : ndarray of shape (n_held_out, n_classes)
        The chosen pair's class scores for those photos.
    skipped_ : dict of int to str
        The reason why each skipped training photo could not be read, by the photo's index.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> from codebooklearn.data.demo import compose_scenes
    >>> scenes = compose_scenes(15)
    >>> images, labels = [scene.pixels for scene in scenes], [scene.label for scene in scenes]
    >>> classifier = cl.ImageClassifier(codebook=cl.KMeansCodebook(50), weights="idf")
    >>> classifier.fit(images[:12], labels[:12]).classes_.tolist()
    ['cat', 'cup', 'rocket']
    >>> classifier.predict(images[:3]).tolist()
    ['cat', 'cup', 'rocket']
    >>> classifier.classify(images[12:]).scores.shape
    (3, 3)
    """

    saved_fields = (
        "encoder_",
        "weights_",
        "classifier_",
        "classes_",
        "learnt_weights_",
        "validation_",
        "held_out_",
        "held_out_scores_",
        "class_sizes_",
        "calibration_",
        "familiarity_",
    )
    default_features = DENSE_FEATURES
    default_codebook = KMeansCodebook(n_words=None)
    calibration_: Calibration | None
    familiarity_: Familiarity | None

    def __init__(
        self,
        *,
        features: Extractor | Callable[..., Any] | str | None = None,
        codebook: Codebook | Folder | None = None,
        encoder: Encoder | str | None = None,
        levels: int | None = None,
        n_assignments: int | None = None,
        power: float | None = None,
        weights: str | WordWeights = "auto",
        classifier: str | ClassifierMixin = "auto",
        n_folds: int = 3,
        known_share: float = 0.9,
        letter_case: str = "auto",
        cache: Folder | None = None,
        skip_unreadable: bool = False,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.features = features
        self.codebook = codebook
        self.encoder = encoder
        self.levels = levels
        self.n_assignments = n_assignments
        self.power = power
        self.weights = weights
        self.classifier = classifier
        self.n_folds = n_folds
        self.known_share = known_share
        self.letter_case = letter_case
        self.cache = cache
        self.skip_unreadable = skip_unreadable
        self.device = device
        self.random_state = random_state

    @classmethod
    def _preferred_stages(cls) -> list[Any]:
        return [
            *super()._preferred_stages(),
            HISTOGRAMS,
            GaussianMixtureCodebook(None),
            CodewordWeights(prune=True),
        ]

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter of the model or of one of its stages is invalid."""
        super().check_settings()
        check_integer("n_folds", self.n_folds, 3)
        check_number("known_share", self.known_share, 0, 1)
        check_choice("letter_case", self.letter_case, LETTER_CASES)
        if lacks_codebook(encoder := new_encoder(self)):
            encoder.codebook = self._stage("codebook", self.codebook)
        elif self.codebook is not None and encoder.uses_codebook:
            raise InputError("the model and its encoder both have a codebook: give it to only one")
        encoder.check_settings()

    @property
    def codebook_(self) -> Codebook | None:
        """The encoder's fitted codebook, if it uses one."""
        codebook: Codebook | None = self.encoder_.codebook_
        return codebook

    def fit(self, images: Photos, labels: Array = None) -> Self:
        """Learn the codebook, the word weights and the classifier from labelled photos.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        labels : array-like of shape (n_images,), default=None
            The class of each photo. None takes the labels from the frame or data set in `images`.

        Returns
        -------
        ImageClassifier
            The fitted model itself.
        """
        self.check_settings()
        photos, labels = self._training_photos(images, labels, "label")
        labels = self._checked_labels(photos, labels)
        features, bags = self._training_bags(photos)
        problems, is_blank = bags.problems, bags.is_blank
        if problems and len(np.unique(np.delete(labels, list(problems)))) < 2:
            raise InputError(
                f"fewer than two classes have a readable photo: {next(iter(problems.values()))}"
            )
        readable = self._readable(bags, labels)
        bags, labels = bags[readable], labels[readable]

        if lacks_codebook(encoder := new_encoder(self, has_global=bags.n_global_dims > 0)):
            encoder.codebook = self._fit_codebook(
                bags, labels, encoder._usual_words(bags), encoder.default_codebook
            )
        encoder = unfrozen(encoder.fit(bags, labels))
        vectors = encoder.encode(bags)
        del bags  # the descriptors are not needed again, and take the most memory
        selection = self._select(vectors, labels, *candidates(self, encoder), encoder.similarity)
        self._adopt(selection, labels, _has_blank_class(is_blank[readable], labels))
        self.features_, self.encoder_, self.weights_ = features, encoder, selection.weights
        self.learnt_weights_, self.validation_ = selection.learnt_weights, selection.table
        self.held_out_, self.held_out_scores_ = readable[selection.held_out], selection.scores
        self.skipped_ = problems
        return self

    def add(self, images: Photos, labels: Array = None) -> Self:
        """Learn from more photos, of known classes or of new ones. Only these are described.

        The codebook and the word weights stay as they are. The classifier is fitted and calibrated
        again, on the new photos and on the training photos that it has kept.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        labels : array-like of shape (n_images,), default=None
            The class of each photo. None takes the labels from the frame or data set in `images`.

        Returns
        -------
        ImageClassifier
            The model itself. Its `held_out_` then lists those of the new photos that were held out.
        """
        photos, labels = self._new_photos(images, labels, "label")
        self._examples()  # a model that cannot take more is refused before any photo is described
        labels = self._checked_labels(photos, labels, self.classes_)
        bags = self._new_bags(photos)
        readable = self._readable(bags, labels)
        new = self.weights_.transform(self.encoder_.encode(bags[readable]))
        with lock_of(self):
            kept, kept_labels = self._examples()
            if len(kept) < self.class_sizes_.sum():
                warnings.warn(
                    f"the model has kept only {len(kept):,} of its {self.class_sizes_.sum():,} "
                    "training photos, and now learns from those and the new ones: for the best "
                    "accuracy, fit it again on all of them",
                    stacklevel=2,
                )
            all_labels = np.concatenate([kept_labels, labels[readable]])
            similarity = self.encoder_.similarity
            selection = self._select(
                stack([kept, new], new.device),
                all_labels,
                {"equal": EqualWeights(similarity=similarity, device=self.device)},
                {"kept": clone(self.classifier_)},
                similarity,
            )
            before = self.calibration_, self.familiarity_
            assert before[0] is not None and before[1] is not None
            has_blank_class = _has_blank_class(bags.is_blank[readable], labels[readable])
            self._adopt(selection, all_labels, has_blank_class or before[1].has_blank_class)
            if isinstance(self.weights_, CodewordWeights):
                # These weights were learnt from the photos that have now been held out, which makes
                # those look too easy. So the earlier sharpness and thresholds stay.
                self.calibration_ = replace(selection.calibration, sharpness=before[0].sharpness)
                self.familiarity_ = before[1]
            is_new = selection.held_out >= len(kept)
            self.held_out_ = readable[selection.held_out[is_new] - len(kept)]
            self.held_out_scores_, self.skipped_ = selection.scores[is_new], bags.problems
        return self

    def classify(self, images: Photos) -> Predictions:
        """Predict each photo's class, and say how sure that is and whether any class fits.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.

        Returns
        -------
        Predictions
            The `labels`, the `scores` and `probabilities` for each of `classes_`, `is_known`,
            `is_copy`, and the `problems` of skipped photos.
        """
        check_number("known_share", self.known_share, 0, 1)
        scores = self._scores(encoded := self._encoded(images))
        nearest, is_copy = None, np.zeros(len(scores), bool)
        if isinstance(self.classifier_, IntersectionClassifier) and len(scores):
            with stage("matching"):
                is_copy = are_copies(
                    nearest := self.classifier_._nearest_distances(encoded.vectors)
                )
        is_known = ~encoded.is_blank
        if self.familiarity_ is not None:
            signs = signs_of(scores, nearest)
            is_known = self.familiarity_.is_known(signs, encoded.is_blank, self.known_share)
        labels, probabilities = self._labels(encoded, scores), self._probabilities(encoded, scores)
        return Predictions(labels, scores, encoded.problems, probabilities, is_known, is_copy)

    def predict(self, images: Photos) -> NDArray[Any]:
        """Predict each photo's class.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.

        Returns
        -------
        ndarray of shape (n_images,)
            The predicted labels, with None for a photo that was skipped.
        """
        encoded = self._encoded(images)
        return self._labels(encoded, self._scores(encoded))

    def predict_proba(self, images: Photos) -> NDArray[np.float64]:
        """Estimate the probability of each class, as calibrated on held-out training photos.

        Every class is taken to be equally likely beforehand, however many training photos it had. A
        scikit-learn classifier that has probabilities of its own gives those.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.

        Returns
        -------
        ndarray of shape (n_images, n_classes)
            A row that sums to 1 for each photo, in the order of `classes_`. A skipped photo gets
            NaN.
        """
        self._check_calibrated("predict_proba")
        encoded = self._encoded(images)
        return self._probabilities(encoded, self._scores(encoded))

    def explain(
        self, image: ImageLike | Bag, label: Any = None, max_side: int | None = None
    ) -> NDArray[np.float32]:
        """Show which regions of a photo speak for a class.

        Parameters
        ----------
        image : path-like, PIL image, array or Bag
            One photo, or its descriptors with their positions.
        label : object, default=None
            One of `classes_`. None means the class with the highest score.
        max_side : int, default=None
            The largest length of the map's longer side. None gives it the size of the photo.

        Returns
        -------
        ndarray of shape (height, width)
            How much the class's lead falls without the descriptors around each pixel, from 0 to 1.
            A network's global descriptor cannot be taken apart, so only its patches count here.
        """
        self._check_fitted()
        names = [str(name) for name in self.classes_.tolist()]
        number = (
            None
            if label is None
            else names.index(check_choice("label", as_known([str(label)], names)[0], names))
        )
        bag = image if isinstance(image, Bag) else self._extractor.transform([image])[0]
        return evidence_map(bag, lambda bags: self._scores(self._encoded(bags)), number, max_side)

    def decision_function(self, images: Photos) -> NDArray[np.float64]:
        """Compute each photo's class scores, in the shape that scikit-learn expects.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.

        Returns
        -------
        ndarray of shape (n_images, n_classes) or (n_images,)
            A score for each of `classes_`. With two classes, there is one value for each photo: the
            score of the second class minus that of the first. A skipped photo gets NaN.
        """
        scores = self._scores(self._encoded(images))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def score(self, images: Photos, labels: Array = None) -> float:
        """Compute the accuracy on labelled photos.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.
        labels : array-like of shape (n_images,), default=None
            The true class of each photo. None takes the labels from the frame or data set in
            `images`.

        Returns
        -------
        float
            The fraction of photos that are classified correctly. A skipped photo counts as wrong.
        """
        photos, labels = self._new_photos(images, labels, "label")
        if labels is None:
            raise InputError("scoring needs labels: give one for each image")
        check_one_each("labels", truth := as_numpy(labels).ravel(), len(photos))
        pairs = zip(
            self.predict(photos).tolist(),
            as_known(truth.tolist(), self.classes_.tolist()),
            strict=True,
        )
        return float(np.mean([guess is not None and guess == label for guess, label in pairs]))

    def _checked_labels(
        self, photos: list[Any] | Bags, given: Array, known: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """Return a label for each photo, with spellings merged with each other and with `known`."""
        fewest = 2 if known is None else 1
        classes, numbers = as_classes(given, len(photos), fewest=fewest)
        labels = classes[numbers].tolist()
        if classes.dtype.kind == "U":
            are_folders = not isinstance(photos, Bags) and all(
                isinstance(photo, str | os.PathLike) and Path(photo).parent.name == name
                for photo, name in zip(photos, labels, strict=True)
            )
            labels = merged_labels(labels, self.letter_case, are_folders)
        if known is not None:
            labels = labels if self.letter_case == "keep" else as_known(labels, known.tolist())
            if any(isinstance(label, str) != (known.dtype.kind == "U") for label in labels):
                raise InputError(
                    f"the classes are such as {known[0].item()!r}: give labels of that type"
                )
        merged, numbers = as_classes(labels, len(photos), fewest=fewest)
        return merged[numbers].astype(
            merged.dtype if merged.dtype.kind == "U" or known is not None else classes.dtype
        )

    def _readable(self, bags: Bags, labels: NDArray[Any]) -> Integers:
        """Return the rows of the photos that could be read, and warn of a class that has none."""
        readable = np.setdiff1d(np.arange(len(bags)), list(bags.problems))
        for lost in np.setdiff1d(labels, labels[readable]).tolist():
            warnings.warn(f"no photo of {lost!r} can be read, so it is left out", stacklevel=3)
        return readable

    def _select(
        self,
        vectors: Rows,
        labels: NDArray[Any],
        weightings: Stages,
        rules: Stages,
        similarity: str,
    ) -> Selection:
        rng, device = common_generator(as_generator(self.random_state)), self._device_for(vectors)
        return select(
            vectors,
            labels,
            weightings,
            rules,
            self.n_folds,
            similarity_named(similarity),
            device,
            rng,
        )

    def _adopt(self, selection: Selection, labels: NDArray[Any], has_blank_class: bool) -> None:
        self.classes_, numbers, self.class_sizes_ = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        self.classifier_, self.calibration_ = selection.classifier, selection.calibration
        signs = signs_of(selection.scores, selection.nearest)
        self.familiarity_ = Familiarity.fit(signs, numbers[selection.held_out], has_blank_class)

    def _examples(self) -> tuple[Rows, NDArray[Any]]:
        """Return the weighted training vectors that the classifier has kept, with their labels."""
        rule = self.classifier_
        if not isinstance(rule, IntersectionClassifier):
            raise InputError(
                f"a {type(rule).__name__} keeps no training photos to add to: fit the model again "
                "on all the photos"
            )
        self._check_calibrated("adding photos")
        return rule.references_, rule.classes_[as_numpy(rule.labels_)]

    def _check_calibrated(self, purpose: str) -> None:
        self._check_fitted()
        if self.calibration_ is None:
            raise InputError(
                f"{purpose} needs what version 0.1.0 did not save: train the model again"
            )

    def _encoded(self, images: Photos) -> _Encoded:
        photos, _ = self._new_photos(images)
        problems: dict[int, str] = {}
        blanks = []

        def vectors_of_batches() -> Iterator[Rows]:
            for vectors, is_blank in self._map_batches(
                lambda bags, _: [(self.encoder_.encode(bags), bags.is_blank)], photos, problems
            ):
                blanks.append(is_blank)
                yield vectors

        with stage("encoding", len(photos)) as advance:
            weighted = self.weights_.transform(gather(counted(vectors_of_batches(), advance)))
        return _Encoded(weighted, np.concatenate(blanks), problems)

    def _scores(self, encoded: _Encoded) -> Scores:
        with stage("matching"):
            scores = as_numpy(external.class_scores(self.classifier_, encoded.vectors))
        scores[list(encoded.problems)] = np.nan
        return scores if self.calibration_ is None else self.calibration_.corrected(scores)

    def _labels(self, encoded: _Encoded, scores: Scores) -> NDArray[Any]:
        labels = self.classes_[external.best_classes(self.classifier_, encoded.vectors, scores)]
        if encoded.problems:
            labels = labels.astype(object)
            labels[list(encoded.problems)] = None
        return cast(NDArray[Any], labels)

    def _probabilities(self, encoded: _Encoded, scores: Scores) -> Scores:
        if (own := external.own_probabilities(self.classifier_, encoded.vectors)) is not None:
            return np.where(np.isnan(scores), np.nan, own)
        return (
            scores * np.nan
            if self.calibration_ is None
            else self.calibration_.probabilities(scores)
        )


def _has_blank_class(is_blank: NDArray[np.bool_], labels: NDArray[Any]) -> bool:
    """Tell whether many photos of some class are blank, so that a blank photo may be of it."""
    numbers = np.unique(labels, return_inverse=True)[1]
    return bool((np.bincount(numbers, is_blank) > np.bincount(numbers) / 4).any())
