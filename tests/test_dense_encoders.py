"""The Gaussian mixture, Fisher vectors and VLAD, against their definitions."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.mixture import GaussianMixture

import codebooklearn as cl
from codebooklearn.core.dense import DenseRows
from codebooklearn.similarity import DotProduct


@pytest.fixture
def arrays(rng):
    centres = rng.normal(0, 4, (4, 5))
    return [centres[rng.integers(4, size=n)] + rng.normal(size=(n, 5)) for n in (300, 0, 1, 500)]


def normalised(blocks):
    roots = (np.sign(blocks) * np.sqrt(np.abs(blocks))).T.ravel()
    return roots / (np.linalg.norm(roots) or 1)


def test_the_mixture_is_as_likely_as_scikit_learns(arrays, device):
    points = np.concatenate(arrays)
    book = cl.GaussianMixtureCodebook(8, n_components=None, min_variance=1e-4, device=device)
    peer = GaussianMixture(8, covariance_type="diag", random_state=0).fit(points)
    assert book.fit(points).score(points) == pytest.approx(peer.score(points), abs=0.1)


def test_fisher_vectors_follow_their_formula(arrays, device):
    bags = cl.Bags.from_arrays(arrays)
    book = cl.GaussianMixtureCodebook(3, n_components=None, device="cpu").fit(bags)
    means, priors = book.words_, book.priors_.numpy()
    spreads = book.variances_.sqrt().numpy() * book.projection_.scale

    def by_formula(points):
        u = (points[:, None] - means) / spreads
        q = softmax(np.log(priors / spreads.prod(1)) - (u**2).sum(2) / 2, axis=1)[:, :, None]
        sums = np.hstack([(q * u).sum(0), (q * (u**2 - 1)).sum(0) / 2**0.5])
        return normalised(sums / np.sqrt(priors)[:, None])

    encoder = cl.FisherVectors(book, temperature=1, intra_normalization=0, device=device)
    vectors = encoder.fit_transform(bags)
    assert not vectors[1].any()
    for photo in (0, 2, 3):
        assert vectors[photo] @ by_formula(arrays[photo]) > 0.998


def test_vlad_follows_its_formula(arrays, device):
    book = cl.KMeansCodebook(3).fit(np.concatenate(arrays))

    def by_formula(points):
        sums, words = np.zeros((3, 5)), book.predict(points)
        np.add.at(sums, words, points - book.words_[words])
        return normalised(sums)

    vectors = cl.VLAD(book, intra_normalization=0, device=device).fit_transform(
        cl.Bags.from_arrays(arrays)
    )
    np.testing.assert_allclose(vectors, [*map(by_formula, arrays)], atol=1e-4)


@pytest.mark.parametrize("n_words", [16, 15])
def test_a_mirror_image_is_encoded_without_being_described(scenes, bags, n_words):
    pixels = scenes[0].pixels
    pair = cl.DenseSIFT((16, 32), colour=True).transform([pixels, pixels[:, ::-1]])
    book = cl.GaussianMixtureCodebook(n_words).fit(bags)

    def likeness(mirror_weight):
        photo, in_mirror = cl.FisherVectors(book, mirror_weight=mirror_weight).fit_transform(pair)
        return photo @ in_mirror

    assert likeness(1) > 0.97  # the grid of patches is not quite symmetric
    assert likeness(0) + 0.05 < likeness(0.5) < likeness(1)


def test_the_vector_does_not_depend_on_the_photos_resolution(bags):
    encoder, bag = cl.FisherVectors(cl.GaussianMixtureCodebook(8)).fit(bags), bags[0]
    enlarged = cl.Bags.from_arrays(
        [bag.descriptors.numpy()], [3 * bag.frames], [3 * np.array(bag.size)]
    )
    np.testing.assert_allclose(encoder.transform(enlarged), encoder.transform(bags[:1]), atol=1e-3)
    with pytest.raises(cl.InputError, match="layout=0"):
        encoder.transform(cl.Bags.from_arrays([bag.descriptors]))


@pytest.mark.parametrize(
    "codebook",
    [
        cl.GraphCodebook(9, n_layers=2),
        cl.VocabularyTree(9, branching=3),
        cl.WeaklySupervisedCodebook(9),
        cl.GaussianMixtureCodebook(9),
    ],
    ids=lambda codebook: type(codebook).__name__,
)
def test_vlad_takes_every_codebook(bags, scenes, codebook):
    labels = [scene.label for scene in scenes]
    model = cl.ImageClassifier(encoder=cl.VLAD(), codebook=codebook).fit(bags[:30], labels[:30])
    assert type(model.codebook_) is type(codebook)
    assert model.score(bags[30:], labels[30:]) > 0.8


def test_a_global_descriptor_gets_its_share_of_the_similarity(arrays):
    bags = cl.Bags.from_arrays([arrays[0]] * 2, global_descriptors=[[3, 0, 0], [0, 4, 0]])
    first, second = cl.VLAD(cl.KMeansCodebook(2).fit(arrays[3]), global_weight=0.6).fit_transform(
        bags
    )
    assert (first @ first, first @ second) == pytest.approx((1, 0.4), abs=1e-5)


def test_packed_rows_keep_their_products(rng):
    matrix = torch.tensor(rng.normal(size=(700, 4100)) * rng.random((700, 1))).float()
    rows, exact = DenseRows.of(matrix), matrix @ matrix.T
    torch.testing.assert_close(
        DotProduct().matrix(rows, rows, matrix.device), exact, atol=0.01, rtol=1e-4
    )
    packed = rows.packed()
    assert packed.values.nbytes + packed.scales.nbytes < matrix.nbytes / 6.9
    errors = DotProduct().matrix(rows, packed, matrix.device) - exact
    assert (errors / (exact.diag()[:, None] * exact.diag()).sqrt()).abs().max() < 0.02


@pytest.mark.parametrize("n_rows", [8, 100])
def test_triplet_vectors_of_dense_rows_are_sums_over_each_word(rng, n_rows):
    vectors, indices = rng.normal(size=(n_rows, 5, 3)), rng.integers(n_rows, size=(20, 3))
    rows = DenseRows.of(torch.tensor(vectors).float().flatten(1))
    i, j, k = vectors[indices.T]
    found = DotProduct().triplet_vectors(rows, torch.tensor(indices), 3).dense()
    np.testing.assert_allclose(found, (i * (j - k)).sum(1), atol=1e-5)
