"""Improved Fisher vectors (Perronnin, Sánchez and Mensink 2010)."""

from typing import ClassVar

import torch
from torch import Tensor

from codebooklearn.bags import Bags, Chunk
from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.mixture import GaussianMixtureCodebook
from codebooklearn.core.checks import check_number
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import unfrozen
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import offsets_of_sorted
from codebooklearn.encoders.residuals import ResidualEncoder
from codebooklearn.kernels.mixture_moments import mixture_moments


@register("fisher")
class FisherVectors(ResidualEncoder):
    """Encodes each photo by how its descriptors deviate from a Gaussian mixture.

    A histogram says only how many descriptors each word has. A Fisher vector says how their mean
    and their spread differ from the word's own. With q a point's posterior for a Gaussian (w, μ,
    σ²), and u = (x - μ) / σ, that Gaussian's block holds::

        mean of q·u / √w        and        mean of q·(u² - 1) / √(2w)

    The output is dense, with 2 x n_coordinates values for each word, and column c belongs to word c
    modulo `n_words_`. Vectors have unit length, and are compared by their dot product.

    Parameters
    ----------
    codebook : GaussianMixtureCodebook, default=None
        The mixture. A fitted one is used as it is, and an unfitted one is cloned and fitted. None
        means a mixture of one Gaussian for every 64 descriptors, up to 256.
    temperature : float, default=2.5
        What the log likelihoods are divided by. Above 1, a descriptor is shared among more
        Gaussians than the mixture itself would share it, which makes the vectors steadier.
    mirror_weight : float, default=0.5
        How much the photo's mirror image counts beside the photo, from 0 to 1. Below 1, left and
        right can still be told apart. It applies only to the descriptors of `DenseSIFT`.
    power : float, default=0.5
        The exponent, up to 1, to which the size of each value is raised. 0.5 is the signed square
        root.
    intra_normalization : float, default=0.7
        How far each word's block is scaled towards the same length, from 0 (not at all) to 1.
    global_weight : float, default=None
        If the features have a descriptor of the whole photo, such as a network's class token, this
        is its share of the similarity of two photos. It is appended to the vector. None means a
        share that falls from 1 towards 0.7 as there are more training photos.
    device : str, default="auto"
        Where to compute: "auto", "cpu", "cuda" or "cuda:n". "auto" uses a supported GPU if there is
        one, unless the work is too small to gain from it.

    Attributes
    ----------
    codebook_ : Codebook
        The fitted codebook.
    n_words_ : int
        The number of visual words.
    n_features_in_ : int
        The number of dimensions of a descriptor.
    n_global_dims_ : int
        The number of dimensions of the global descriptor, or 0 if none is used.
    global_weight_ : float
        The share that the global descriptor gets.

    Examples
    --------
    >>> import numpy as np
    >>> import codebooklearn as cl
    >>> bags = cl.Bags.from_arrays(np.random.default_rng(0).normal(size=(3, 50, 8)))
    >>> cl.FisherVectors(cl.GaussianMixtureCodebook(4)).fit_transform(bags).shape
    (3, 64)
    """

    default_codebook: ClassVar[Codebook] = GaussianMixtureCodebook(None)
    codebook_kind = GaussianMixtureCodebook

    def __init__(
        self,
        codebook: Codebook | None = None,
        *,
        temperature: float = 2.5,
        mirror_weight: float = 0.5,
        power: float = 0.5,
        intra_normalization: float = 0.7,
        global_weight: float | None = None,
        device: str = "auto",
    ) -> None:
        self.codebook = codebook
        self.temperature = temperature
        self.mirror_weight = mirror_weight
        self.power = power
        self.intra_normalization = intra_normalization
        self.global_weight = global_weight
        self.device = device

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        super().check_settings()
        check_number("temperature", self.temperature, 0.01, 1000)
        check_number("mirror_weight", self.mirror_weight, 0, 1)
        if self.codebook is not None and not isinstance(
            unfrozen(self.codebook), self.codebook_kind
        ):
            raise InputError(
                f"Fisher vectors need a GaussianMixtureCodebook, not a "
                f"{type(unfrozen(self.codebook)).__name__}: use codebook=mixture, or encoder=vlad"
            )

    def _usual_words(self, bags: Bags) -> int:
        return self.default_codebook._size_for(int(bags.counts.sum()))

    def _blocks(self, chunk: Chunk) -> Tensor:
        points = self.codebook_.points_of(chunk)
        means, variances, priors = self.codebook_._parameters_on(points.device)
        offsets = offsets_of_sorted(chunk.image_index, len(chunk))
        coefficients = self.codebook_.coefficients(points.device) / self.temperature
        moments = mixture_moments(points, offsets, coefficients)
        if self.mirror_weight and self.codebook_.projection_.mirror_signs is not None:
            moments += self.mirror_weight * self.codebook_._mirrored(moments)
        firsts, seconds, masses = moments.split([means.shape[1], means.shape[1], 1], dim=2)

        # Σ q (x - μ)² = Σ q x² - μ Σ q x - μ Σ q (x - μ). Normalising later takes care of the
        # count.
        shifts = firsts - masses * means
        spreads = (seconds - means * (firsts + shifts)) / variances - masses
        blocks: Tensor = torch.cat([shifts / variances.sqrt(), spreads / 2**0.5], 2)
        return blocks.div_(priors.sqrt()[:, None])
