"""Every primitive on a small random problem of awkward sizes, against its plain form on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from codebooklearn.core.dense import DenseRows
from codebooklearn.core.devices import CPU
from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.core.sparse import SparseRows
from codebooklearn.kernels.affine_inliers import Tentative, Tolerances, affine_inliers
from codebooklearn.kernels.beam import beam
from codebooklearn.kernels.binarize_residuals import binarize_residuals
from codebooklearn.kernels.coordinate_ascent import coordinate_ascent
from codebooklearn.kernels.intersection import intersection
from codebooklearn.kernels.keypoints import keypoints
from codebooklearn.kernels.linear import linear
from codebooklearn.kernels.local_shift import BLOCK, local_shift
from codebooklearn.kernels.matvec import matvec
from codebooklearn.kernels.mixture_moments import mixture_moments
from codebooklearn.kernels.nearest import SET_BIT, Vectors, nearest
from codebooklearn.kernels.packed_products import packed_products
from codebooklearn.kernels.previews import previews
from codebooklearn.kernels.project import project
from codebooklearn.kernels.score_postings import score_postings
from codebooklearn.kernels.shift import shift
from codebooklearn.kernels.sift import sift
from codebooklearn.kernels.tentative_matches import tentative_matches
from codebooklearn.kernels.triplets import triplets
from codebooklearn.kernels.variants import using
from codebooklearn.kernels.weighted_sums import weighted_sums


class Problem:
    """A method for each primitive, which draws its inputs and gives its outputs."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.rng, self.device = np.random.default_rng(seed), device
        self.n, self.m, self.n_dims = (int(self.rng.integers(9, high)) for high in (80, 150, 200))

    def nearest(self) -> list[Tensor]:
        points = self._bytes(self.n)
        words = self._bytes(self.m // 2 + 4).repeat(2, 1)  # every word has a twin to tie with
        return [
            *nearest(points, Vectors(words), 1),
            *nearest(points, Vectors(words), 3),
            *nearest(points & SET_BIT, Vectors(words & SET_BIT), 2),
            nearest(points / 7, Vectors(words / 7), 5)[1],
        ]

    def beam(self) -> list[Tensor]:
        parents = self._tensor(self.rng.integers(-1, 7, (9, 3)), torch.int32)
        points, links, words = self._bytes(9), self._sparse(7, self.m), self._bytes(self.m)
        return [
            *beam(points, parents, links, Vectors(words), 5),
            beam(points / 7, parents, links, Vectors(words / 7), 1)[1],
            *beam(points & SET_BIT, parents, links, Vectors(words & SET_BIT), 5),
        ]

    def intersection(self) -> list[Tensor]:
        left, right = self._sparse(9, 8 * self.n_dims), self._sparse(self.m, 8 * self.n_dims)
        return [intersection(left, right), intersection(left, left)]

    def triplets(self) -> list[Tensor]:
        indices = self._tensor(self.rng.integers(9, size=(self.n, 3)), torch.int64)
        return [triplets(self._sparse(9, 5 * 23), indices, 23).dense()]

    def matvec(self) -> list[Tensor]:
        rows = self._sparse(self.n, self.m)
        vector = self._tensor(self.rng.random(self.m), torch.float64)
        return [product := matvec(rows, vector), matvec(rows, product, transpose=True)]

    def coordinate_ascent(self) -> list[Tensor]:
        deltas = SparseRows.from_dense(self._tensor(self.rng.normal(size=(5, 40))))
        norms, rows = deltas.dense().double().square().sum(1), torch.arange(5, device=self.device)
        alpha, v = norms.new_zeros(5), norms.new_zeros(40)
        for _ in range(6):
            coordinate_ascent(deltas, rows, norms, 0.05, alpha, v, self.rng)
        return [alpha.sum() - v.clamp(min=0).square().sum() / 2]

    def shift(self) -> list[Tensor]:
        # Whole coordinates and a radius between whole distances keep every point off the boundary.
        modes, points = (
            self._tensor(self.rng.integers(3, size=(n, self.n_dims))) for n in (self.n, self.m)
        )
        weights, radius = self._tensor(self.rng.random(self.m)), (4 * self.n_dims // 3 + 0.5) ** 0.5
        return [shift(modes, Vectors(points), weights, radius, falloff) for falloff in (0.0, 0.01)]

    def local_shift(self) -> list[Tensor]:
        n_dims = 2 + self.n_dims % 19
        modes, points = (
            self._tensor(self.rng.integers(3, size=(n, BLOCK, n_dims))) for n in (3, 5)
        )
        weights, radius = self._tensor(self.rng.random((5, BLOCK))), (n_dims + 0.5) ** 0.5
        # Some sums cancel to nearly zero, where no relative tolerance could be met.
        return [1 + local_shift(modes, points, weights, self._sparse(3, 5), radius, 0.01)]

    def mixture_moments(self) -> list[Tensor]:
        n_dims, lengths = 1 + self.n_dims % 40, [self.n, 0, 1, 7]
        points = self._tensor(self.rng.random((sum(lengths), n_dims)))
        coefficients = self._tensor(self.rng.normal(size=(2 * n_dims + 1, self.m)))
        offsets = self._tensor(np.cumsum([0, *lengths]), torch.int64)
        return [1 + mixture_moments(points, offsets, coefficients)]  # many sums are nearly zero

    def project(self) -> list[Tensor]:
        centre, axes, appended = (
            self._tensor(self.rng.random(shape))
            for shape in (self.n_dims, (self.n_dims, self.m), (self.n, 3))
        )
        return [project(self._bytes(self.n), centre, axes, appended)]

    def linear(self) -> list[Tensor]:
        inputs, weights = (
            self._tensor(self.rng.random((n, self.n_dims))) for n in (self.n, self.m)
        )
        return [linear(inputs, Vectors(weights), self._tensor(10 + self.rng.random(self.m)))]

    def packed_products(self) -> list[Tensor]:
        queries, rows = (self._tensor(self.rng.random((n, 4100)) - 0.2) for n in (3, self.m))
        return [packed_products(queries, DenseRows.of(rows).packed())]

    def weighted_sums(self) -> list[Tensor]:
        return [weighted_sums(self._sparse(self.n, self.m), self._bytes(self.m))]

    def score_postings(self) -> list[Tensor]:
        queries, lists = self._sparse(4, self.n), self._sparse(self.n, self.m)
        lists = SparseRows(lists.offsets, lists.columns // 2, lists.values, self.m)  # photos repeat
        ours, theirs = (self._codes(len(rows.values)) for rows in (queries, lists))
        agreement = self._tensor(np.linspace(1, -1, 129).clip(min=0))
        return [
            score_postings(queries, ours, queries.values, lists, theirs, agreement, multiply)
            for multiply in (False, True)
        ]

    def tentative_matches(self) -> list[Tensor]:
        queries, photos = self._sparse(4, self.n), self._sparse(9, self.n)
        queries, photos = (  # words repeat
            SparseRows(rows.offsets, rows.columns // 3, rows.values, self.n)
            for rows in (queries, photos)
        )
        candidates = self._tensor(self.rng.integers((4, 9), size=(12, 2)), torch.int64)
        inputs = (queries, self._codes(queries.numel()), photos, self._codes(photos.numel()))
        return [
            part.int()
            for limit in (52, 128)
            for part in tentative_matches(candidates, *inputs, limit)
        ]

    def affine_inliers(self) -> list[Tensor]:
        # Each photo is the query, moved and turned a little, with some keypoints thrown far off.
        frames = self.rng.uniform([0, 0, 5, 0], [300, 200, 40, 6], (self.n, 4))
        copies = np.tile(frames * [0.8, 0.8, 0.8, 1] + [9, 4, 0, 0.1], (3, 1))
        copies[7::4, :2] += self.rng.uniform(150, 900, copies[7::4, :2].shape)
        rows = [SparseRows.from_dense(self._tensor(np.full((n, self.n), 0.02))) for n in (1, 3)]
        entries = np.arange(2 * self.n)  # the last photo has no matches
        matches = (
            entries // self.n,
            entries % self.n,
            entries,
            self.rng.integers(40, size=len(entries)),
        )
        verify = partial(
            affine_inliers,
            self._tensor([[0, 0], [0, 1], [0, 2]], torch.int64),
            rows[0], self._tensor(frames), rows[1], self._tensor(copies),
            cast(Tentative, tuple(self._tensor(part, torch.int64) for part in matches)),
            self._tensor(np.linspace(1, 0, 41)),
        )  # fmt: skip
        results = [verify(Tolerances(0.03, 0.01, turn, only_best=not turn)) for turn in (0.6, 0.0)]
        return [
            part
            for each in results
            for part in (each.offsets, each.points, 1 + each.affines, each.alignments)
        ]

    def binarize_residuals(self) -> list[Tensor]:
        rows, ids = (
            self._tensor(self.rng.integers(9, size=self.n), kind)
            for kind in (torch.int64, torch.int32)
        )
        normals = self._tensor(self.rng.integers(-3, 4, (self.n_dims, 128)))
        return [
            binarize_residuals(self._bytes(9), rows, self._bytes(9), ids, normals).view(torch.int32)
        ]

    def sift(self) -> list[Tensor]:
        shapes = [(self.n // 4 + 20, self.m // 6 + 20), (9, 31), (5, 5), (37, 21)]
        ramps = [self.rng.random((*shape, 3)).cumsum(1) * 9 for shape in shapes]
        images = ImageBatch.pack([ramp.astype(np.uint8) for ramp in ramps], CPU).to(self.device)
        return [sift(images, (8, 20), 7, 3.0, colour=True), sift(images, (16,), 8, 3.0, False)]

    def previews(self) -> list[Tensor]:
        noise = self.rng.integers(256, size=(self.n + 20, self.m + 20, 3), dtype=np.uint8)
        images = [noise, np.sort(noise, axis=1), noise // 32, noise // 200, noise[:1], noise[:, :1]]
        shapes = np.array([(7, 13), (self.n, self.m), (9, 9), (0, 0), (1, 5), (5, 1)])
        thumbnails, is_blank = previews(ImageBatch.pack(images, CPU), shapes)
        return [thumbnails.pixels, torch.from_numpy(is_blank).int()]

    def keypoints(self) -> list[Tensor]:
        # Rounding decides about one point in a thousand, so only means are compared.
        noise = torch.tensor(self.rng.random((1, 1, self.n // 3 + 20, 40)), device=CPU)
        grey = 255 * interpolate(noise, scale_factor=5, mode="bilinear")[0, 0]
        descriptors, frames = keypoints(grey.byte(), 300, 0.01)
        return [part.float().mean(0).round().byte() for part in (descriptors, frames[:, :3])]

    def _tensor(self, values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.device)

    def _bytes(self, n_rows: int) -> Tensor:
        return self._tensor(self.rng.integers(256, size=(n_rows, self.n_dims)), torch.uint8)

    def _codes(self, n_rows: int) -> Tensor:
        return self._tensor(self.rng.integers(-(2**63), 2**63, (n_rows, 2)), torch.int64)

    def _sparse(self, n_rows: int, n_columns: int) -> SparseRows:
        values = self.rng.random((n_rows, n_columns)) * (self.rng.random((n_rows, n_columns)) < 0.3)
        values[1] = 0
        return SparseRows.from_dense(self._tensor(values))


PRIMITIVES: dict[str, Callable[[Problem], list[Tensor]]] = {
    name: method for name, method in vars(Problem).items() if not name.startswith("_")
}
_ON_THE_HOST = ("keypoints", "linear", "packed_products", "previews")


def primitives_on(device: torch.device) -> list[str]:
    return [name for name in PRIMITIVES if device.type == "cpu" or name not in _ON_THE_HOST]


def agrees(name: str, device: torch.device, seed: int = 0) -> bool:
    """Ids must be equal, floats close, and bytes within one, which is rounding."""
    results = PRIMITIVES[name](Problem(seed, device))
    with using("plain"):
        references = PRIMITIVES[name](Problem(seed, CPU))
    for result, reference in zip(results, references, strict=True):
        slack = {torch.uint8: (0, 1), torch.int32: (0, 0)}.get(reference.dtype, (1e-4, 1e-5))
        ours, theirs = result.cpu().double(), reference.double()
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, *slack):
            return False
    return True
