"""What the three models share: reading photos, and building stages from their parameters."""

import os
from collections.abc import Callable, Iterable, Iterator
from copy import copy, deepcopy
from pathlib import Path
from typing import Any, ClassVar

from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

from codebooklearn.bags import Bags, as_bags
from codebooklearn.codebooks.base import Codebook, supported_size
from codebooklearn.core.arrays import Seed
from codebooklearn.core.distributed import map_blocks
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator, is_fitted, unfrozen
from codebooklearn.core.locks import lock_of
from codebooklearn.data.collections import check_same_photos, read_collection
from codebooklearn.encoders.base import Encoder
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.features.extractor import Extractor, Folder, Images
from codebooklearn.features.function import FunctionExtractor
from codebooklearn.models.choices import GROUPS, choices_in, stage_named
from codebooklearn.storage.folders import load
from codebooklearn.supervision.propagator import LabelPropagator
from codebooklearn.weights.base import WordWeights

Photos = Images | Bags

DENSE_FEATURES = DenseSIFT(colour=True, min_side=128, max_side=320)
"""What the models use to tell kinds of things apart."""

_INTERFACES: dict[str, type] = {
    "features": Extractor,
    "codebook": Codebook,
    "encoder": Encoder,
    "weights": WordWeights,
    "propagator": LabelPropagator,
}


class ImageModel(Estimator):
    """The base class of the models, which take photos or `Bags` of precomputed descriptors.

    A stage can be given as an estimator, which is cloned; by its registered name; or wrapped in a
    `FrozenEstimator`, which is used as it is. A fitted codebook needs no wrapping.
    """

    stage_group = "task"
    saved_fields: ClassVar[Any] = ("features_", "skipped_")
    default_features: ClassVar[Extractor]
    default_codebook: ClassVar[Codebook]

    features: Any
    codebook: Any
    cache: Folder | None
    skip_unreadable: bool
    random_state: Seed
    features_: Extractor | None
    codebook_: Any

    @classmethod
    def _preferred_stages(cls) -> list[Any]:
        """Return the stages that serve as templates for this model.

        A stage that is chosen by name starts from the settings of the template of the same class.
        """
        return [cls.default_features, cls.default_codebook]

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter of the model or of one of its stages is invalid."""
        for group in GROUPS:
            stage = unfrozen(self._stage(group, getattr(self, group, None)))
            if isinstance(stage, Estimator):
                stage.check_settings()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.input_tags.sparse = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    def _state_to_store(self) -> dict[str, Any]:
        """Leave out the paths of this machine, which the fitted model does not need."""
        with lock_of(self):
            state = super()._state_to_store()
        state["cache"] = None
        if is_fitted(self):
            state["skipped_"] = dict.fromkeys(state["skipped_"], "the photo could not be read")
            if _is_saved_codebook(self.codebook):
                state["codebook"] = self.codebook_
        return state

    @property
    def _extractor(self) -> Extractor:
        if self.features_ is None:
            raise InputError(
                "this model was fitted on descriptors, so give it Bags, or fit it with "
                "features= set"
            )
        return self.features_

    def _stage(self, group: str, given: Any, default: Any = None) -> Any:
        """Turn a parameter into a new stage to fit, or into a frozen stage.

        The result is None if the parameter is None or "auto" and there is no `default`. A new stage
        takes the model's device unless it names its own. A default or named stage also takes the
        model's seed.
        """
        is_default = is_auto(given)
        if is_default and default is None:
            return None
        is_named = not is_default and isinstance(given, str | os.PathLike)
        stage = self._named(group, given) if is_named else default if is_default else given
        if group == "features" and callable(stage) and not isinstance(stage, type):
            stage = stage if isinstance(unfrozen(stage), Extractor) else FunctionExtractor(stage)
        _check_interface(group, unfrozen(stage))

        if isinstance(stage, FrozenEstimator) or (group == "codebook" and is_fitted(stage)):
            # The copy keeps its fitted state even if the caller fits the original again.
            fitted = unfrozen(stage)
            return FrozenEstimator(
                copy(fitted) if isinstance(fitted, Estimator) else deepcopy(fitted)
            )
        given_codebook, stage = getattr(stage, "codebook", None), clone(stage)
        if group == "encoder" and given_codebook is not None and is_fitted(given_codebook):
            stage.codebook = given_codebook  # cloning has forgotten its words
        if isinstance(stage, Estimator) and stage.device == "auto":
            stage.device = self.device
        if (is_default or is_named) and "random_state" in stage.get_params(deep=False):
            stage.set_params(random_state=self.random_state)
        return stage

    def _named(self, group: str, name: Folder) -> Any:
        if group == "codebook" and _is_saved_codebook(name) and Path(name).expanduser().exists():
            return self._saved_codebook(name)
        return stage_named(group, str(name), self._preferred_stages())

    def _saved_codebook(self, path: Folder) -> Any:
        """Load the codebook that is saved at `path`, by itself or inside a model."""
        saved = load(path, self.device)
        theirs, ours = getattr(saved, "features_", None), self._new_extractor()
        kinds = [
            f"{type(each).__name__} {getattr(each, 'name', '')}".strip() for each in (theirs, ours)
        ]
        if theirs is not None and kinds[0] != kinds[1]:
            raise InputError(
                f"the words in {path} were learnt from {kinds[0]}, and these features are "
                f"{kinds[1]}: choose the same features"
            )
        codebook = saved if isinstance(saved, Codebook) else getattr(saved, "codebook_", None)
        if codebook is None or not is_fitted(codebook):
            raise InputError(f"{path} holds no fitted codebook: give a trained model or codebook")
        return codebook

    def _new_extractor(self) -> Extractor:
        extractor: Extractor = unfrozen(
            self._stage("features", self.features, self.default_features)
        )
        return extractor

    def _training_photos(
        self, given: Photos, targets: Any = None, column: str | None = None
    ) -> tuple[list[Any] | Bags, Any]:
        """Return the photos with `targets` or, if that is None, with the photos' own targets."""
        return _read(given, self._new_extractor(), targets, column)

    def _new_photos(
        self, given: Photos, targets: Any = None, column: str | None = None
    ) -> tuple[list[Any] | Bags, Any]:
        self._check_fitted()
        return _read(given, self.features_ or self.default_features, targets, column)

    def _training_bags(self, photos: list[Any] | Bags) -> tuple[Extractor | None, Bags]:
        if not len(photos):
            raise InputError("there are no images to learn from: give at least one")
        features = self._new_extractor()
        if isinstance(photos, Bags):
            return None if self.features is None else features, photos
        features._pin()
        bags = features.transform(photos, cache=self.cache, skip_unreadable=self.skip_unreadable)
        if len(bags.problems) == len(bags):
            raise InputError(f"none of the photos can be read; the first: {bags.problems[0]}")
        return features, bags

    def _new_bags(self, photos: list[Any] | Bags) -> Bags:
        if isinstance(photos, Bags):
            return photos
        return self._extractor.transform(
            photos, cache=self.cache, skip_unreadable=self.skip_unreadable
        )

    def _fit_codebook(
        self, bags: Bags, labels: Any, n_words: int, default: Codebook | None = None
    ) -> Codebook:
        """Fit the codebook. If it sets no size of its own, it gets at most `n_words` words."""
        stage = self._stage("codebook", self.codebook, default or self.default_codebook)
        if not isinstance(stage, FrozenEstimator) and stage.n_words is None:
            stage.n_words = supported_size(n_words, int(bags.counts.sum()))
        codebook: Codebook = unfrozen(stage.fit(bags, labels))
        return codebook

    def _map_batches[Result](
        self,
        work: Callable[[Bags, int], Iterable[Result]],
        photos: list[Any] | Bags,
        problems: dict[int, str],
        features: Extractor | None = None,
    ) -> Iterator[Result]:
        """Describe the photos in batches, and yield everything that `work` yields for each batch.

        `work` receives the bags of a batch and the index of its first photo. Descriptors stay in
        the process that computed them. Skipped photos are added to `problems`. `features` can take
        the place of the model's own extractor, and is not cached.
        """

        def results_of(block: slice) -> Iterator[tuple[Result, dict[int, str]]]:
            first, own = block.start, photos[block]
            for bags in (
                [own]
                if isinstance(own, Bags)
                else (features or self._extractor).stream(
                    own,
                    cache=None if features else self.cache,
                    skip_unreadable=self.skip_unreadable,
                )
            ):
                skipped = {first + photo: problem for photo, problem in bags.problems.items()}
                yield from ((result, skipped) for result in work(bags, first))
                first += len(bags)

        for result, skipped in map_blocks(results_of, len(photos)):
            problems.update(skipped)
            yield result


def is_auto(setting: Any) -> bool:
    return setting is None or (isinstance(setting, str) and setting == "auto")


def lacks_codebook(encoder: Any) -> bool:
    """Tell whether the encoder needs a codebook and has none, so that it gets the model's."""
    is_frozen = isinstance(encoder, FrozenEstimator)
    return not is_frozen and encoder.uses_codebook and encoder.codebook is None


def _is_saved_codebook(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) and given not in ("auto", *choices_in("codebook"))


def _check_interface(group: str, stage: Any) -> None:
    if group == "classifier":
        if (
            isinstance(stage, type)
            or not hasattr(stage, "__sklearn_tags__")
            or not is_classifier(stage)
        ):
            raise InputError(f"classifier must be a scikit-learn classifier, not {stage!r}")
    elif not isinstance(stage, interface := _INTERFACES[group]):
        raise InputError(f"{group} must be a codebooklearn {interface.__name__}, not {stage!r}")


def _read(
    given: Photos, extractor: Extractor, targets: Any, column: str | None
) -> tuple[list[Any] | Bags, Any]:
    """Read the photos and their targets from any form of input.

    Every call of a model on photos starts here, so this is where distributed processes check that
    they were given the same photos.
    """
    if (bags := as_bags(given)) is not None:
        return bags, targets
    images, own = read_collection(given, extractor.max_side, column if targets is None else None)
    check_same_photos(images)
    return images, own if targets is None else targets
