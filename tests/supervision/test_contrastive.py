import numpy as np
import pytest
import torch

import codebooklearn as cl
from codebooklearn.metrics import mean_average_precision
from codebooklearn.supervision import contrastive


@pytest.fixture(scope="module")
def photos():
    """Two weak dimensions tell the four tags apart. Six strong ones are each photo's own style."""
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 4
    signal = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[labels, None] + rng.normal(
        0, 1, (120, 60, 2)
    )
    style = rng.normal(0, 2, (120, 1, 6)) + rng.normal(0, 2, (120, 60, 6))
    return cl.Bags.from_arrays(np.concatenate([signal, style], axis=2)), labels


def retrieval_score(book, bags, labels):
    histograms = cl.BagOfWords(book, levels=0).fit_transform(bags)
    rankings = np.argsort(-cl.intersection_kernel(histograms[80:], histograms[:80]), axis=1)
    return mean_average_precision(
        rankings, [np.flatnonzero(labels[:80] == own) for own in labels[80:]]
    )


def test_the_gradients_equal_those_of_autograd(rng):
    patches, factor, words, slopes = (
        torch.tensor(0.2 * rng.normal(size=shape), dtype=torch.float32)
        for shape in ((30, 5), (5, 3), (7, 3), (3, 7))
    )
    assigned = contrastive.assign_softly(patches @ factor, words, 3)
    found = contrastive.gradients(patches, patches @ factor, words, assigned, slopes)

    factor, words, ids = factor.requires_grad_(), words.requires_grad_(), assigned.ids.long()
    distances = ((patches @ factor)[:, None] - words[ids]).square().sum(2)
    shares = torch.zeros(30, 7).scatter(1, ids, (-contrastive._BETA / 2 * distances).softmax(1))
    torch.testing.assert_close(
        assigned.histograms, shares.view(3, 10, 7).mean(1), atol=1e-4, rtol=0
    )
    expected = torch.autograd.grad((shares.view(3, 10, 7).mean(1) * slopes).sum(), [factor, words])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def test_training_finds_the_tags_of_new_photos(photos, device):
    bags, labels = photos
    with torch.no_grad():
        book = cl.WeaklySupervisedCodebook(12, n_steps=80, device=device).fit(
            bags[:80], labels[:80]
        )
    plain = cl.GraphCodebook(12).fit(bags[:80])
    assert retrieval_score(book, bags, labels) > 0.85 > 0.5 > retrieval_score(plain, bags, labels)
    assert book.validation_["trained"] > book.validation_["untrained"]
    assert book.history_[-1]["loss"] < book.history_[0]["loss"]


def test_a_layered_graph_gets_the_trained_metric_and_one_seed_one_result(photos):
    bags, labels = photos
    first, second = (
        cl.WeaklySupervisedCodebook(40, n_steps=60, n_layers=2).fit(bags[:80], labels[:80])
        for _ in range(2)
    )
    assert len(first.vocabulary_.layers) == 2
    assert retrieval_score(first, bags, labels) > 0.7
    assert np.array_equal(first.words_, second.words_)


@pytest.mark.parametrize("tags", ["too few", "meaningless"])
def test_tags_that_cannot_help_change_nothing(photos, rng, tags):
    bags, labels = photos
    # With unequal tags, ranking the photos of the common ones first can look like a gain.
    unequal = [[tag for tag in range(6) if rng.random() < 0.6 / (1 + tag)] for _ in labels]
    given = [*labels[:20], *[None] * 100] if tags == "too few" else unequal
    book = cl.WeaklySupervisedCodebook(12, n_steps=200).fit(bags, given)
    assert np.array_equal(book.words_, cl.WeaklySupervisedCodebook(12).fit(bags).words_)
    assert (book.validation_ is None) == (tags == "too few")
