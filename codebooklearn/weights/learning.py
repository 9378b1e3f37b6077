"""Word weights that are learnt from labels, by a quadratic programme (QP) over triplets."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from torch.nn.functional import pad

from codebooklearn.core.arrays import Array, Integers, Seed, as_classes, as_generator, as_numpy
from codebooklearn.core.checks import MAX_TRIPLETS, check_choice, check_integer, check_positive
from codebooklearn.core.dense import Rows
from codebooklearn.core.distributed import common_generator
from codebooklearn.core.progress import stage
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import USUAL_LANDMARKS, landmarks
from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.matvec import matvec
from codebooklearn.similarity import similarity_named
from codebooklearn.weights.base import WordWeights
from codebooklearn.weights.problem import TripletProblem, squared_norms
from codebooklearn.weights.pyramid import count_words
from codebooklearn.weights.sampling import as_triplets, local_triplets, random_triplets
from codebooklearn.weights.solve import SOLVERS, Solution, solve

_TRIPLETS_PER_PHOTO, _FEWEST_TRIPLETS, _MOST_TRIPLETS = 40, 2000, 60_000
# The blocks of a Fisher vector already fit the training photos well, so their weights are held
# back.
_USUAL_TRADE_OFF = {"intersection": 1e5, "dot": 1e3}


@register("learnt")
class CodewordWeights(WordWeights):
    """Word weights are learnt from labels, so that photos of a class are more alike.

    This is the method of Cai et al. 2010. It draws triplets (i, j, k) of photos, in which j is of
    the class of i and k is not. With Δ the similarity of i to j less that of i to k, word by word,
    it solves a quadratic programme for the weights w::

        minimise  |w|²/2 + C Σ max(0, 1 - Δ·w)  over w >= 0

    Parameters
    ----------
    n_words : int, default=None
        The size of the codebook. Column c of a vector belongs to word c modulo `n_words`, so a word
        has one weight in all cells of a spatial pyramid. With None, every column has its own
        weight.
    c : float, default=None
        The trade-off between satisfying the triplets and keeping the weights small; a higher value
        fits the triplets more closely. It does not depend on the scale of the vectors, because the
        paper's C is set to c / Σ|Δ|², summed over the first round's triplets. None means 1e5 for
        histogram intersection, and 1e3 for the dot product.
    sampling : {"local", "random"}, default="local"
        How j and k are drawn. "local" draws j among the 15 photos of the class that are most
        similar to i, and k among the 100 most similar photos of other classes. "random" draws them
        among all photos, as the paper does.
    n_triplets : int, default=None
        The number of triplets drawn in each round. None means 40 for each photo, but at least 2,000
        and at most 60,000.
    rounds : int, default=1
        The number of times that the programme is solved. Above 1, this is the paper's
        bootstrapping: after each round, fresh triplets are drawn, and those that the weights get
        wrong are added. The weights with the lowest error on fresh triplets are kept.
    solver : {"auto", "coordinate", "gradient", "alternating"}, default="auto"
        The method: coordinate ascent on the dual, accelerated projected gradient on the dual, or
        Newton steps on blocks of words in turn. "auto" starts with "coordinate" on a CPU and
        "gradient" on a GPU, and changes to Newton's method if that is slow to converge.
    tol : float, default=1e-3
        The solver stops at this relative duality gap, which bounds how far the objective is above
        its optimum, as a share of the objective.
    max_iter : int, default=2000
        The most iterations before the solver stops with a `ConvergenceWarning`. An iteration is a
        few passes over the triplets, followed by a check of the duality gap.
    n_landmarks : int, default=5000
        If there are more labelled photos than this, triplets are drawn among a random subset of
        this many.
    prune : bool, default=False
        Whether `transform` leaves out the columns of words whose weight is zero.
    similarity : {"intersection", "dot"}, default="intersection"
        How two vectors are compared: by histogram intersection, Σ min(a, b), which needs
        nonnegative values, or by the dot product, which takes values of any sign.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    weights_ : ndarray of shape (n_words,)
        The weight of each word. Many are exactly zero.
    C_ : float
        The paper's trade-off C, as computed from `c`.
    objective_ : float
        The value of the objective at `weights_`.
    gap_ : float
        The relative duality gap: the optimum is at least ``objective_ * (1 - gap_)``.
    n_iter_ : int
        The number of times that the duality gap was checked in the round that was kept.
    history_ : list of dict
        For each round, its "n_triplets", its "weights" and its duality "gaps". With several rounds
        there is also its "error", the share of fresh triplets that it gets wrong.
    n_features_in_ : int
        The number of columns of the training vectors.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> H = [[5, 0, 3], [5, 0, 0], [0, 5, 3], [0, 5, 0]]  # the last word does not tell the class
    >>> cl.CodewordWeights().fit(H, ["a", "a", "b", "b"]).weights_.round(1).tolist()
    [0.2, 0.2, 0.0]
    """

    saved_fields = ("C_", "history_", "objective_", "gap_", "n_iter_")

    def __init__(
        self,
        n_words: int | None = None,
        *,
        c: float | None = None,
        sampling: str = "local",
        n_triplets: int | None = None,
        rounds: int = 1,
        solver: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 2000,
        n_landmarks: int = USUAL_LANDMARKS,
        prune: bool = False,
        similarity: str = "intersection",
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.n_words = n_words
        self.c = c
        self.sampling = sampling
        self.n_triplets = n_triplets
        self.rounds = rounds
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.n_landmarks = n_landmarks
        self.prune = prune
        self.similarity = similarity
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        similarity_named(self.similarity)
        check_choice("solver", self.solver, SOLVERS)
        check_choice("sampling", self.sampling, ["local", "random"])
        if self.c is not None:
            check_positive("c", self.c)
        check_positive("tol", self.tol)
        check_integer("n_landmarks", self.n_landmarks, 4)
        rounds = check_integer("rounds", self.rounds)
        if self.n_triplets is not None:
            check_integer("n_triplets", self.n_triplets, high=MAX_TRIPLETS // rounds)

    def fit(self, X: Array, y: Array = None, triplets: Array = None) -> Self:
        """Learn the weights from class labels, or from your own triplets.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_images, n_columns)
            The histogram, or other encoded vector, of each photo.
        y : array-like of shape (n_images,), default=None
            The class of each photo, which is required unless `triplets` is given. There must be at
            least two classes, and some class must have two photos.
        triplets : array-like of shape (n_triplets, 3), default=None
            Triplets (i, j, k) of row indices of `X`, each saying that i should be more similar to j
            than to k. If they are given, `y` is ignored and there is only one round.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.check_settings()
        rounds = self.rounds if triplets is None else 1
        histograms = self._training_histograms(X)
        n_words = count_words(histograms, self.n_words)
        rng = common_generator(as_generator(self.random_state))
        labels = as_classes(y, len(histograms))[1] if triplets is None else None
        if labels is not None and len(labels) > self.n_landmarks:
            rows = landmarks(labels, self.n_landmarks, rng, least=2)
            histograms, labels = histograms[rows], labels[rows]
        histograms = histograms.to(self._device_for(histograms))

        def draw() -> SparseRows:
            chosen = triplets if labels is None else self._sample(histograms, labels, rng)
            return similarity_named(self.similarity).triplet_vectors(
                histograms, as_triplets(chosen, len(histograms), histograms.device), n_words
            )

        with stage("weights", rounds) as advance:
            deltas = draw()
            # The first round fixes C, so that later rounds only add terms to the objective and can
            # start from the previous solution.
            c = self.c or _USUAL_TRADE_OFF[self.similarity]
            self.C_ = c / (float(squared_norms(deltas).sum()) or 1)
            solutions, self.history_ = [], []
            for solution, record in self._rounds(deltas, draw, rounds, rng):
                solutions.append(solution)
                self.history_.append(record)
                advance(1)

        # The paper stops at the first rise in the error, which is often only sampling noise.
        best = solutions[int(np.argmin([record.get("error", 0) for record in self.history_]))]
        self.objective_, self.gap_, self.n_iter_ = best.objective, best.gap, len(best.gaps)
        return self._keep(best.weights, histograms)

    def _rounds(
        self,
        deltas: SparseRows,
        draw: Callable[[], SparseRows],
        rounds: int,
        rng: np.random.Generator,
    ) -> Iterator[tuple[Solution, dict[str, Any]]]:
        """Solve, add the fresh triplets that the weights violate, and solve again."""
        alpha = None
        for _ in range(rounds):
            problem = TripletProblem(deltas, self.C_)
            found = solve(problem, self.solver, self.tol, self.max_iter, rng, alpha)
            record = {
                "n_triplets": len(deltas),
                "gaps": found.gaps,
                "weights": as_numpy(found.weights),
            }
            if rounds > 1:
                fresh = draw()
                violated = fresh[(matvec(fresh, found.weights) <= 0).nonzero()[:, 0]]
                record["error"] = len(violated) / len(fresh)
                deltas = SparseRows.stack([deltas, violated])
                alpha = pad(found.multipliers, (0, len(violated)))
            yield found, record

    def _sample(self, histograms: Rows, labels: Integers, rng: np.random.Generator) -> Integers:
        usual = min(max(_TRIPLETS_PER_PHOTO * len(labels), _FEWEST_TRIPLETS), _MOST_TRIPLETS)
        if self.sampling == "local":
            return local_triplets(
                histograms, labels, self.n_triplets or usual, rng, similarity_named(self.similarity)
            )
        return random_triplets(labels, self.n_triplets or usual, rng)
