import numpy as np
import pytest
import torch

import codebooklearn as cl
from codebooklearn.codebooks.bits import are_packed_bits


@pytest.fixture(scope="module")
def orbs(pictures):
    return cl.ORB(200).transform(pictures)


def hamming(left, right):
    return np.bitwise_count(left[:, None] ^ right).sum(2)


@pytest.mark.parametrize("kind", [cl.KMeansCodebook, cl.GraphCodebook])
@pytest.mark.parametrize("n_bytes", [32, 61])
def test_the_nearest_word_is_by_hamming_distance(orbs, kind, n_bytes, device):
    points = np.hstack([orbs.descriptors, orbs.descriptors[::-1]])[:600, :n_bytes]
    book = kind(20, device=device).fit(points)
    assert (book.words_.dtype, book.words_.shape[1]) == (np.uint8, n_bytes)
    assert np.array_equal(book.predict(points), hamming(points, book.words_).argmin(1))


def test_numbers_are_not_taken_for_bits(orbs, bags, scenes, rng):
    patches = scenes[0].pixels[:192, :256, 1].reshape(24, 8, 32, 8).swapaxes(1, 2).reshape(-1, 64)
    clusters = rng.integers(20, 236, (9, 32)).repeat(50, 0) + rng.integers(-20, 20, (450, 32))
    flat = rng.integers(256, size=(300, 1)).repeat(32, 1)
    for numbers in (
        patches,
        clusters,
        flat,
        bags.descriptors[:3000, :64],
        rng.integers(256, size=(99, 32)),
    ):
        assert not are_packed_bits(torch.tensor(numbers, dtype=torch.uint8))
    assert all(are_packed_bits(bag.descriptors) for bag in orbs)


def test_orb_finds_a_turned_view_and_where_it_lies(pictures, device, tmp_path):
    cl.save(cl.ImageSearch(features=cl.ORB(300), device=device).fit(pictures), tmp_path)
    view = np.rot90(np.array(pictures[4])[20:, 30:], 2)
    hits = cl.load(tmp_path, device).search([view, np.zeros((9, 9))], 2)
    assert (hits.ids[0][0], hits.is_match[0], hits.ids[1]) == (4, [True, False], [])
    points = hits.matches[0][0]
    assert np.median(np.abs([256, 192] - points[:, :2] - points[:, 2:])) < 1.5


def test_fisher_vectors_of_bits_do_not_depend_on_their_order_in_a_byte(orbs):
    def similarities(arrays):
        vectors = cl.FisherVectors(cl.GaussianMixtureCodebook(4)).fit_transform(
            cl.Bags.from_arrays(arrays)
        )
        return vectors @ vectors.T

    arrays = [bag.descriptors.numpy() for bag in orbs]
    flipped = [np.packbits(np.unpackbits(each, 1), 1, bitorder="little") for each in arrays]
    np.testing.assert_allclose(similarities(arrays), similarities(flipped), atol=0.02)


@pytest.mark.parametrize("start", [lambda model: model, lambda model: model.fit([])])
def test_with_a_vocabulary_an_index_starts_empty_and_takes_a_frame_at_a_time(orbs, start, tmp_path):
    cl.save(cl.GraphCodebook(300).fit(orbs), tmp_path / "words")
    index, closures = start(cl.ImageSearch(features=cl.ORB(200), codebook=tmp_path / "words")), []
    assert (index.search(orbs[:1]).ids, index.pairs()) == ([[]], [])
    cl.save(index, tmp_path / "empty")
    index = cl.load(tmp_path / "empty")
    for frame in [*range(12), 3, 7]:
        hits = index.search(orbs[[frame]], 1)
        closures += hits.ids[0] if any(hits.is_match[0]) else []
        index.add(orbs[[frame]])
    assert closures == [3, 7]
    assert len(index.index_.segment_list_.segments) < 7
