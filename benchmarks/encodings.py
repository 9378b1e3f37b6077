"""The Gaussian mixture, Fisher vectors and VLAD, at settings that VLFeat and scikit-learn share."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import logsumexp

import codebooklearn as cl
from benchmarks import vlfeat
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work
from codebooklearn.core.threads import map_threads
from codebooklearn.data.folders import find_images

_N_COMPONENTS = 64
_ROUNDS_TRIED = (1, 2, 4, 7, 12, 20)
_EQUAL_WITHIN = 0.05  # in the log likelihood of a point


def mixture(inputs: Inputs) -> Iterator[Row]:
    """Each peer runs the fewest rounds of EM that reach our likelihood."""
    from sklearn.mixture import GaussianMixture

    n_words = inputs.size(256, 16)
    points = np.concatenate(_projected(inputs))[:: inputs.size(5, 20)][: 256 * n_words].copy()

    def by_scikit_learn(n_rounds: int) -> tuple[Any, ...]:
        peer = GaussianMixture(n_words, covariance_type="diag", max_iter=n_rounds, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # that it has not converged
            peer.fit(points)
        return peer.means_, peer.covariances_, peer.weights_

    def by_vlfeat(n_rounds: int) -> tuple[Any, ...]:
        return vlfeat.gaussian_mixture(points, n_words, n_rounds)

    def reaching_ours(fit: Callable[[int], tuple[Any, ...]], name: str) -> Work:
        for n_rounds in _ROUNDS_TRIED:
            if (theirs := _likelihood(points, *fit(n_rounds))) >= ours - _EQUAL_WITHIN:
                break
        row.notes[f"{name}'s, after {n_rounds} rounds"] = round(theirs, 2)
        return partial(fit, n_rounds)

    row = Row("Gaussian mixture", f"{len(points):,} x {_N_COMPONENTS} to {n_words} Gaussians")
    book = row.ours(lambda device: partial(_plain_mixture(n_words, device).fit, points))
    row.notes["our log likelihood"] = round(ours := _likelihood(points, *_parameters_of(book)), 2)
    for name, fit in (("VLFeat", by_vlfeat), ("scikit-learn", by_scikit_learn)):
        row.peer(name, partial(reaching_ours, fit, name))
    yield row


def fisher(inputs: Inputs) -> Iterator[Row]:
    arrays = _projected(inputs)
    book = _plain_mixture(inputs.size(256, 16), "cpu").fit(cl.Bags.from_arrays(arrays))
    encoder = cl.FisherVectors(book, temperature=1, intra_normalization=0)
    means, variances, priors = _parameters_of(book)
    theirs = partial(vlfeat.fisher_vector, means=means, variances=variances, priors=priors)
    return _beside_vlfeat("Fisher vectors", encoder, arrays, theirs)


def vlad(inputs: Inputs) -> Iterator[Row]:
    arrays = [bag.descriptors.numpy() for bag in _bags(inputs)]
    book = cl.KMeansCodebook(inputs.size(256, 16), device="cpu").fit(cl.Bags.from_arrays(arrays))
    theirs = partial(vlfeat.vlad, words=book.words_)
    return _beside_vlfeat("VLAD", cl.VLAD(book, intra_normalization=0), arrays, theirs)


def _beside_vlfeat(
    stage: str, encoder: cl.Encoder, arrays: list[Any], encode: Callable[[Any], Any]
) -> Iterator[Row]:
    def ours(bags: cl.Bags, device: str) -> Work:
        return partial(encoder.set_params(device=device).fit(bags).transform, bags)

    def theirs(some: list[Any]) -> Work:
        vlfeat.library()
        floats = [points.astype(np.float32) for points in some]
        return lambda: np.array(list(map_threads(encode, floats)))

    for some in (arrays, arrays[:1]):
        row = Row(stage, f"{len(some)} of the scenes, {encoder.codebook.n_words_} words")
        vectors = row.ours(partial(ours, cl.Bags.from_arrays(some)))
        if (reference := row.peer("VLFeat", partial(theirs, some))) is not None:
            row.notes["least cosine to VLFeat"] = round(
                float((vectors * reference).sum(1).min()), 4
            )
        yield row


def _bags(inputs: Inputs) -> cl.Bags:
    photos = find_images(inputs.scenes())
    return cl.DenseSIFT(device="cpu").transform(
        photos[:: len(photos) // 100][: inputs.size(100, 20)]
    )


def _projected(inputs: Inputs) -> list[Any]:
    """Each photo's descriptors after PCA, which the peers leave to their users."""
    arrays = [bag.descriptors.float() / 512 for bag in _bags(inputs)]
    sample = torch.cat(arrays)[::10]
    axes = torch.linalg.eigh(sample.T.cov()).eigenvectors[:, -_N_COMPONENTS:]
    return [((points - sample.mean(0)) @ axes).numpy() for points in arrays]


def _plain_mixture(n_words: int, device: str) -> cl.GaussianMixtureCodebook:
    return cl.GaussianMixtureCodebook(n_words, n_components=None, min_variance=1e-4, device=device)


def _parameters_of(book: cl.GaussianMixtureCodebook) -> tuple[Any, ...]:
    """The means, variances and priors in the units of the input."""
    parts = (book.words_, book.variances_.cpu() * book.projection_.scale**2, book.priors_.cpu())
    return tuple(np.ascontiguousarray(part, np.float32) for part in map(np.asarray, parts))


def _likelihood(points: Any, means: Any, variances: Any, priors: Any) -> float:
    x, means, variances = (part.astype(np.float64) for part in (points, means, variances))
    constants = np.log(priors) - (means**2 / variances + np.log(2 * np.pi * variances)).sum(1) / 2
    logits = x @ (means / variances).T - x**2 @ (0.5 / variances).T + constants
    return float(logsumexp(logits, axis=1).mean())
