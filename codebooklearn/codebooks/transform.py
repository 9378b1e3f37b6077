"""The coordinates in which distances are measured."""

from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor

from codebooklearn.codebooks.bits import packed, unpacked
from codebooklearn.core.arrays import Array, as_tensor
from codebooklearn.core.checks import check_intact
from codebooklearn.core.errors import InputError
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.registry import register
from codebooklearn.core.transfers import kept_on
from codebooklearn.kernels.nearest import MAX_BYTE_DIMS

# Rounding a word to bytes adds a variance of 1/12 to each dimension. Descriptors stay bytes only if
# they have enough dimensions and variance for that to be negligible.
_LEAST_BYTE_DIMS, _LEAST_BYTE_VARIANCE = 32, 100
# An eigenvalue below this share of the largest may be the rounding of a float32 zero.
_ROUNDING = 2e-7


@register("descriptor_transform")
@dataclass(frozen=True, eq=False)
class DescriptorTransform:
    """The map x → (x - centre) @ matrix / scale, or none at all for byte descriptors.

    Bytes stay as they are, because their distances are exact and the same on every device. Other
    points are centred and scaled so that float32 suffices at any offset and magnitude. A metric
    M = LᵀL is applied here too, as x → Lx, which has fewer dimensions than x if M has low rank.
    Binary descriptors are unpacked, and stay bytes.
    """

    centre: Tensor | None = None
    matrix: Tensor | None = None
    scale: float = 1.0
    is_binary: bool = False

    @classmethod
    def fit(cls, points: Tensor, metric: Array = None, allow_bytes: bool = True) -> Self:
        sample = points[:: max(1, len(points) // 4096)].double()
        suits_bytes = (
            _LEAST_BYTE_DIMS <= points.shape[1] <= MAX_BYTE_DIMS
            and sample.var(0, correction=0).mean() >= _LEAST_BYTE_VARIANCE
        )
        if allow_bytes and metric is None and suits_bytes and _are_bytes(points):
            return cls()
        centre = sample.median(0).values
        matrix = None if metric is None else _factor(metric, points.shape[1], points.device)
        spread = (sample - centre if matrix is None else (sample - centre) @ matrix).abs().max()
        return cls(centre, matrix, 2.0 ** int(torch.frexp(spread).exponent))

    def check(self, n_dims: int) -> int:
        """Check a transform that was loaded from a file, and return the length of its points."""
        shape = (n_dims, n_dims) if self.matrix is None else self.matrix.shape
        has_centre = self.centre is None or self.centre.shape == (n_dims,)
        check_intact(
            has_centre and len(shape) == 2 and shape[0] == n_dims >= shape[1],
            "the shapes of the descriptor transform",
        )
        return shape[1] * (8 if self.is_binary else 1)

    def transform(self, points: Tensor) -> Tensor:
        """Map points to these coordinates, as uint8 or float32."""
        if self.is_binary:
            bits = unpacked(points)
            return bits if bits.shape[1] <= MAX_BYTE_DIMS else bits.float()
        if self.centre is None:
            return points.to(torch.uint8) if _are_bytes(points) else points.float()
        device = points.device
        centre = kept_on(self.centre, device)
        precision = torch.float64 if points.dtype == torch.float64 else torch.float32

        def mapped(rows: slice) -> Tensor:
            centred = points[rows] - centre.to(precision)
            if self.matrix is None:
                return centred.div_(self.scale).float()
            return centred.float() @ (kept_on(self.matrix, device) / self.scale).float()

        return in_chunks(mapped, len(points), 64 * points.shape[1], device)

    def inverse_transform(self, points: Tensor) -> Tensor:
        """Map points back to the units of the input. What a low rank drops is at the centre."""
        if self.centre is None:
            return packed(points) if self.is_binary else points.float()
        centred = points.double() * self.scale
        if self.matrix is not None:
            centred = centred @ torch.linalg.pinv(self.matrix.to(points.device))
        return centred + self.centre.to(points.device)


def _are_bytes(points: Tensor) -> bool:
    """Tell whether all values are whole numbers from 0 to 255, whatever their dtype."""
    return points.dtype == torch.uint8 or bool((points.clamp(0, 255).round() == points).all())


def _factor(metric: Array, n_dims: int, device: torch.device) -> Tensor:
    matrix = as_tensor(metric, "the metric", device).double()
    if matrix.shape != (n_dims, n_dims):
        raise InputError(
            f"the metric must be {n_dims} x {n_dims}, not of shape {tuple(matrix.shape)}"
        )
    # The rank is judged with a unit diagonal, so that it does not depend on the axes' units.
    lengths = matrix.diagonal().abs().sqrt()
    lengths = lengths.where(lengths > 0, 1)
    balanced = matrix / lengths / lengths[:, None]
    values, vectors = torch.linalg.eigh(balanced)
    noise = _ROUNDING * values[-1]
    if noise <= 0 or values[0] < -noise or (balanced - balanced.T).abs().max() > 1e-5:
        raise InputError(
            "the metric is not symmetric positive definite, nor semidefinite: give LᵀL for an L "
            "that is not zero"
        )
    if values[0] > noise:
        return cast(Tensor, torch.linalg.cholesky(matrix))
    return cast(Tensor, (lengths[:, None] * vectors * values.abs().sqrt())[:, values > noise])
