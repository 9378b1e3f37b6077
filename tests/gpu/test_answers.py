"""Every task gives the CPU's answers on a real GPU or, without one, on each emulated card.

Descriptors may differ by 1 in a byte, which can move a patch to another word. So the tasks are
compared exactly on the same descriptors, and by their labels and hits when they start from photos.
"""

import numpy as np
import pytest
import torch

import codebooklearn as cl
from codebooklearn.kernels.selfcheck import PRIMITIVES
from codebooklearn.kernels.variants import has_variant
from codebooklearn.kernels.verdicts import kernel_agrees
from codebooklearn.weights.sampling import random_triplets
from tests.emulator import EIGHT_GB, H100, T4, emulated
from tests.emulator.compiling import SHARED_BYTES, compile_launches

pytestmark = pytest.mark.filterwarnings("error:.*Triton")

TRITON_KERNELS = [name for name in PRIMITIVES if has_variant(name, "cuda")]
FEATURES = cl.DenseSIFT((16,), step=8, colour=True)
recorded_launches = set()


if torch.cuda.is_available():

    @pytest.fixture(params=["Triton", "plain torch"])
    def gpu(request, monkeypatch):
        if request.param != "Triton":
            monkeypatch.setattr("codebooklearn.kernels.dispatch.is_trusted", lambda *_: False)

else:

    @pytest.fixture(params=[H100, T4, EIGHT_GB], ids=lambda card: card.name)
    def gpu(request, emulator):
        """Triton launches are interpreted. A tensor made without naming a device is an error."""
        with emulated(request.param) as gpu:
            torch.set_default_device("meta")
            yield gpu
            torch.set_default_device(None)
        assert gpu.counts.launches
        assert bool(gpu.counts.triton_launches) == (request.param != T4)
        recorded_launches.update(gpu.kernel_launches)


def reloaded(model, folder):
    cl.save(model, folder)
    return cl.load(folder, "cuda")


@pytest.mark.parametrize("name", TRITON_KERNELS)
def test_each_kernel_agrees_with_its_plain_form(name, emulator):
    with emulated(H100) as gpu:
        assert kernel_agrees(name, torch.device("cuda", 0))
    assert gpu.counts.triton_launches
    recorded_launches.update(gpu.kernel_launches)


def test_dense_sift_of_mixed_sizes(gpu, thumbnails):
    images = [*thumbnails[:4], thumbnails[4][:9, :33], thumbnails[5][:3]]
    ours, theirs = (
        cl.DenseSIFT((8, 32), colour=True, max_side=60, device=device).transform(images)
        for device in ("cuda", "cpu")
    )
    differences = np.abs(ours.descriptors.astype(int) - theirs.descriptors)
    assert differences.max() <= 1
    assert differences.mean() < 0.01
    assert np.array_equal(ours.positions, theirs.positions)


def test_classifying(gpu, thumbnails, scenes, tmp_path):
    labels = [scene.label for scene in scenes[:12]]
    models = [
        cl.ImageClassifier(
            features=FEATURES, codebook=cl.KMeansCodebook(16), weights="idf", device=device
        )
        for device in ("cuda", "cpu")
    ]
    bags = FEATURES.transform(thumbnails)
    ours, theirs = (model.fit(bags, labels) for model in models)
    assert np.array_equal(ours.encoder_.codebook_.words_, theirs.encoder_.codebook_.words_)
    assert ours.validation_ == theirs.validation_
    ours = reloaded(ours, tmp_path)
    np.testing.assert_allclose(ours.classify(bags).scores, theirs.classify(bags).scores, atol=1e-5)
    assert np.array_equal(ours.predict(thumbnails), theirs.predict(thumbnails))


@pytest.mark.parametrize("kind", [cl.FisherVectors, cl.VLAD])
def test_classifying_dense_vectors(gpu, thumbnails, scenes, kind, tmp_path):
    labels, bags = [scene.label for scene in scenes[:12]], FEATURES.transform(thumbnails)

    def fitted(device):
        book = cl.GaussianMixtureCodebook(40, n_iterations=1, samples_per_word=4)
        model = cl.ImageClassifier(
            encoder=kind(), codebook=book, weights="equal", classifier="ridge", device=device
        )
        return model.fit(bags[:9], labels[:9]).add(bags[9:], labels[9:])

    ours = reloaded(fitted("cuda"), tmp_path)
    answers, expected = ours.classify(bags), ours.set_params(device="cpu").classify(bags)
    np.testing.assert_allclose(answers.scores, expected.scores, atol=2e-3)
    assert answers.labels.tolist() == fitted("cpu").predict(bags).tolist() == labels
    assert answers.is_copy.all()


def test_searching(gpu, pictures, tmp_path):
    def answers(device):
        codebook = cl.GraphCodebook(12, n_layers=2, n_iterations=1, samples_per_word=3, paths=2)
        model = cl.ImageSearch(
            features=cl.KeypointSIFT(24), codebook=codebook, kinds=False, device=device
        )
        model.fit(pictures[:3]).add(pictures[3:4]).remove([0])
        model = reloaded(model, tmp_path) if device == "cuda" else model
        queries = [pictures[3].rotate(4), np.zeros((40, 40)), pictures[1]]
        return model.codebook_.words_, model.search(queries)

    (our_words, ours), (their_words, theirs) = answers("cuda"), answers("cpu")
    assert np.array_equal(our_words, their_words)
    assert (ours.ids, ours.inliers) == (theirs.ids, theirs.inliers)
    assert [ids[:1] for ids in ours.ids] == [[3], [], [1]]
    assert ours.is_match[2][0]
    np.testing.assert_allclose(np.hstack(ours.scores), np.hstack(theirs.scores), atol=1e-5)


def test_searching_for_a_kind(gpu, rng, tmp_path):
    bags, tags = cl.Bags.from_arrays(rng.normal(size=(6, 8, 4))), ["a", "b", None] * 2
    model = cl.ImageSearch(codebook=cl.KMeansCodebook(2, n_iterations=1), n_bits=0, device="cuda")
    ours = reloaded(model.fit(bags, tags), tmp_path).search(bags[:2], mode="kind")
    theirs = model.set_params(device="cpu").search(bags[:2], mode="kind")
    assert ours.ids == theirs.ids
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=2e-3)


@pytest.mark.parametrize("rule", ["competition", "paper"])
def test_localising(gpu, thumbnails, scenes, rule, tmp_path):
    bags, tags = FEATURES.transform(thumbnails[:4]), [scene.tags for scene in scenes[:4]]
    codebook = cl.WeaklySupervisedCodebook(
        4,
        propagation=rule,
        metric_rule="paper" if rule == "paper" else "between",
        correlation=None,
        n_iterations=1,
        max_rounds=1,
    )
    ours, theirs = (
        cl.TagLocalizer(
            features=FEATURES, codebook=codebook, encoder="bag_of_words", device=device
        ).fit(bags, tags)
        for device in ("cuda", "cpu")
    )
    ours = reloaded(ours, tmp_path)
    assert np.array_equal(ours.codebook_.predict(bags), theirs.codebook_.predict(bags))
    assert ours.suggest_tags(thumbnails[0], 2) == theirs.suggest_tags(thumbnails[0], 2)
    heatmaps = (model.heatmap(bags[0], "cat") for model in (ours, theirs))
    np.testing.assert_allclose(*heatmaps, atol=1e-4)


@pytest.mark.parametrize(("n_dims", "spread"), [(2, 30), (40, 1), (40, 3000)])
def test_mean_shift(gpu, rng, n_dims, spread):
    """The widest spread is where distances from a float32 product would be useless."""
    points = spread * rng.integers(3, size=(150, 1)) + rng.normal(0, 0.1, (150, n_dims))
    ours, theirs = (
        cl.MeanShift(2, max_seeds=20, device=device).fit(points) for device in ("cuda", "cpu")
    )
    assert len(ours.cluster_centers_) == 3
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-3)
    assert np.array_equal(ours.labels_, theirs.labels_)


def test_a_tree(gpu, rng):
    points = rng.integers(256, size=(40, 32))
    ours, theirs = (
        cl.VocabularyTree(4, branching=2, n_iterations=1, device=device).fit(points).words_
        for device in ("cuda", "cpu")
    )
    assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("solver", ["auto", "coordinate", "alternating"])
def test_solvers(gpu, histograms, rng, solver):
    H, labels = histograms[0][:, :12], histograms[1]
    problem = (H, random_triplets(labels, 4 if solver == "coordinate" else 40, rng), 3.0)
    optimum = cl.solve_triplet_qp(*problem, tol=1e-8, device="cpu").objective
    found = cl.solve_triplet_qp(*problem, tol=1e-4, solver=solver, device="cuda")
    assert found.objective * (1 - found.gap) - 1e-5 <= optimum <= found.objective + 1e-5


def test_the_recorded_launches_compile_for_each_architecture():
    """Spilled registers depend on the compiler's version, so the benchmarks report them."""
    if not recorded_launches:
        pytest.skip("it compiles what the other tests of this file launch")
    usages = compile_launches(recorded_launches)
    assert len(usages) == 4 * len(recorded_launches)
    assert [use for use in usages if use["shared_bytes"] > SHARED_BYTES[use["architecture"]]] == []
