"""The points that a Gaussian mixture models: a descriptor after PCA, and its patch's layout."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from codebooklearn.bags import Chunk
from codebooklearn.codebooks.bits import are_packed_bits, packed, unpacked
from codebooklearn.core.checks import check_intact
from codebooklearn.core.errors import InputError
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import max_of_runs, offsets_of_sorted
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.kernels.project import project

_MOST_POINTS_FOR_PCA = 2**15
# In a mirror, the columns of a dense SIFT descriptor's cells are reversed, each gradient direction
# θ becomes π - θ, and the left and right quarters swap their colours.
_MIRRORED_SIFT = np.concatenate(
    [
        np.arange(128).reshape(4, 4, 8)[:, ::-1, (4 - np.arange(8)) % 8].flatten(),
        np.arange(128, 136).reshape(2, 2, 2)[:, ::-1].flatten(),
    ]
)
OCTAVES_PER_SIDE = 4  # so many doublings of a patch's size count like the side of a photo


def layout_of(chunk: Chunk) -> Tensor | None:
    """Return each patch's position from its photo's centre, and its log size if that is known.

    A position is a share of the photo's width and height. A size is relative to the photo's
    smallest patch, so neither depends on the photo's resolution.
    """
    if chunk.frames.shape[1] < 2 or not (sides := chunk.sizes[chunk.image_index].flip(1)).all():
        return None
    positions = chunk.frames[:, :2] / sides - 0.5
    if chunk.frames.shape[1] == 2:
        return positions
    sizes = chunk.frames[:, 2].clamp(min=1e-6).log2()
    least = -max_of_runs(-sizes, offsets_of_sorted(chunk.image_index, len(chunk)))
    return torch.column_stack([positions, (sizes - least[chunk.image_index]) / OCTAVES_PER_SIDE])


def is_dense_sift(chunk: Chunk) -> bool:
    """Tell whether these are upright byte descriptors of SIFT's length, as `DenseSIFT` gives."""
    is_sift = chunk.descriptors.dtype == torch.uint8 and chunk.descriptors.shape[1] in (128, 136)
    return is_sift and chunk.frames.shape[1] == 4 and not chunk.frames[:, 3].any()


@register("projection")
@dataclass(frozen=True, eq=False)
class Projection:
    """The map x → (x - centre) @ axes / scale, followed by columns of `layout` times its weight.

    The scale gives the projected descriptors a total variance of 1. With no `axes`, there is no
    PCA. If it is known how a mirror acts on the points, that is to multiply them by `mirror_signs`.
    Binary descriptors are unpacked first.
    """

    centre: Tensor
    axes: Tensor | None
    scale: float
    n_layout_columns: int
    layout_weight: float
    mirror_signs: Tensor | None
    is_binary: bool

    @classmethod
    def fit(
        cls,
        descriptors: Tensor,
        layout: Tensor | None,
        n_components: int | None,
        weight: float,
        can_mirror: bool,
    ) -> Self:
        sample = descriptors[:: len(descriptors) // _MOST_POINTS_FOR_PCA + 1]
        is_binary = are_packed_bits(sample)
        sample = (unpacked(sample) if is_binary else sample).double()
        n_layout_columns = 0 if layout is None else layout.shape[1]
        if can_mirror := can_mirror and n_components is not None:
            # With the mirror images included, each principal axis is either even or odd in a
            # mirror.
            mirrored = to_device(_MIRRORED_SIFT[: sample.shape[1]], sample.device)
            sample = torch.cat([sample, sample[:, mirrored]])
        centred = sample - (centre := sample.mean(0))
        axes, variances = None, centred.square().mean(0)
        if n_components is not None:
            variances, vectors = torch.linalg.eigh(centred.T @ centred / len(sample))
            variances, axes = variances[-n_components:], vectors[:, -n_components:].flip(1)
            # An axis has no sign of its own, so each device could give it another.
            axes = (axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()).float()
        scale = float(variances.sum().clamp(min=0).sqrt()) or 1.0
        signs = None
        if can_mirror and axes is not None:
            of_layout = to_device([-1.0, 1.0, 1.0][:n_layout_columns], axes.device)
            signs = torch.cat([((axes * axes[mirrored]).sum(0) >= 0) * 2.0 - 1, of_layout])
        return cls(centre, axes, scale, n_layout_columns, float(weight), signs, is_binary)

    def check(self, n_dims: int) -> int:
        """Check a projection that was loaded from a file, and return the length of its points."""
        n_dims *= 8 if self.is_binary else 1
        has_axes = self.axes is None or len(self.axes) == n_dims
        check_intact(self.centre.shape == (n_dims,) and has_axes, "the shapes of the projection")
        return self._n_components + self.n_layout_columns

    def transform(self, descriptors: Tensor, layout: Tensor | None) -> Tensor:
        if self.n_layout_columns and (layout is None or layout.shape[1] != self.n_layout_columns):
            raise InputError(
                "this mixture was fitted with the patches' positions and the photos' sizes: give "
                "Bags that have them in the same form, or fit it with layout=0"
            )
        descriptors = unpacked(descriptors) if self.is_binary else descriptors
        device = descriptors.device
        precision = torch.float64 if descriptors.dtype == torch.float64 else torch.float32
        centre = kept_on(self.centre, device).to(precision)

        appended = torch.empty(len(descriptors), 0, device=device)
        if layout is not None and self.n_layout_columns:
            appended = self.layout_weight * layout
        if self.axes is not None:
            return project(descriptors, centre, kept_on(self.axes, device) / self.scale, appended)
        points = (descriptors - centre).float().div_(self.scale)
        return torch.cat([points, appended], dim=1) if self.n_layout_columns else points

    def inverse_transform(self, points: Tensor) -> Tensor:
        """Map points back to descriptors, leaving out their layout."""
        centred = points[:, : self._n_components].double() * self.scale
        if self.axes is not None:
            centred = centred @ self.axes.to(points.device).double().T
        descriptors = centred + self.centre.to(points.device)
        return packed(descriptors) if self.is_binary else descriptors

    @property
    def _n_components(self) -> int:
        return len(self.centre) if self.axes is None else self.axes.shape[1]
