"""An image classifier that is trained on labelled photos."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator

from codebooklearn.bags import Bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.kmeans import KMeansCodebook
from codebooklearn.core.arrays import Array, Integers, Seed, as_classes, as_generator, as_numpy
from codebooklearn.core.checks import check_choice, check_integer, check_one_each
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.progress import counted, stage
from codebooklearn.core.registry import register, registration_of
from codebooklearn.core.sparse import SparseRows
from codebooklearn.data.labels import LETTER_CASES, as_known, merged_labels
from codebooklearn.encoders.bag_of_words import BagOfWords
from codebooklearn.encoders.base import Encoder
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.features.extractor import Extractor, Folder
from codebooklearn.matching import external
from codebooklearn.matching.calibration import Calibration, balancing_weights
from codebooklearn.matching.classifiers import IntersectionClassifier
from codebooklearn.matching.knn import IntersectionKNN
from codebooklearn.matching.ridge import IntersectionRidge
from codebooklearn.models.base import ImageModel, Photos, lacks_codebook
from codebooklearn.models.selection import Comparison, best_pair, compare
from codebooklearn.similarity import similarity_named
from codebooklearn.weights.base import WordWeights
from codebooklearn.weights.learning import CodewordWeights

# The candidates that "auto" compares, simplest first. In a tie, the earlier one wins.
_COMPARED = {"weights": ("equal", "idf", "learnt"), "classifier": ("ridge", "knn")}
_MOST_WORDS = 2000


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
    """

    labels: NDArray[Any]
    scores: NDArray[np.float64]
    problems: dict[int, str]


@register("classify")
class ImageClassifier(ClassifierMixin, ImageModel):  # type: ignore[misc]
    """Classifies photos by their histograms of visual words.

    The model computes local descriptors, learns a codebook of visual words, and encodes each photo
    as a spatial pyramid of word counts. It then weights the words and trains a classifier. By
    default, the weighting and the classifier are chosen by cross-validation on the training photos.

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
        means k-means. A codebook whose `n_words` is None gets at most 2,000 words.
    encoder : Encoder or str, default=None
        What turns each photo's descriptors into one vector, as an estimator or a registered name.
        None means `BagOfWords` with the next three parameters, which must be left at their defaults
        if an encoder is given. An encoder without a codebook gets the model's.
    levels : int, default=1
        The finest level of the spatial pyramid. Level l divides the photo into 2^l x 2^l cells, so
        0 gives one histogram for the whole photo.
    n_assignments : int, default=3
        The number of nearest visual words for which each descriptor is counted.
    power : float, default=0.5
        The exponent, from 0 to 1, to which word counts are raised. A value below 1 reduces the
        influence of repeated textures.
    weights : str or WordWeights, default="auto"
        How the visual words are weighted: "equal", "idf", "learnt", another registered name or
        preset, or an estimator. "auto" compares the first three, except that it uses equal weights
        if the classifier is frozen or the encoder uses no codebook.
    classifier : str or scikit-learn classifier, default="auto"
        What classifies the weighted vectors: "ridge", "knn", another registered name or preset, or
        an estimator. "auto" compares the first two. An estimator with a precomputed kernel, such as
        an SVM, is given the encoder's similarities.
    n_folds : int, default=3
        The number of cross-validation folds, at least 3. Only enough of them are used to hold out
        about 1,500 photos or more. Copies of one photo share a fold.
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
    calibration_ : Calibration or None
        The correction of the scores for unequal class sizes. It is None for a classifier that is
        not ridge or kNN, which decides by itself.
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
        The chosen pair's class scores for those photos. It is empty if nothing was compared.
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
    )
    default_features = DenseSIFT(colour=True, min_side=128, max_side=320)
    default_codebook = KMeansCodebook(n_words=None)

    def __init__(
        self,
        *,
        features: Extractor | Callable[..., Any] | str | None = None,
        codebook: Codebook | Folder | None = None,
        encoder: Encoder | str | None = None,
        levels: int = 1,
        n_assignments: int = 3,
        power: float = 0.5,
        weights: str | WordWeights = "auto",
        classifier: str | ClassifierMixin = "auto",
        n_folds: int = 3,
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
        self.letter_case = letter_case
        self.cache = cache
        self.skip_unreadable = skip_unreadable
        self.device = device
        self.random_state = random_state

    @classmethod
    def _preferred_stages(cls) -> list[Any]:
        histograms = BagOfWords(**_histogram_settings(ImageClassifier()))
        return [*super()._preferred_stages(), histograms, CodewordWeights(prune=True)]

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter of the model or of one of its stages is invalid."""
        super().check_settings()
        check_integer("n_folds", self.n_folds, 3)
        check_choice("letter_case", self.letter_case, LETTER_CASES)
        if lacks_codebook(encoder := self._new_encoder()):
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
        given_classes, given = self._classes_of(photos, labels)
        features, bags = self._training_bags(photos)
        readable = np.setdiff1d(np.arange(len(bags)), list(bags.problems))
        if len(readable) < len(bags) and len(set(given[readable])) < 2:
            raise InputError(
                "fewer than two classes have a readable photo: "
                f"{next(iter(bags.problems.values()))}"
            )
        for lost in np.delete(given_classes, given[readable]).tolist():
            warnings.warn(f"no photo of {lost!r} can be read, so it is not a class", stacklevel=2)
        training, labels = bags[readable], given_classes[given[readable]]

        if lacks_codebook(encoder := self._new_encoder()):
            encoder.codebook = self._fit_codebook(training, labels, _MOST_WORDS)
        encoder = unfrozen(encoder.fit(training, labels))
        vectors, problems = encoder.encode(training), bags.problems
        del bags, training  # the descriptors are not needed again, and take the most memory
        held_out, self.held_out_scores_ = self._fit_matching(vectors, labels, encoder)
        self.held_out_ = readable[held_out]
        self.features_, self.encoder_ = features, encoder
        self.classes_, self.skipped_ = np.unique(labels), problems
        return self

    def classify(self, images: Photos) -> Predictions:
        """Predict each photo's class, and also return the scores and any skipped photos.

        Parameters
        ----------
        images : iterable of images, DataFrame, Dataset, DataLoader or Bags
            The photos, as paths, PIL images, or arrays of shape (height, width[, channels]); as a
            pandas frame with a column of paths; as a torch data set or loader; or as `Bags` of
            descriptors.

        Returns
        -------
        Predictions
            The `labels`, the `scores` for each of `classes_`, and the `problems` of skipped photos.
        """
        return self._classify(images)[0]

    def _classify(self, images: Photos) -> tuple[Predictions, SparseRows]:
        """Return the predictions, and the weighted vectors that they were made from."""
        photos, _ = self._new_photos(images)
        problems: dict[int, str] = {}
        parts = self._map_batches(lambda bags, _: [self.encoder_.encode(bags)], photos, problems)
        with stage("encoding", len(photos)) as advance:
            vectors = SparseRows.gather(counted(parts, advance))
        with stage("matching"):
            weighted = self.weights_.transform(vectors)
            scores = as_numpy(external.class_scores(self.classifier_, weighted))
            if self.calibration_ is not None:
                scores = self.calibration_.corrected(scores, self.class_sizes_)
            labels = self.classes_[external.best_classes(self.classifier_, weighted, scores)]
        if problems:
            labels = labels.astype(object)
            labels[list(problems)], scores[list(problems)] = None, np.nan
        return Predictions(labels, scores, problems), weighted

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
        return self.classify(images).labels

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
        scores = self.classify(images).scores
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

    def _classes_of(self, photos: list[Any] | Bags, labels: Array) -> tuple[NDArray[Any], Integers]:
        """Return the distinct labels, with their spellings merged, and each photo's number."""
        classes, numbers = as_classes(labels, len(photos))
        if classes.dtype.kind != "U":
            return classes, numbers
        names = classes[numbers].tolist()
        are_folders = not isinstance(photos, Bags) and all(
            isinstance(photo, str | os.PathLike) and Path(photo).parent.name == name
            for photo, name in zip(photos, names, strict=True)
        )
        return as_classes(merged_labels(names, self.letter_case, are_folders), len(photos))

    def _fit_matching(
        self, vectors: SparseRows, labels: NDArray[Any], encoder: Encoder
    ) -> tuple[Integers, NDArray[Any]]:
        """Choose and fit the weights and classifier. Return the held-out rows and their scores."""
        classes, numbers = np.unique(labels, return_inverse=True)
        rules = self._candidates("classifier", self.classifier, encoder)
        is_frozen = isinstance(next(iter(rules.values())), FrozenEstimator)
        # Weighting would change the input that a frozen classifier was trained on, and an encoder
        # without a codebook has no words to weight.
        needs_no_weights = self.weights == "auto" and (is_frozen or not encoder.uses_codebook)
        weightings = self._candidates(
            "weights", "equal" if needs_no_weights else self.weights, encoder
        )
        rng = common_generator(as_generator(self.random_state))
        sizes, first_rule = np.bincount(numbers), next(iter(rules.values()))
        has_choice = len(weightings) * len(rules) > 1
        is_corrected = isinstance(first_rule, IntersectionRidge | IntersectionKNN)
        comparison = Comparison(numbers[:0])
        if has_choice or (is_corrected and sizes.min() < sizes.max()):
            comparison = compare(
                vectors, labels, weightings, rules, self.n_folds, rng,
                similarity_named(encoder.similarity), self._device_for(vectors),
            )  # fmt: skip
        truth = numbers[comparison.held_out]
        calibrations = {
            pair: Calibration.fit(scores, truth, sizes)
            for pair, scores in comparison.scores.items()
        }
        scores = {
            pair: calibrations[pair].corrected(own, sizes) if is_corrected else own
            for pair, own in comparison.scores.items()
        }
        guesses = {pair: own.argmax(1) for pair, own in scores.items()}
        chosen = (
            best_pair(guesses, truth) if guesses else (next(iter(weightings)), next(iter(rules)))
        )
        accuracies = {
            pair: float(balancing_weights(truth) @ (own == truth))
            for pair, own in guesses.items()
            if has_choice
        }
        self.class_sizes_ = sizes
        default = Calibration.fit(np.empty((0, len(sizes))), truth[:0], sizes)
        self.calibration_ = calibrations.get(chosen, default) if is_corrected else None

        weights = unfrozen(weightings[chosen[0]].fit(vectors, labels))
        with stage("classifier"):
            rule = rules[chosen[1]]
            if not is_frozen:
                external.fit_classifier(rule, weights.transform(vectors), labels)
        if not np.array_equal(np.sort(rule.classes_), classes):
            raise InputError(
                f"the classifier knows the classes {list(rule.classes_)}, and the photos have "
                f"{classes.tolist()}: give it the same ones"
            )
        self.weights_, self.classifier_ = weights, unfrozen(rule)
        self.learnt_weights_ = (comparison.weights | {chosen[0]: weights}).get("learnt")
        self.validation_: list[dict[str, Any]] = [
            {
                "weights": pair[0],
                "classifier": pair[1],
                "accuracy": accuracy,
                "chosen": pair == chosen,
            }
            for pair, accuracy in accuracies.items()
        ]
        return comparison.held_out, scores.get(chosen, np.empty((0, 0)))

    def _candidates(self, group: str, setting: Any, encoder: Encoder) -> dict[str, Any]:
        """Return the weightings or classifiers to compare, by name, set up for this encoder."""
        is_automatic = setting is None or (isinstance(setting, str) and setting == "auto")
        candidates = {}
        for given in _COMPARED[group] if is_automatic else [setting]:
            stage = self._stage(group, given)
            kind = type(unfrozen(stage))
            if not isinstance(stage, FrozenEstimator):
                if group == "classifier" and external.takes_similarities(stage):
                    stage = external.OnSimilarities(stage, device=self.device)
                if isinstance(stage, WordWeights | IntersectionClassifier):
                    stage.similarity = encoder.similarity
                if isinstance(stage, WordWeights):
                    stage.n_words = encoder.n_words_
            registration = registration_of(kind)
            candidates[registration.name if registration else kind.__name__] = stage
        return candidates

    def _new_encoder(self) -> Any:
        settings = _histogram_settings(self)
        if self.encoder not in (None, "auto") and settings != _histogram_settings(
            ImageClassifier()
        ):
            raise InputError(
                "levels, n_assignments and power set up the default encoder: leave them out, or "
                "set them on the encoder that you give"
            )
        return self._stage("encoder", self.encoder, BagOfWords(**settings))


def _histogram_settings(model: ImageClassifier) -> dict[str, Any]:
    return {name: getattr(model, name) for name in ("levels", "n_assignments", "power")}
