import numpy as np
import pytest
from scipy.spatial.distance import cdist

import codebooklearn as cl

KINDS = [cl.KMeansCodebook, cl.VocabularyTree, cl.GraphCodebook]


@pytest.fixture(scope="module")
def sift(bags):
    return bags[:12].descriptors


def distortion(book, points):
    return np.square(points - book.words_[book.predict(points)]).sum(1).mean()


def test_kmeans_predicts_with_the_very_words_it_shows(sift, device):
    book = cl.KMeansCodebook(50, device=device).fit(sift)
    assert np.array_equal(book.predict(sift), cdist(sift, book.words_, "sqeuclidean").argmin(1))


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_fixes_the_words(kind, sift, device):
    first, again, other = (
        kind(40, device=device, random_state=np.int64(seed)).fit(sift).words_ for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("scale", "offset"), [(2.0**-100, 0), (2.0**100, 0), (1, 2.0**36)])
def test_scale_and_offset_change_nothing(kind, scale, offset, rng):
    points = rng.integers(-999, 999, (500, 3)) / 64
    moved = points * scale + offset
    assert np.array_equal(kind(12).fit(moved).predict(moved), kind(12).fit(points).predict(points))


@pytest.mark.parametrize("kind", KINDS)
def test_a_metric_goes_in_front_of_any_codebook(kind, rng):
    points = np.column_stack([rng.normal(0, 100, 400), np.arange(400) % 2])
    book = kind(2, metric=np.diag([1e-8, 1])).fit(points)
    np.testing.assert_allclose(book.words_[book.predict(points), 1], points[:, 1], atol=0.01)
    with pytest.raises(cl.InputError, match="positive definite"):
        kind(2, metric=np.diag([1, -1])).fit(points)


@pytest.mark.parametrize("kind", KINDS)
def test_few_or_repeated_points_give_fewer_words(kind):
    with pytest.warns(UserWarning, match="3 of the 5000 words"):
        book = kind(5000).fit([[0, 0], [0, 9], [9, 0]])
    assert sorted(book.predict([[0, 0], [0, 9], [9, 0]])) == [0, 1, 2]
    assert np.allclose(kind(10).fit(np.ones((50, 4))).words_, 1)


def test_the_graph_is_as_good_as_kmeans_and_better_than_the_tree(sift, real_device):
    device = real_device
    kmeans, tree = (distortion(kind(600, device=device).fit(sift), sift) for kind in KINDS[:2])
    graph = cl.GraphCodebook(600, n_layers=3, device=device).fit(sift)
    assert distortion(graph, sift) < min(1.05 * kmeans, tree)
    assert np.mean(graph.predict(sift) == cdist(sift, graph.words_, "sqeuclidean").argmin(1)) > 0.95


def test_more_paths_find_nearer_words_in_a_tree(sift):
    tree = cl.VocabularyTree(300).fit(sift)
    one, five = (distortion(tree.set_params(paths=paths), sift) for paths in (1, 5))
    assert five < one
    assert 280 <= tree.n_words_ <= 300


@pytest.mark.parametrize(
    "settings",
    [
        {"n_layers": 3, "link_strength": 1},
        {"radii": [300, 250, 200]},
        {"n_layers": 3, "weighting": "uniform"},
    ],
)
def test_no_word_is_out_of_reach_or_a_dead_end(sift, settings):
    graph = cl.GraphCodebook(200, paths=1, **settings).fit(sift[::4])
    assert len(graph.vocabulary_.links) == 2
    for links in graph.vocabulary_.links:
        assert links.lengths.all()
        assert links.transposed.lengths.all()
    assert graph.predict(sift).min() >= 0


@pytest.mark.parametrize(
    "settings",
    [{"n_words": 2**24 + 1}, {"n_words": 2.5}, {"radii": [1, 2]}, {"radii": [0]}, {"paths": 0}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(cl.InputError):
        cl.GraphCodebook(**settings).fit([[0]])


def test_a_metric_of_low_rank_serves_every_stage(rng, device, tmp_path):
    factor, points = rng.normal(size=(9, 3)), rng.normal(size=(300, 9))
    book = cl.GraphCodebook(8, metric=factor @ factor.T, device=device).fit(points)
    cl.save(book, tmp_path)
    nearest = np.square((points[:, None] - book.words_) @ factor).sum(2).argmin(1)
    assert np.array_equal(cl.load(tmp_path, device).predict(points), nearest)
    bags = cl.Bags.from_arrays(np.split(points, 6))
    assert cl.VLAD(book).fit_transform(bags).shape == (6, 3 * book.n_words_)
    assert cl.InvertedIndex(book, n_bits=64).add(bags).search(bags[4:5], 1).ids == [[4]]
    assert len(cl.MeanShift(99, metric=factor @ factor.T).fit(points).predict(points)) == 300
