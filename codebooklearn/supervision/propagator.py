"""Label propagation as a stage of its own."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch

from codebooklearn.bags import Bags, require_bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Array, as_numpy
from codebooklearn.core.checks import check_choice, check_integer, check_number
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.registry import register
from codebooklearn.supervision.correlation import correlation_of
from codebooklearn.supervision.propagation import PropagationRule
from codebooklearn.supervision.tags import Tags


@register("labels")
class LabelPropagator(Estimator):
    """Each photo's tags are passed to the patches that show them, via visual words.

    A visual word that occurs mostly in photos with some tag probably shows that tag. From such
    counts, this stage estimates which patches (descriptors) of a photo show each of its tags.

    To write your own rule, subclass this and define `fit_predict`. It must return a sparse matrix
    of patches x tags, and set `tags_`, `senses_` and `affinity_`. `fit` calls it.

    Parameters
    ----------
    rule : {"competition", "paper"}, default="competition"
        With "competition", a photo's tags share each of its patches, by how likely each tag is to
        produce the patch's word. With "paper" (Cao et al. 2013, Eq. 13 to 15), each patch either
        keeps or loses each tag, by its word's score for that tag.
    correlation : {"wordnet", "wordnet_raw"}, array-like or None, default="wordnet"
        How much related tags, such as "cow" and "sheep", support each other. "wordnet_raw" is their
        Wu-Palmer similarity in WordNet, as in the paper. "wordnet" sharpens it, so that only
        similarities above 0.7 count. None treats all tags as unrelated. An array must be symmetric
        and nonnegative, of shape (n_tags, n_tags), with the tags in sorted order.
    senses : mapping of str to str, default=None
        The WordNet synset (meaning) of some tags, such as ``{"crane": "crane.n.05"}``. The senses
        of the other tags are chosen automatically.
    instance_noise : float or mapping of str to float, default=1.0
        The paper's threshold T. Under the rule "paper", a patch keeps a tag if it scores at least T
        times the photo's mean for that tag, or is the photo's best patch for it. A mapping gives T
        for some tags, and the rest have 1. It does not change the shares that "competition" gives.
    max_rounds : int, default=2
        The number of rounds of the rule "paper". The rule "competition" always runs ten.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.

    Attributes
    ----------
    tags_ : list of str
        The distinct tags, in sorted order.
    senses_ : dict of str to str or None
        The WordNet synset chosen for each tag, or None for a tag that WordNet lacks. It is empty if
        `correlation` does not use WordNet.
    affinity_ : ndarray of shape (n_words, n_tags)
        How strongly each visual word indicates each tag. A value above 1 is evidence for the tag.
        Under "competition" it estimates P(word | tag) / P(word), and under "paper" it is the table
        of Eq. 14 divided by its mean.

    Examples
    --------
    >>> import codebooklearn as cl

    Descriptors near 0 occur in both photos with a cow, and those near 10 in both with grass. So in
    the first photo, which has both tags, each patch goes to the right one.

    >>> bags = cl.Bags.from_arrays([[[0.0], [10.0]], [[0.0], [1.0]], [[10.0], [9.0]]])
    >>> tags = [["cow", "grass"], ["cow"], ["grass"]]
    >>> codebook = cl.Codebook().set_words([[0.0], [10.0]])
    >>> propagator = cl.LabelPropagator(correlation=None)
    >>> shares = propagator.fit_predict(bags, tags, codebook).toarray()
    >>> [propagator.tags_[column] for column in shares[:2].argmax(axis=1)]
    ['cow', 'grass']
    >>> (propagator.affinity_ > 1).tolist()
    [[True, False], [False, True]]
    """

    stage_group = "propagator"
    saved_fields: ClassVar[Any] = ("tags_", "senses_", "affinity_")

    def __init__(
        self,
        rule: str = "competition",
        *,
        correlation: str | Array = "wordnet",
        senses: Mapping[str, str] | None = None,
        instance_noise: float | Mapping[str, float] = 1.0,
        max_rounds: int = 2,
        device: str = "auto",
    ) -> None:
        self.rule = rule
        self.correlation = correlation
        self.senses = senses
        self.instance_noise = instance_noise
        self.max_rounds = max_rounds
        self.device = device

    def check_settings(self) -> None:
        """Raise `InputError` if `rule` or `max_rounds` has an invalid value."""
        check_choice("propagation rule", self.rule, ["competition", "paper"])
        check_integer("max_rounds", self.max_rounds)

    def fit(self, bags: Bags, tags: Sequence[Any], codebook: Codebook) -> Self:
        """Learn how strongly each visual word indicates each tag.

        Parameters
        ----------
        bags : Bags
            The descriptors of each photo. A patch is the part of a photo that one descriptor
            describes.
        tags : sequence of length n_images
            For each photo, a list of tags, one label, None, or a mapping from each tag to its
            region. A region is a box (left, top, right, bottom), a mask of the photo's shape, or
            None for the whole photo.
        codebook : Codebook
            A fitted codebook, which assigns the descriptors to visual words.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.fit_predict(bags, tags, codebook)
        return self

    def fit_predict(self, bags: Bags, tags: Sequence[Any], codebook: Codebook) -> Any:
        """Learn the words' affinity to the tags, and label the training photos' patches.

        A subclass overrides this hook, and sets `tags_`, `senses_` and `affinity_` in it.

        Parameters
        ----------
        bags : Bags
            The descriptors of each photo. A patch is the part of a photo that one descriptor
            describes.
        tags : sequence of length n_images
            For each photo, a list of tags, one label, None, or a mapping from each tag to its
            region. A region is a box (left, top, right, bottom), a mask of the photo's shape, or
            None for the whole photo.
        codebook : Codebook
            A fitted codebook, which assigns the descriptors to visual words.

        Returns
        -------
        scipy CSR matrix of shape (n_descriptors, n_tags)
            How far each patch shows each of `tags_`, from 0 to 1, with the patches of all photos in
            order. Only the tags of a patch's own photo can be above 0.
        """
        self.check_settings()
        bags = require_bags(bags)
        table, device = Tags.read(tags, len(bags)).required(), self._device_for(bags)
        patches, candidates = bags.whole(device), table.candidates(bags, device)
        if not len(labels := candidates.values):
            raise InputError("no tagged photo has any features: use larger photos, or wider boxes")
        rule, words = self._rule_for(table, device), codebook.assign(patches.descriptors)[:, 0]
        is_printed = self.rule == "paper"
        for _ in range(self.max_rounds if is_printed else 1):
            labels, _, affinity = rule.relabel(
                candidates, labels, patches.image_index, words, codebook.n_words_
            )
        self.affinity_ = as_numpy(
            affinity / affinity.mean().clamp(min=1e-12) if is_printed else affinity
        )
        self.tags_, self.senses_ = table.names, rule.senses
        return candidates.with_values(labels).as_scipy()

    def _rule_for(self, tags: Tags, device: torch.device) -> PropagationRule:
        """Build the propagation rule, with its thresholds and correlation for these tags."""
        noise = self.instance_noise
        if isinstance(noise, Mapping) and not tags.names:
            noise = 1.0
        if isinstance(noise, Mapping):
            for tag in noise:
                check_choice("tag in instance_noise", tag, tags.names)
        of_tags = (
            [noise.get(name, 1) for name in tags.names] if isinstance(noise, Mapping) else [noise]
        )
        thresholds = torch.tensor(
            [check_number("instance_noise", value) for value in of_tags], device=device
        )
        return PropagationRule(
            self.rule,
            thresholds,
            *correlation_of(tags.names, self.correlation, self.senses, device),
        )
