"""The stages that a classifier's settings imply: its encoder, and what "auto" compares."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from codebooklearn.codebooks.mixture import GaussianMixtureCodebook
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.registry import registration_of
from codebooklearn.encoders.bag_of_words import BagOfWords
from codebooklearn.encoders.base import Encoder
from codebooklearn.encoders.fisher import FisherVectors
from codebooklearn.encoders.vlad import VLAD
from codebooklearn.matching import external
from codebooklearn.matching.classifiers import IntersectionClassifier
from codebooklearn.matching.knn import IntersectionKNN
from codebooklearn.models.base import is_auto
from codebooklearn.weights.base import WordWeights
from codebooklearn.weights.fixed import IdfWeights
from codebooklearn.weights.learning import CodewordWeights

if TYPE_CHECKING:
    from codebooklearn.models.classifier import ImageClassifier

Stages = dict[str, Any]

# The candidates that "auto" compares, simplest first. The first is kept unless another is better.
_COMPARED_WEIGHTS = {"intersection": ["equal", "idf", "learnt"], "dot": ["equal", "learnt"]}
_COMPARED_RULES = ["ridge", "knn"]
HISTOGRAMS = BagOfWords(levels=1, n_assignments=3, power=0.5)


def candidates(model: "ImageClassifier", encoder: Encoder) -> tuple[Stages, Stages]:
    """Return the weightings and the classifiers to compare, by name."""
    rules = _set_up(
        model,
        "classifier",
        _COMPARED_RULES if is_auto(model.classifier) else [model.classifier],
        encoder,
    )
    weightings = (
        _COMPARED_WEIGHTS[encoder.similarity] if is_auto(model.weights) else [model.weights]
    )
    # Weighting would change the input that a frozen classifier was trained on, and an encoder
    # without a codebook has no words to weight.
    if is_auto(model.weights) and (
        isinstance(model.classifier, FrozenEstimator) or not encoder.uses_codebook
    ):
        weightings = ["equal"]
    return _set_up(model, "weights", weightings, encoder), rules


def _set_up(
    model: "ImageClassifier", group: str, choices: Sequence[Any], encoder: Encoder
) -> Stages:
    stages = {}
    for given in choices:
        stage = model._stage(group, given)
        kind = type(unfrozen(stage))
        if not isinstance(stage, FrozenEstimator):
            if group == "classifier" and external.takes_similarities(stage):
                stage = external.OnSimilarities(stage, device=model.device)
            if isinstance(stage, WordWeights | IntersectionClassifier):
                stage.similarity = encoder.similarity
            if isinstance(stage, WordWeights):
                stage.n_words = encoder.n_words_
        registration = registration_of(kind)
        stages[registration.name if registration else kind.__name__] = stage
    return stages


def new_encoder(model: "ImageClassifier", has_global: bool = False) -> Any:
    """Build the encoder that was given or else the one that the other settings imply."""
    options = {name: getattr(model, name) for name in ("levels", "n_assignments", "power")}
    options = {name: value for name, value in options.items() if value is not None}
    if options and not is_auto(model.encoder):
        raise InputError(
            "levels, n_assignments and power set up the default encoder: leave them out, or "
            "set them on the encoder that you give"
        )
    book, weights, rule = (
        unfrozen(model._stage(group, getattr(model, group)))
        for group in ("codebook", "weights", "classifier")
    )
    is_mixture = isinstance(book, GaussianMixtureCodebook)
    default: Encoder = VLAD() if has_global and not is_mixture else FisherVectors()
    if options or (book is not None and not is_mixture) or _needs_histograms(weights, rule):
        default = clone(HISTOGRAMS).set_params(**options)
    return model._stage("encoder", model.encoder, default)


def _needs_histograms(weights: Any, rule: Any) -> bool:
    """Tell whether a stage has the settings of Cai et al., or makes sense only for word counts."""
    return (
        isinstance(weights, IdfWeights)
        or (isinstance(weights, CodewordWeights) and weights.sampling == "random")
        or (isinstance(rule, IntersectionKNN) and (rule.voting, rule.hubness) == ("votes", 0))
    )
