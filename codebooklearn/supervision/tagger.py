"""The probability that a photo has each tag, from one vector for the whole photo.

Two kernel ridge regressions predict the tags. The first compares photos by their looks. The second
also compares them by the tags that the first predicts, so a photo learns most from those on the
same subject. A logistic curve that all tags share then turns the scores into probabilities. It is
fitted on held-out photos, and has so few numbers that it serves rare tags too.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from codebooklearn.bags import Bags
from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.dense import DenseRows, Rows
from codebooklearn.core.registry import register
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.matching.copies import are_copies, nearest_distances
from codebooklearn.similarity import DotProduct, similarity_named

_FALLOFF, _SUBJECT_FALLOFF = 1.5, 3.0  # a kernel is exp(-falloff · (1 - cosine))
_RIDGE, _SUBJECT_RIDGE = 0.03, 0.1
_COLOUR_SHARE = 0.25
_N_FOLDS, _ENOUGH_HELD_OUT = 8, 1000
# The mean and the standard deviation of a normal prior on the curve's weights; see `predictors`.
_PRIOR_MEANS, _PRIOR_SPREAD = np.array([-4.0, 9.0, 0, 0, 0, 0, 0]), 1.5


@register("tag_regression")
@dataclass(frozen=True, eq=False)
class TagRegression:
    """Both regressions, as functions of a photo's kernel values with the training photos."""

    frequencies: Tensor
    first: Tensor  # photos x tags
    subjects: Tensor  # photos x tags
    second: Tensor  # photos x tags
    companions: Tensor  # tags x tags: the mean subject of each tag's photos

    @classmethod
    def fit(cls, kernel: Tensor, has_tag: Tensor) -> Self:
        frequencies = has_tag.mean(0).clamp(min=0.5 / len(has_tag))
        inverse = torch.cholesky_inverse(_factor(kernel, _RIDGE))
        first = inverse @ (has_tag - frequencies)
        # This is what the first regression would predict for each photo if it were left out.
        subjects = _subjects(
            has_tag - frequencies - first / inverse.diagonal()[:, None], frequencies
        )
        factor = _factor(kernel * _kernel(subjects @ subjects.T, _SUBJECT_FALLOFF), _SUBJECT_RIDGE)
        second = torch.cholesky_solve(has_tag - frequencies, factor)
        companions = normalize(has_tag.T @ _subjects(has_tag - frequencies, frequencies))
        return cls(frequencies, first, subjects, second, companions)

    def predictors(self, kernel: Tensor) -> Tensor:
        """Return photos x tags x the values from which the logistic curve is computed."""
        frequencies, first, known, second, companions = (
            kept_on(part, kernel.device) for part in vars(self).values()
        )
        by_looks = kernel @ first
        alike = _kernel(_subjects(by_looks, frequencies) @ known.T, _SUBJECT_FALLOFF)
        deviations = (by_looks + (kernel * alike) @ second) / 2
        subjects, scaled = _subjects(deviations, frequencies), deviations / frequencies**0.25
        support = subjects @ companions.T  # whether the tags that go with this one are there
        columns = [
            torch.ones_like(scaled),
            deviations + frequencies,
            scaled.abs().sqrt().copysign(scaled),
            frequencies.log().expand_as(scaled) / 2,
            subjects,
            support,
            support * frequencies.log() / 2,
        ]
        return torch.stack(columns, dim=2)


@register("tagger")
@dataclass(frozen=True, eq=False)
class Tagger:
    """`references` and `colours` are the training photos' vectors and colour histograms.

    `knows_blanks` says that some tagged photos were flat or noise, so that such a photo can have
    tags.
    """

    similarity: str
    knows_blanks: bool
    references: Rows
    lengths: Tensor
    colours: DenseRows | None
    regression: TagRegression
    curve: NDArray[np.float64]

    @classmethod
    def fit(
        cls,
        vectors: Rows,
        colours: DenseRows | None,
        similarity: str,
        has_tag: Tensor,
        is_blank: NDArray[np.bool_],
        device: torch.device,
        rng: np.random.Generator,
    ) -> Self:
        gram = similarity_named(similarity).matrix(vectors, vectors, device)
        lengths = gram.diagonal().sqrt().clamp(min=1e-30)
        cosines = _with_colours(gram.div_(lengths).div_(lengths[:, None]), colours, colours)
        kernel, targets = _kernel(cosines, _FALLOFF), to_device(has_tag, device).float()
        curve = _fit_curve(kernel, targets, _folds(cosines, rng))
        return cls(
            similarity,
            bool(as_numpy(has_tag)[is_blank].any()),
            vectors.packed() if isinstance(vectors, DenseRows) else vectors,
            lengths,
            colours and colours.packed(),
            TagRegression.fit(kernel, targets),
            curve,
        )

    def can_tag(self, bags: Bags) -> NDArray[np.bool_]:
        return bags.counts > 0 if self.knows_blanks else ~bags.is_blank

    def probabilities(
        self, vectors: Rows, colours: DenseRows | None, device: torch.device
    ) -> NDArray[np.float64]:
        similarity = similarity_named(self.similarity)
        lengths = to_device(similarity.to_itself(vectors), device).float().sqrt().clamp(min=1e-30)
        products = similarity.matrix(vectors, self.references.kept_on(device), device)
        cosines = products / lengths[:, None] / kept_on(self.lengths, device)
        cosines = _with_colours(cosines, colours, self.colours and self.colours.kept_on(device))
        predictors = self.regression.predictors(_kernel(cosines, _FALLOFF))
        return as_numpy((predictors.double() @ to_device(self.curve, device)).sigmoid())


def _with_colours(cosines: Tensor, own: DenseRows | None, theirs: DenseRows | None) -> Tensor:
    """Blend in the cosines of the colour histograms, for the pairs of photos that both have one."""
    if own is None or theirs is None:
        return cosines
    of_colours = DotProduct().matrix(own, theirs, cosines.device)
    has_colours = of_colours.any(1, keepdim=True) & of_colours.any(0)
    return cosines.lerp_(of_colours, _COLOUR_SHARE * has_colours)


def _kernel(cosines: Tensor, falloff: float) -> Tensor:
    return (falloff * (cosines - 1)).exp_()


def _factor(kernel: Tensor, ridge: float) -> Tensor:
    system = kernel.clone()
    system.diagonal().add_(ridge)
    factor: Tensor = torch.linalg.cholesky(system)
    return factor


def _subjects(deviations: Tensor, frequencies: Tensor) -> Tensor:
    """Return unit vectors of the tags' scores, in which rare tags count for more."""
    return normalize(deviations / frequencies**0.25)


def _folds(cosines: Tensor, rng: np.random.Generator) -> Integers:
    """Deal the photos into folds. Copies of one photo share a fold."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    distances = (1 - cosines).fill_diagonal_(2)
    copies = np.flatnonzero(are_copies(as_numpy(nearest_distances(distances))))
    originals = as_numpy(distances.argmin(1))[copies]
    links = coo_matrix((np.ones(len(copies)), (copies, originals)), cosines.shape)
    n_groups, groups = connected_components(links, directed=False)
    folds: Integers = rng.permutation(n_groups)[groups] % _N_FOLDS
    return folds


def _fit_curve(kernel: Tensor, has_tag: Tensor, folds: Integers) -> NDArray[np.float64]:
    """Maximise the likelihood of the held-out photos' tags, under the prior."""
    from scipy.optimize import minimize
    from scipy.special import expit

    predictors, answers = [np.empty((0, len(_PRIOR_MEANS)))], [np.empty(0)]
    for fold in range(folds.max() + 1 if folds.any() else 0):
        if (folds < fold).sum() >= _ENOUGH_HELD_OUT:
            break
        held, kept = (
            to_device(np.flatnonzero(side), kernel.device)
            for side in (folds == fold, folds != fold)
        )
        regression = TagRegression.fit(kernel[kept][:, kept], has_tag[kept])
        is_learnt = as_numpy(has_tag[kept].any(0))
        values = as_numpy(regression.predictors(kernel[held][:, kept]))
        predictors.append(values[:, is_learnt].reshape(-1, len(_PRIOR_MEANS)))
        answers.append(as_numpy(has_tag[held])[:, is_learnt].ravel())
    X, y = np.concatenate(predictors), np.concatenate(answers)

    def loss(curve: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits, offsets = X @ curve, (curve - _PRIOR_MEANS) / _PRIOR_SPREAD
        value = np.logaddexp(0, logits).sum() - y @ logits + offsets @ offsets / 2
        return value, (expit(logits) - y) @ X + offsets / _PRIOR_SPREAD

    curve: NDArray[np.float64] = minimize(loss, _PRIOR_MEANS, jac=True, method="L-BFGS-B").x
    return curve
