"""The codebook of Cao et al. 2013: a metric and visual words that are learnt from tags."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags import Bags, Chunk, require_bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.graph import EXACT_UP_TO, GraphCodebook
from codebooklearn.codebooks.transform import DescriptorTransform
from codebooklearn.core.arrays import Array, Seed, as_generator, as_numpy
from codebooklearn.core.checks import check_choice, check_integer, check_number
from codebooklearn.core.distributed import common_generator, on_rank_zero
from codebooklearn.core.progress import stage
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows
from codebooklearn.supervision.metric import between_class_metric, within_word_metric
from codebooklearn.supervision.propagation import PropagationRule
from codebooklearn.supervision.propagator import LabelPropagator
from codebooklearn.supervision.tags import Tags
from codebooklearn.supervision.training import Training, train_on_tags

_WORDS_FOR_A_METRIC = 1000


@register("weak")
class WeaklySupervisedCodebook(Codebook):
    """A graph codebook is built under a metric that is learnt from the photos' tags.

    This is the model of Cao et al. 2013: a Mahalanobis metric, and graph quantisation under it. By
    default, the metric and the words are trained together by gradient descent, so that photos which
    share tags get similar histograms. The result is kept only if it ranks held-out photos better
    than untrained words do. Otherwise, and if fewer than 50 photos share a tag with another, the
    codebook is the one that it would be without tags.

    The other rules follow the paper's Algorithm 1. Each round learns words under the current
    metric, propagates the tags to patches (descriptors) through those words, and learns a metric
    from the labelled patches. Without tags, each photo is its own label in such rounds.

    Parameters
    ----------
    n_words : int, default=None
        The number of visual words to learn. None means one word for every 64 descriptors, up to
        65,536.
    propagation : {"competition", "paper"}, default="competition"
        How tags reach patches in the rounds. With "competition", a photo's tags share each of its
        patches, by how likely each tag is to produce the patch's word. With "paper" (Eq. 13 to 15),
        a patch keeps a tag if its word scores well enough for that tag.
    metric_rule : {"contrastive", "between", "paper", "none"}, default="contrastive"
        How the metric is learnt. "contrastive" trains a metric of rank 48 together with up to 2,048
        words, on at most 5,000 photos, and ignores the tags' regions. A larger or layered graph is
        then built under that metric. "between" stretches the directions in which the mean
        descriptors of the tags differ. "paper" inverts the scatter of Eq. 10, which brings patches
        of one word closer if they have related tags. "none" keeps Euclidean distance.
    n_steps : int, default=None
        The number of steps of contrastive training. None means three for each photo, up to 1,500.
    correlation : {"wordnet", "wordnet_raw"}, array-like or None, default="wordnet"
        How much related tags, such as "cow" and "sheep", support each other. "wordnet_raw" is their
        Wu-Palmer similarity in WordNet, as in the paper. "wordnet" sharpens it, so that only
        similarities above 0.7 count. None treats all tags as unrelated. An array must be symmetric
        and nonnegative, of shape (n_tags, n_tags), with the tags in sorted order.
    senses : mapping of str to str, default=None
        The WordNet synset (meaning) of some tags, such as ``{"crane": "crane.n.05"}``. The senses
        of the other tags are chosen automatically.
    instance_noise : float or mapping of str to float, default=1.0
        The paper's threshold T; a higher value labels fewer patches. A mapping gives T for some
        tags, and the rest have 1. Under "paper", a patch keeps a tag if it scores at least T times
        the photo's mean for that tag. Under "competition", it does if the tag's share of it is at
        least T / 2. Each tag of a photo always keeps its best patch.
    strength : float, default=1.0
        The paper's S: the share, from 0 to 1, of the patches' labels that the metric learns from.
    n_label_words : int or None, default=500
        The most words through which tags are propagated during the rounds. None means `n_words`.
    n_label_patches : int, default=300000
        The most patches that the rounds use. They are drawn at random.
    max_rounds : int, default=2
        The most rounds.
    tol : float, default=0.02
        The rounds stop when the patches' labels change by less than this on average.
    n_layers : int, default=None
        The number of layers of the graph, at most 24. With None, the first layer has at most 2,048
        words and is searched in full, and each further layer has 16 times the words of the one
        before.
    paths : int, default=None
        The number of words that the beam search keeps in each layer, at most 1,024. More paths are
        slower, and miss the nearest word less often. None means 8 for each layer below the first.
    weighting : {"competing", "uniform"}, default="competing"
        How descriptors pull the modes during mean shift. With "competing", the nearest modes share
        each descriptor, as in a soft k-means. With "uniform", each mode is pulled by all
        descriptors within a radius. That is the method as published, and on SIFT it gives a few
        giant words and many tiny ones.
    n_iterations : int, default=7
        The most mean-shift steps in each layer of the graph.
    samples_per_word : int, default=64
        Training reads a random sample of this many descriptors for each word asked for.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    metric_ : ndarray of shape (n_dims, n_dims)
        The learnt matrix M of the squared distance (x - y)ᵀ M (x - y), for descriptors in their own
        units.
    tags_ : list of str
        The distinct tags, in sorted order.
    senses_ : dict of str to str or None
        The WordNet synset chosen for each tag, or None for a tag that WordNet lacks. It is empty if
        `correlation` does not use WordNet.
    history_ : list of dict
        For each round, the mean "change" in the patches' labels, and the "key_share", which is the
        share of the candidate labels that were kept. After contrastive training, it has the mean
        "loss" of each tenth of the steps instead.
    validation_ : dict of str to float or None
        The mean average precision of held-out photos, less its chance level, with "untrained"
        words, and with "trained" ones after 40% of the steps. It is None if no contrastive training
        was tried.
    words_ : ndarray of shape (n_words_, n_dims)
        The visual words, in the units of the descriptors.
    n_words_ : int
        The number of words learnt, which can be lower than `n_words`.
    n_features_in_ : int
        The number of dimensions of a descriptor, `n_dims`.
    transform_ : DescriptorTransform
        The map from descriptors to the coordinates in which distances are measured.
    vocabulary_ : Vocabulary
        The words in those coordinates, with any coarser layers that the search goes through.

    Examples
    --------
    >>> import numpy as np
    >>> import codebooklearn as cl

    Only the first dimension tells cows from cars here, so the metric stretches it.

    >>> rng = np.random.default_rng(0)
    >>> bags = cl.Bags.from_arrays([rng.normal([x, 0], size=(100, 2)) for x in (0, 0, 4, 4)])
    >>> book = cl.WeaklySupervisedCodebook(n_words=8, metric_rule="between", correlation=None)
    >>> book.fit(bags, [["cow"], ["cow"], ["car"], ["car"]]).tags_
    ['car', 'cow']
    >>> bool(book.metric_[0, 0] > book.metric_[1, 1])
    True
    """

    saved_fields = ("metric_", "tags_", "senses_", "history_", "validation_")

    def __init__(
        self,
        n_words: int | None = None,
        *,
        propagation: str = "competition",
        metric_rule: str = "contrastive",
        n_steps: int | None = None,
        correlation: str | Array = "wordnet",
        senses: Mapping[str, str] | None = None,
        instance_noise: float | Mapping[str, float] = 1.0,
        strength: float = 1.0,
        n_label_words: int | None = 500,
        n_label_patches: int = 300_000,
        max_rounds: int = 2,
        tol: float = 0.02,
        n_layers: int | None = None,
        paths: int | None = None,
        weighting: str = "competing",
        n_iterations: int = 7,
        samples_per_word: int = 64,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.n_words = n_words
        self.propagation = propagation
        self.metric_rule = metric_rule
        self.n_steps = n_steps
        self.correlation = correlation
        self.senses = senses
        self.instance_noise = instance_noise
        self.strength = strength
        self.n_label_words = n_label_words
        self.n_label_patches = n_label_patches
        self.max_rounds = max_rounds
        self.tol = tol
        self.n_layers = n_layers
        self.paths = paths
        self.weighting = weighting
        self.n_iterations = n_iterations
        self.samples_per_word = samples_per_word
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        self._graph(self.n_words).check_settings()
        check_choice("propagation", self.propagation, ["competition", "paper"])
        check_choice("metric_rule", self.metric_rule, ["contrastive", "between", "paper", "none"])
        check_number("strength", self.strength, 0, 1)
        check_number("tol", self.tol)
        check_integer("max_rounds", self.max_rounds)
        check_integer("n_label_patches", self.n_label_patches)
        for name in ("n_label_words", "n_steps"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name))

    def fit(self, X: Bags, y: Sequence[Any] | None = None) -> Self:
        """Learn the metric and the visual words from the photos' tags.

        Parameters
        ----------
        X : Bags
            The descriptors of each photo.
        y : sequence of length n_images, default=None
            For each photo, a list of tags, one label, None, or a mapping from each tag to its
            region, which is a box (left, top, right, bottom) or a mask of the photo's shape. If no
            photo has a tag, each photo is its own label.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.check_settings()
        bags, rng = require_bags(X), common_generator(as_generator(self.random_state))
        n_words = self._size_for(int(bags.counts.sum()))
        tags = Tags([], []) if y is None else Tags.read(y, len(bags))
        device = self._device_for(bags)
        rule, teachers, training = self._propagator()._rule_for(tags, device), tags, Training()
        if self.metric_rule == "contrastive" and tags.names:
            training = self._train(bags, tags, rule, n_words, device, deepcopy(rng))
            teachers = Tags([], [])
        if (metric := training.metric) is not None:
            history = [{"loss": loss} for loss in training.losses]
        else:
            metric, history = self._propagated_metric(bags, teachers, n_words, rng)

        graph = self._graph(n_words, metric, rng)
        if training.words is not None and self._keeps_trained_words(n_words):
            graph.set_words(training.words)
        else:
            graph.fit(bags)
        self.metric_ = np.eye(bags.n_dims) if metric is None else as_numpy(metric)
        self.tags_, self.senses_, self.history_ = tags.names, rule.senses, history
        self.validation_ = training.validation
        self.transform_ = graph.transform_
        self.vocabulary_ = graph.vocabulary_
        self.n_features_in_ = bags.n_dims
        return self

    def _keeps_trained_words(self, n_words: int) -> bool:
        """Tell whether the graph is one layer of competing modes, which trained words can be."""
        is_flat = n_words <= EXACT_UP_TO and self.n_layers in (None, 1)
        return is_flat and self.weighting == "competing"

    def _train(
        self,
        bags: Bags,
        tags: Tags,
        rule: PropagationRule,
        n_words: int,
        device: torch.device,
        rng: np.random.Generator,
    ) -> Training:
        size = n_words if self._keeps_trained_words(n_words) else min(n_words, _WORDS_FOR_A_METRIC)
        untrained = GraphCodebook(size, n_iterations=2, device=self.device, random_state=rng)
        # Rounding errors grow during training, so all processes take the result of one.
        return on_rank_zero(
            lambda: train_on_tags(
                bags, tags, rule.correlation, untrained, self.n_steps, device, rng
            )
        )

    def _propagated_metric(
        self, bags: Bags, tags: Tags, n_words: int, rng: np.random.Generator
    ) -> tuple[Tensor | None, list[dict[str, float]]]:
        """Run the rounds of Algorithm 1, and return the last metric and each round's record."""
        with stage("supervision", self.max_rounds) as advance:
            sample = bags.sample(self.n_label_patches, rng)
            device = self._device_for(sample)
            rule = self._propagator()._rule_for(tags, device)
            teachers = tags if tags.names else Tags.one_each(len(bags))
            rounds = self._rounds(
                sample.whole(device), teachers.candidates(sample, device), rule, n_words, rng
            )
            history, metric = [], None
            for metric, record in rounds:  # noqa: B007
                history.append(record)
                advance(1)
        return metric, history

    def _propagator(self) -> LabelPropagator:
        shared = ("correlation", "senses", "instance_noise", "max_rounds")
        return LabelPropagator(self.propagation, **{name: getattr(self, name) for name in shared})

    def _rounds(
        self,
        sample: Chunk,
        candidates: SparseRows,
        rule: PropagationRule,
        n_words: int,
        rng: np.random.Generator,
    ) -> Iterator[tuple[Tensor | None, dict[str, float]]]:
        points = DescriptorTransform.fit(sample.descriptors, allow_bytes=False).transform(
            sample.descriptors
        )
        n_words = min(n_words, self.n_label_words or n_words, len(points))
        metric, labels = None, candidates.values
        for _ in range(self.max_rounds if len(labels) else 0):
            graph = self._graph(n_words, metric, rng).fit(sample.descriptors)
            words = graph.assign(sample.descriptors)[:, 0]
            before = labels
            labels, is_key, _ = rule.relabel(
                candidates, labels, sample.image_index, words, graph.n_words_
            )
            is_used = torch.as_tensor(rng.random(len(labels)) < self.strength, device=labels.device)
            supervision = candidates.with_values(labels).where(is_key & is_used)
            if self.metric_rule in ("between", "contrastive"):
                metric = between_class_metric(points, supervision, rule.correlation)
            elif self.metric_rule == "paper":
                metric = within_word_metric(points, words, supervision, rule.correlation)
            change = float((labels - before).abs().mean())
            yield metric, {"change": change, "key_share": float(is_key.float().mean())}
            if change < self.tol:
                return

    def _graph(
        self, n_words: int | None, metric: Tensor | None = None, rng: Seed = None
    ) -> GraphCodebook:
        shared = ("n_layers", "paths", "weighting", "n_iterations", "samples_per_word", "device")
        return GraphCodebook(
            n_words,
            metric=metric,
            random_state=rng,
            **{name: getattr(self, name) for name in shared},
        )
