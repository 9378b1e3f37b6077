"""Decoding, dense SIFT, nearest word, intersection, triplet vectors and the QP."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from PIL import Image

import codebooklearn as cl
from benchmarks import vlfeat
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work
from codebooklearn.core.arrays import as_histograms
from codebooklearn.core.devices import CPU, map_threads, resolve_device
from codebooklearn.features.extractor import grey_of
from codebooklearn.kernels.triplets import triplets as triplet_vectors
from codebooklearn.weights.problem import TripletProblem, squared_norms
from codebooklearn.weights.sampling import random_triplets
from codebooklearn.weights.solve import solve


def decoding(inputs: Inputs) -> Iterator[Row]:
    import cv2

    path = inputs.scratch / "large.jpg"
    Image.fromarray(cl.read_image(inputs.objects()[0])).resize((4000, 3000)).save(path, quality=90)
    row = Row("decoding", "a 12-megapixel JPEG, to 320 pixels")
    row.ours(lambda _: partial(cl.read_image, path, 320))
    shrink = partial(cv2.resize, dsize=(320, 240), interpolation=cv2.INTER_AREA)
    row.peer(
        "OpenCV, reduced", lambda: lambda: shrink(cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_8))
    )
    yield row


def sift(inputs: Inputs) -> Iterator[Row]:
    for n_photos in (1, 32):
        images = [
            np.array(Image.fromarray(cl.read_image(path)).resize((640, 480)))
            for path in inputs.objects()[:n_photos]
        ]
        row = Row("dense SIFT", f"{n_photos} of 640 x 480, 16-pixel patches, step 8")

        def ours(device: str, images: Any = images) -> Work:
            extractor = cl.DenseSIFT((16,), step=8, min_contrast=1e-3, device=device)
            return lambda: extractor.transform(images)

        def theirs(images: Any = images) -> Work:
            vlfeat.library()
            return lambda: list(
                map_threads(lambda image: vlfeat.dense_root_sift(grey_of(image), 16, 8)[0], images)
            )

        found = row.ours(ours).descriptors.astype(float)
        if references := row.peer("VLFeat, flat window", theirs):
            reference = np.vstack(references)
            norms = np.linalg.norm(found, axis=1) * np.linalg.norm(reference, axis=1)
            row.notes["median cosine"] = round(
                float(np.median((found * reference).sum(1) / norms.clip(min=1e-9))), 4
            )
        yield row


def nearest(inputs: Inputs) -> Iterator[Row]:
    import faiss

    training, queries = (
        inputs.descriptors(64_000),
        inputs.descriptors(inputs.size(200_000, 40_000), half=1),
    )
    noise = np.random.default_rng(0).standard_normal((24_000, 384), np.float32)
    for name, known, new in (
        (f"{len(queries):,} SIFT", training, queries),
        ("100 SIFT", training, queries[:100]),
        ("20,000 of 384 floats, noise", noise[:4000], noise[4000:]),
    ):
        book = cl.KMeansCodebook(2000, n_iterations=5, device="cpu").fit(known)
        row = Row("nearest word", f"{name}, 2,000 words")
        words = row.ours(
            lambda device, book=book, new=new: partial(
                book.set_params(device=device).predict, torch.tensor(new, device=device)
            ),
            flops=2 * new.size * book.n_words_,
            plain=True,
        )
        index, floats = faiss.IndexFlatL2(new.shape[1]), new.astype(np.float32)
        index.add(book.words_)
        theirs = row.peer(
            "faiss", lambda index=index, floats=floats: partial(index.search, floats, 1)
        )
        row.notes["same words as faiss"] = round(
            float(np.mean(words.numpy() == theirs[1][:, 0])), 5
        )
        yield row


def intersection(inputs: Inputs) -> Iterator[Row]:
    import faiss
    from sklearn.metrics.pairwise import manhattan_distances

    histograms, _ = inputs.pyramids()
    for n in (inputs.size(1500, 75), 20):
        left, right = histograms[:n], histograms[n : 2 * n]
        sparse = [scipy.sparse.csr_matrix(side) for side in (left, right)]
        row = Row("intersection", f"{n:,} x {n:,} pyramids of {left.shape[1]:,}")
        matrix = row.ours(
            lambda device, sparse=sparse: partial(cl.intersection_kernel, *sparse, device=device),
            flops=2 * sparse[0].nnz * n,
            plain=True,
        )
        # For rows that sum to 1, the intersection is 1 - L1 / 2.
        distances = row.peer(
            "faiss",
            lambda a=left, b=right: partial(faiss.pairwise_distances, a, b, faiss.METRIC_L1),
        )
        row.peer("scikit-learn", lambda sparse=sparse: partial(manhattan_distances, *sparse))
        row.peer(
            "torch.cdist",
            lambda a=left, b=right: partial(torch.cdist, torch.tensor(a), torch.tensor(b), p=1),
        )
        row.notes["largest difference"] = float(f"{np.abs(matrix - (1 - distances / 2)).max():.0e}")
        yield row


def qp(inputs: Inputs) -> Iterator[Row]:
    histograms, labels = (part[:1500] for part in inputs.pyramids())
    n_words, sparse = histograms.shape[1] // 5, scipy.sparse.csr_matrix(histograms)
    for n_triplets, tol, peer in (
        (inputs.size(30_000, 3000), 1e-3, _liblinear),
        (inputs.size(30_000, 500), 1e-6, _clarabel),
        (90_000, 1e-4, None),
    ):
        indices = random_triplets(labels, n_triplets, np.random.default_rng(0))
        name = f"{n_triplets:,} x {n_words:,}, gap {tol:.0e}"
        deltas = triplet_vectors(
            as_histograms(sparse, CPU, torch.float64), torch.tensor(indices), n_words
        )
        C = 3e4 / float(squared_norms(deltas).sum())

        whole = Row("QP, with building its rows", name)
        objective = whole.ours(
            lambda device, problem=(sparse, indices, C, n_words, tol): (
                lambda: cl.solve_triplet_qp(*problem, device=device).objective
            ),
            plain=True,
        )
        if peer:
            theirs = whole.peer(peer.__doc__ or "", partial(peer, deltas.as_scipy(), C))
            if theirs and peer is _clarabel:
                whole.notes["objective over Clarabel's, less 1"] = float(
                    f"{objective / theirs - 1:.0e}"
                )
        yield whole
        if peer is _liblinear:
            alone = Row("QP", name, peers=whole.peers)
            alone.ours(partial(_solving, deltas.with_values(deltas.values.float()), C, tol))
            yield alone
            building = Row("triplet vectors", f"{n_triplets:,} x {n_words:,}")
            building.ours(
                lambda device, indices=indices: partial(
                    triplet_vectors,
                    as_histograms(sparse, resolve_device(device)),
                    torch.tensor(indices, device=device),
                    n_words,
                ),
                plain=True,
            )
            yield building


def million_words(inputs: Inputs) -> Iterator[Row]:
    """The paper's Oxford problem: 7 positives that share words, against 500 negatives."""
    rng = np.random.default_rng(0)
    words = (10**6 * rng.random((507, 3000)) ** 2).astype(int)
    words[:7, :1500] = rng.choice(10**6, 4000)[rng.integers(4000, size=(7, 1500))]
    histograms = scipy.sparse.csr_matrix(
        (np.full(words.size, 1 / 3000), (np.repeat(np.arange(507), 3000), words.ravel())),
        (507, 10**6),
    )
    indices = [(i, j, k) for i in range(7) for j in range(7) if i != j for k in range(7, 507)]
    row = Row("QP, with building its rows", "21,000 x 1,000,000, gap 1e-03")
    row.ours(
        lambda device: (
            lambda: (
                cl.CodewordWeights(c=3e4, device=device)
                .fit(histograms, triplets=indices)
                .objective_
            )
        )
    )
    yield row


def _solving(deltas: Any, C: float, tol: float, device: str) -> Work:
    deltas = deltas.to(resolve_device(device))
    return lambda: (
        solve(TripletProblem(deltas, C), "auto", tol, 2000, np.random.default_rng(0)).objective
    )


def _liblinear(deltas: Any, C: float) -> Work:
    """LIBLINEAR"""
    from sklearn.svm import LinearSVC

    signs = np.resize([1.0, -1.0], deltas.shape[0])  # it needs two classes, and cannot keep w >= 0
    rows = (scipy.sparse.diags(signs) @ deltas).tocsr().sorted_indices()
    return partial(
        LinearSVC(loss="hinge", C=C, tol=0.1, fit_intercept=False, dual=True, random_state=0).fit,
        rows,
        signs,
    )


def _clarabel(deltas: Any, C: float) -> Work:
    """Clarabel"""
    import clarabel

    n, m = deltas.shape
    squares = scipy.sparse.diags(np.r_[np.ones(m), np.zeros(n)], format="csc")
    limits = -scipy.sparse.vstack(
        [scipy.sparse.hstack([deltas, scipy.sparse.eye(n)]), scipy.sparse.eye(m + n)], format="csc"
    )
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.direct_solve_method, settings.max_threads = (
        False,
        "faer",
        torch.get_num_threads(),
    )
    settings.tol_gap_rel = settings.tol_feas = 1e-6
    costs, bounds = np.r_[np.zeros(m), np.full(n, C)], np.r_[-np.ones(n), np.zeros(m + n)]
    return lambda: (
        clarabel.DefaultSolver(
            squares, costs, limits, bounds, [clarabel.NonnegativeConeT(len(bounds))], settings
        )
        .solve()
        .obj_val
    )
