"""Principal axes, partly whitened, in which gradient descent converges quickly."""

import torch
from torch import Tensor

_MOST_POINTS = 2**15
_FLOOR = 0.01  # as a share of the mean variance; axes with less than this are not blown up


def principal_axes(points: Tensor, n_axes: int, whitening: float) -> tuple[Tensor, Tensor]:
    """Return the mean and the float32 axes, strongest first, of shape (n_dims, at most n_axes).

    With a `whitening` of 0 the axes keep their variances, and with 1 all get the same. They are
    scaled so that the projected points have a mean variance of 1 along an axis.
    """
    sample = points[:: len(points) // _MOST_POINTS + 1].double()
    centred = sample - (mean := sample.mean(0))
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(sample))
    variances, axes = variances.flip(0)[:n_axes].clamp(min=0), axes.flip(1)[:, :n_axes]
    gains = (variances + _FLOOR * variances.mean() + 1e-30) ** (-whitening / 2)
    total = (variances * gains**2).mean()
    gains = torch.where(total > 0, gains / total.sqrt(), 0)
    # An axis has no sign of its own, so each device could give it another.
    signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return mean.float(), (axes * signs * gains).float()
