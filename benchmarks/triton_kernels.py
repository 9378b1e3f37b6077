"""Each Triton kernel beside its plain torch form and, where torch has another way, beside that."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import codebooklearn as cl
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work, needs_gpu, timed
from codebooklearn.codebooks import within_radius
from codebooklearn.core.arrays import as_histograms
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.image_batch import ImageBatch
from codebooklearn.core.sparse import offsets_of_sorted
from codebooklearn.kernels.beam import beam
from codebooklearn.kernels.intersection import intersection
from codebooklearn.kernels.local_shift import local_shift
from codebooklearn.kernels.matvec import matvec
from codebooklearn.kernels.mixture_moments import mixture_moments
from codebooklearn.kernels.nearest import Vectors, nearest
from codebooklearn.kernels.shift import shift
from codebooklearn.kernels.sift import sift
from codebooklearn.kernels.triplets import triplets
from codebooklearn.kernels.variants import using
from codebooklearn.weights.sampling import random_triplets

Case = tuple[str, "partial[Any]", dict[str, Work]]
"""A description of the input, the call of a primitive, and other ways to do the same in torch."""


@needs_gpu
def triton_kernels(inputs: Inputs) -> Iterator[Row]:
    for description, call, other_ways in cases(inputs):
        row = Row(f"kernel: {call.func.__name__}", description)
        with using("cuda"):
            row.seconds["cuda"] = timed(call)[0]
        with using("plain"):
            for name, work in ({"plain torch": call} | other_ways).items():
                row.seconds[f"cuda, {name}"] = timed(work)[0]
        yield row


def cases(inputs: Inputs) -> Iterator[Case]:
    gpu = resolve_device("cuda")
    for group in (_on_descriptors, _on_photos, _on_histograms, _on_a_plane):
        yield from group(inputs, gpu)


def _on_descriptors(inputs: Inputs, gpu: torch.device) -> Iterator[Case]:
    points = inputs.many_descriptors(2**20)
    words = Vectors(points[::512][:2000].contiguous())
    in_int8 = partial(_nearest_in_int8, points, words.vectors)
    name = f"{len(points):,} SIFT"
    yield f"{name}, 2,000 words", partial(nearest, points, words, 1), {"torch._int_mm": in_int8}
    yield f"{name}, 3 of 2,000 words", partial(nearest, points, words, 3), {}
    floats = points[: 3 * 2**17].reshape(-1, 384) / 255
    call = partial(nearest, floats, Vectors(floats[::64][:2000].contiguous()), 1)
    yield f"{len(floats):,} of 384 floats, 2,000 words", call, {}

    graph, some = cl.GraphCodebook(10_000, device="cuda").fit(points).vocabulary_, points[: 2**16]
    parents = nearest(some, graph.layers[0], 8)[0]
    call = partial(beam, some, parents, graph.links[0], graph.words, 1)
    yield f"{len(some):,} SIFT, 8 paths to 10,000 words", call, {}

    cloud = points[: 2**17] / 255
    call = partial(shift, cloud[:4096], Vectors(cloud), cloud.new_ones(len(cloud)), 1.0, 0.5)
    yield f"4,096 modes among {len(cloud):,} SIFT", call, {}


def _on_photos(inputs: Inputs, gpu: torch.device) -> Iterator[Case]:
    photos, name = inputs.decoded(128, (320, 240)), "128 photos of 320 x 240"
    images = ImageBatch.pack(photos, gpu).to(gpu)
    yield name, partial(sift, images, (8, 16, 32, 64), 8, 3.0, True), {}

    bags = cl.DenseSIFT(colour=True, device="cuda").transform(photos)
    book, chunk = cl.GaussianMixtureCodebook(device="cuda").fit(bags), bags.whole(gpu)
    offsets = offsets_of_sorted(chunk.image_index, len(chunk))
    call = partial(mixture_moments, book.points_of(chunk), offsets, book.coefficients(gpu))
    yield f"{name}, 256 Gaussians", call, {}


def _on_histograms(inputs: Inputs, gpu: torch.device) -> Iterator[Case]:
    dense, labels = (np.resize(part, (1500, *part.shape[1:])) for part in inputs.pyramids())
    rows, matrix = (
        as_histograms(scipy.sparse.csr_matrix(dense)).to(gpu),
        torch.tensor(dense).to(gpu),
    )
    by_distances = {"torch.cdist": partial(torch.cdist, matrix, matrix, p=1)}
    yield "1,500 x 1,500 pyramids of 10,000", partial(intersection, rows, rows), by_distances

    indices = torch.tensor(random_triplets(labels, 90_000, np.random.default_rng(0)), device=gpu)
    call = partial(triplets, rows, indices, 2000)
    in_full = {"dense rows": partial(_dense_triplets, matrix, indices)}
    yield "90,000 triplets, 2,000 words", call, in_full

    deltas, vector = call(), torch.rand(2000, dtype=torch.float64, device=gpu)
    parts = (deltas.offsets.int(), deltas.columns, deltas.values.double())
    csr = torch.sparse_csr_tensor(*parts, (len(deltas), deltas.n_columns), check_invariants=False)

    def both_ways() -> Tensor:
        return matvec(deltas, matvec(deltas, vector), transpose=True)

    transposed = csr.t().to_sparse_csr()
    both_ways.__name__ = "matvec"
    by_cusparse = {"cuSPARSE": lambda: transposed @ (csr @ vector)}
    yield "those triplets, and their transpose", partial(both_ways), by_cusparse


def _on_a_plane(inputs: Inputs, gpu: torch.device) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    blobs = rng.uniform(0, 450, (2000, 2)).repeat(100, 0) + rng.normal(0, 0.5, (200_000, 2))
    with patch.object(within_radius, "local_shift", wraps=local_shift) as watched:
        cl.MeanShift(1.5, seeds=blobs, device="cuda").fit(blobs)
    first_step = watched.call_args_list[0].args
    yield f"{len(blobs):,} points of a plane", partial(local_shift, *first_step), {}


def _nearest_in_int8(points: Tensor, words: Tensor) -> list[Tensor]:
    points, words = ((each ^ 128).view(torch.int8) for each in (points, words))
    norms = words.int().square().sum(1, dtype=torch.int32)
    return [
        norms.sub(torch._int_mm(part, words.T), alpha=2).argmin(1) for part in points.split(2**16)
    ]


def _dense_triplets(matrix: Tensor, indices: Tensor) -> list[Tensor]:
    def of(part: Tensor) -> Tensor:
        own, near, far = matrix[part.T]
        return (own.minimum(near) - own.minimum(far)).view(len(part), -1, 2000).sum(1)

    return list(map(of, indices.split(8192)))
