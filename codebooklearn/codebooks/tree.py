"""The vocabulary tree of Nistér and Stewénius 2006, the baseline of both papers."""

import math

import numpy as np
import torch
from torch import Tensor

from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.mode_seeking import NearestModes, shift_to_modes
from codebooklearn.codebooks.vocabulary import Vocabulary, layer_sizes, rounded_like
from codebooklearn.core.arrays import Array, Seed
from codebooklearn.core.checks import check_integer
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows, expand_runs, offsets_of
from codebooklearn.kernels.nearest import Vectors


@register("tree")
class VocabularyTree(Codebook):
    """Visual words are the leaves of a tree that is built by hierarchical k-means.

    This is the vocabulary tree of Nistér and Stewénius 2006. The descriptors of each node are split
    again by k-means, for all nodes of a level at once. Nodes with few descriptors get fewer
    children. Assigning a descriptor costs about paths x branching x depth distances, and may miss
    its nearest word.

    Parameters
    ----------
    n_words : int, default=None
        The number of visual words to learn. None means one word for every 64 descriptors, up to
        65,536.
    branching : int, default=10
        The branching factor, at least 2. It sets the depth: the tree has the fewest levels with
        which this many children for each node give `n_words` leaves.
    paths : int, default=1
        The number of nearest nodes that a descriptor follows at each level, at most 1,024 (the
        greedy N-best paths of Schindler et al.). More paths are slower, and miss the nearest word
        less often.
    n_iterations : int, default=10
        The most k-means iterations at each level.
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
    >>> tree = cl.VocabularyTree(n_words=16, branching=4, paths=2).fit(descriptors)
    >>> tree.n_words_, tree.predict(descriptors).shape
    (16, (2000,))
    """

    def __init__(
        self,
        n_words: int | None = None,
        *,
        branching: int = 10,
        paths: int = 1,
        n_iterations: int = 10,
        samples_per_word: int = 64,
        metric: Array = None,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.n_words = n_words
        self.branching = branching
        self.paths = paths
        self.n_iterations = n_iterations
        self.samples_per_word = samples_per_word
        self.metric = metric
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        super().check_settings()
        check_integer("branching", self.branching, 2)

    def _learn(self, points: Tensor, n_words: int, rng: np.random.Generator) -> Vocabulary:
        depth = max(1, math.ceil(math.log(n_words, self.branching) - 1e-9))
        nodes = torch.zeros((len(points), 1), dtype=torch.int32, device=points.device)
        layers, links = [], []
        for size in layer_sizes(n_words, depth):
            seeds, children = _seed_children(points, nodes[:, 0], size, rng)
            neighbourhood = NearestModes(points, nodes, children)
            centres = shift_to_modes(seeds, neighbourhood, self.n_iterations, tolerance=0).positions
            nodes = neighbourhood.search(centres, 1)[0]
            is_used = torch.bincount(nodes[:, 0], minlength=len(centres)) > 0
            nodes = (is_used.cumsum(0) - 1).int()[nodes]
            layers.append(Vectors(rounded_like(centres[is_used], points)))
            links.append(children.keep_columns(is_used))
        return Vocabulary(tuple(layers), tuple(links[1:]))


def _seed_children(
    points: Tensor, nodes: Tensor, size: int, rng: np.random.Generator
) -> tuple[Tensor, SparseRows]:
    """Draw up to `size` random points as the seeds of the next level.

    The seeds are spread evenly over the nodes. The links from each node to its seeds are returned
    too.
    """
    populations = torch.bincount(nodes)
    low, high = 0, size
    # Bisect for the most children that every node with enough points can have.
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (
            (middle, high) if populations.clamp(max=middle).sum() <= size else (low, middle - 1)
        )
    n_children = populations.clamp(max=low)
    fullest = populations.argsort(descending=True, stable=True)[: size - int(n_children.sum())]
    n_children[fullest] += populations[fullest] > low

    shuffled = torch.as_tensor(rng.permutation(len(points)), device=points.device)
    by_node = shuffled[nodes[shuffled].argsort(stable=True)]
    seeds = points[by_node[expand_runs(offsets_of(populations)[:-1], n_children)[1]]]
    ids = torch.arange(len(seeds), dtype=torch.int32, device=points.device)
    return seeds, SparseRows(offsets_of(n_children), ids, torch.ones_like(ids), len(seeds))
