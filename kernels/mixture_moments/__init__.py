"""The statistics behind a Gaussian mixture's EM step, and behind a Fisher vector."""

import math

import torch
from torch import Tensor

from codebooklearn.core.memory import in_chunks
from codebooklearn.kernels.dispatch import primitive

CUTOFF = 1e-3
"""What is taken off each likelihood, as a share of the point's best one, so that most become 0.

Taking it off, rather than dropping the likelihoods below it, keeps the posteriors continuous, and
so rounding on another device changes them only slightly.
"""
LOG_CUTOFF = math.log(CUTOFF)


@primitive
def mixture_moments(points: Tensor, offsets: Tensor, coefficients: Tensor) -> Tensor:
    """For each run of points and each Gaussian, Σ posterior · [x, x², 1]; all float32.

    `coefficients` has a column for each Gaussian, so that [x, x², 1] @ coefficients are the log
    likelihoods of x. The result has shape (n_runs, n_gaussians, 2 n_dims + 1).
    """
    n_runs, (n_terms, n_gaussians) = len(offsets) - 1, coefficients.shape
    longest = int(offsets.diff().max()) if n_runs else 0
    if not longest:
        return points.new_zeros(n_runs, n_gaussians, n_terms)
    steps = torch.arange(longest, device=points.device)

    def moments(runs: slice) -> Tensor:
        rows = offsets[:-1][runs, None] + steps
        terms = terms_of(points[rows.clamp(max=len(points) - 1)])
        shares = posteriors(terms, coefficients) * (rows < offsets[1:][runs, None])[..., None]
        return shares.mT @ terms

    return in_chunks(moments, n_runs, 12 * longest * (n_terms + n_gaussians), points.device)


def terms_of(points: Tensor) -> Tensor:
    return torch.cat([points, points.square(), torch.ones_like(points[..., :1])], dim=-1)


def posteriors(terms: Tensor, coefficients: Tensor) -> Tensor:
    logits = terms @ coefficients
    logits -= logits.amax(-1, keepdim=True)
    shares = logits.clamp_(min=LOG_CUTOFF - 1).exp_().sub_(CUTOFF).clamp_(min=0)
    return shares.div_(shares.sum(-1, keepdim=True))
