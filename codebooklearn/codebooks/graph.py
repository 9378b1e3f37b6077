"""Graph quantisation (Cao et al. 2013, section 3.1): linked layers of mean-shift modes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.mean_shift import find_modes
from codebooklearn.codebooks.mode_seeking import NearestModes, shift_to_modes
from codebooklearn.codebooks.vocabulary import Vocabulary, distinct_rows, layer_sizes, rounded_like
from codebooklearn.codebooks.within_radius import Kernel
from codebooklearn.core.arrays import Array, Seed
from codebooklearn.core.checks import check_choice, check_integer, check_number, check_positive
from codebooklearn.core.distributed import in_shares
from codebooklearn.core.errors import InputError
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import draw_points
from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.nearest import Vectors, nearest

# Up to this many words, a full search is as quick as a beam search.
EXACT_UP_TO = 2048
_BRANCHING = 16
# The number of nearest modes that share each point.
_RIVALS = 6
# The kernel's variance, as a share of the mean squared distance from a point to its nearest mode.
_VARIANCE = 0.03
# Two modes are merged if their squared distance is at most this share of that same mean.
_MERGE = 1 / 64
_TRAINING_PATHS = 6
_SEED_PARENTS = 3
_EQUATION_6 = Kernel(1, 0.5)  # a Gaussian over the points within the radius


@register("graph")
class GraphCodebook(Codebook):
    """Visual words are found by mean shift, in linked layers from coarse to fine.

    This is the graph quantisation of Cao et al. 2013. Unlike in a tree, a word is linked to every
    word of the layer above (a parent) that overlaps it. A descriptor is assigned by a beam search
    down the links, which may miss its nearest word. Modes that converge are merged, so there can be
    fewer words than asked for.

    Parameters
    ----------
    n_words : int, default=None
        The number of visual words to learn. None means one word for every 64 descriptors, up to
        65,536.
    n_layers : int, default=None
        The number of layers of the graph, at most 24. With None, the first layer has at most 2,048
        words and is searched in full, and each further layer has 16 times the words of the one
        before.
    paths : int, default=None
        The number of words that the beam search keeps in each layer, at most 1,024. More paths are
        slower, and miss the nearest word less often. None means 8 for each layer below the first.
    link_strength : float, default=0.05
        A parent is linked to a word if it holds at least this share of the word's descriptors (Eq.
        7 of the paper). Each word is also linked to its nearest parents, so that the search can
        reach every word.
    weighting : {"competing", "uniform"}, default="competing"
        How descriptors pull the modes during mean shift. With "competing", the nearest modes share
        each descriptor, as in a soft k-means. With "uniform", each mode is pulled by all
        descriptors within a radius. That is the method as published, and on SIFT it gives a few
        giant words and many tiny ones.
    radii : sequence of float, default=None
        The mean-shift radius of each layer, largest first. Giving radii implies
        ``weighting="uniform"`` and overrides `n_layers`; `n_words` is then the number of seeds of
        each layer. Without radii, a uniform layer's radius is the median distance from a descriptor
        to its nearest seed.
    n_iterations : int, default=7
        The most mean-shift steps in each layer.
    samples_per_word : int, default=64
        Training reads a random sample of this many descriptors for each word asked for.
    metric : array-like of shape (n_dims, n_dims), default=None
        A symmetric positive semidefinite (Mahalanobis) matrix M, which makes every squared distance
        (x - y)ᵀ M (x - y). None means Euclidean distance.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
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
    >>> descriptors = np.random.default_rng(0).normal(size=(2000, 8))
    >>> book = cl.GraphCodebook(n_words=16, n_layers=2).fit(descriptors)
    >>> book.words_.shape
    (16, 8)
    >>> book.predict(book.words_[:3]).tolist()
    [0, 1, 2]
    """

    def __init__(
        self,
        n_words: int | None = None,
        *,
        n_layers: int | None = None,
        paths: int | None = None,
        link_strength: float = 0.05,
        weighting: str = "competing",
        radii: Sequence[float] | None = None,
        n_iterations: int = 7,
        samples_per_word: int = 64,
        metric: Array = None,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.n_words = n_words
        self.n_layers = n_layers
        self.paths = paths
        self.link_strength = link_strength
        self.weighting = weighting
        self.radii = radii
        self.n_iterations = n_iterations
        self.samples_per_word = samples_per_word
        self.metric = metric
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        super().check_settings()
        check_number("link_strength", self.link_strength, 0, 1)
        check_choice("weighting", self.weighting, ["competing", "uniform"])
        if self.n_layers is not None:
            check_integer("n_layers", self.n_layers, high=24)
        if self.radii is not None:
            radii = [check_positive("a radius", radius) for radius in np.ravel(self.radii).tolist()]
            if not radii or radii != sorted(radii, reverse=True):
                raise InputError(
                    f"radii must run from the largest to the smallest, not {self.radii!r}"
                )

    def _learn(self, points: Tensor, n_words: int, rng: np.random.Generator) -> Vocabulary:
        graph: Vocabulary | None = None
        for size, radius in self._plan(n_words):
            sample = draw_points(points, size * self.samples_per_word, rng)
            seeds = distinct_rows(draw_points(sample, size, rng))
            if self.weighting == "uniform" or radius:
                modes = self._uniform_modes(sample, seeds, radius)
                graph = self._extended(graph, modes, sample)
            else:
                graph = self._competing_layer(graph, sample, seeds)
        assert graph is not None
        return graph

    def _plan(self, n_words: int) -> list[tuple[int, float | None]]:
        """Return the number of seeds of each layer, and its radius if one was given."""
        if self.radii is not None:
            return [
                (n_words, radius / self.transform_.scale)
                for radius in np.ravel(self.radii).tolist()
            ]
        if self.n_layers is not None:
            return [(size, None) for size in layer_sizes(n_words, self.n_layers)]
        n_below = max(0, math.ceil(math.log(n_words / EXACT_UP_TO, _BRANCHING)))
        return [(n_words // _BRANCHING**layer, None) for layer in range(n_below, -1, -1)]

    def _uniform_modes(self, points: Tensor, seeds: Tensor, radius: float | None) -> Tensor:
        radius = radius or float(NearestModes(points).search(seeds, 1)[1].median().sqrt())
        floats, weights = points.float(), torch.ones(len(points), device=points.device)
        return find_modes(floats, weights, seeds, radius, _EQUATION_6, self.n_iterations)[0]

    def _competing_layer(
        self, above: Vocabulary | None, points: Tensor, seeds: Tensor
    ) -> Vocabulary:
        neighbourhood = self._neighbourhood(above, points, seeds)
        modes = shift_to_modes(seeds, neighbourhood, 1, tolerance=0).positions
        spread = float(neighbourhood.search(modes, 1)[1].nan_to_num(posinf=0).mean())
        neighbourhood.k, neighbourhood.variance = _RIVALS, max(_VARIANCE * spread, 1e-30)
        tolerance = 1e-3 * math.sqrt(spread)
        modes = shift_to_modes(modes, neighbourhood, self.n_iterations, tolerance).positions

        # When two modes have converged to the same point, only the one with the lower id is kept.
        words = rounded_like(modes, points)
        twins, distances = self._neighbourhood(above, words, words).search(words, 2)
        ids = torch.arange(len(words), device=words.device)[:, None]
        has_met = ((twins < ids) & (distances <= _MERGE * spread)).any(1)
        return self._extended(above, modes[~has_met], points, neighbourhood.parents)

    def _neighbourhood(
        self, above: Vocabulary | None, points: Tensor, modes: Tensor, parents: Tensor | None = None
    ) -> NearestModes:
        """Compare each point only with the modes near the same words of the layer above."""
        if above is None:
            return NearestModes(points)
        homes = above.search(rounded_like(modes, points), _SEED_PARENTS, self._n_paths(above))[0]
        children = torch.arange(len(modes), device=points.device)[:, None].expand_as(homes)
        links = SparseRows.from_entries(
            homes[homes >= 0], children[homes >= 0], (len(above.words), len(modes))
        )
        if parents is None:
            paths = self._n_paths(above)
            parents = in_shares(
                lambda rows: above.search(points[rows], _TRAINING_PATHS, paths)[0], len(points)
            )
        return NearestModes(points, parents, links)

    def _extended(
        self, above: Vocabulary | None, modes: Tensor, points: Tensor, parents: Tensor | None = None
    ) -> Vocabulary:
        """Return the graph with these modes as one more layer, linked to the last by Eq. 7."""
        words = Vectors(rounded_like(modes, points))
        if above is None:
            return Vocabulary((words,))
        neighbourhood = self._neighbourhood(above, points, modes, parents)
        assert neighbourhood.parents is not None
        children = neighbourhood.search(modes, 1)[0]
        parents = neighbourhood.parents[:, :1].expand_as(children)
        shape = (len(above.words), len(words))
        shared = SparseRows.from_entries(parents[children >= 0], children[children >= 0], shape)
        populations = torch.bincount(children[children >= 0], minlength=len(words))
        strong = shared.where(shared.values >= self.link_strength * populations[shared.columns])

        # Each word is also linked to its nearest parents, and a parent that has no child is linked
        # to its nearest word.
        assert neighbourhood.links is not None
        childless = (neighbourhood.links.lengths == 0).nonzero()[:, 0]
        pairs = [
            (strong.rows, strong.columns),
            (neighbourhood.links.rows, neighbourhood.links.columns),
            (childless, nearest(above.words.vectors[childless], words, 1)[0][:, 0]),
        ]
        rows, columns = (
            torch.cat([part.long() for part in side]) for side in zip(*pairs, strict=True)
        )
        links = SparseRows.from_entries(rows, columns, shape)
        return Vocabulary(
            (*above.layers, words), (*above.links, links.with_values(links.values.bool()))
        )
