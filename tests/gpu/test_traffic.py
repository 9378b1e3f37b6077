"""How often, and how much, the host and the GPU must talk. These are counts, not times."""

import numpy as np
import pytest
import torch

import codebooklearn as cl
from codebooklearn.core.devices import VALUES_WORTH_A_GPU
from tests.emulator import EIGHT_GB, H100, T4, Card, emulated

pytestmark = pytest.mark.usefixtures("emulator")
each_card = pytest.mark.parametrize("card", [H100, T4], ids=lambda card: card.name)


def random_bags(rng, n_photos, n_descriptors=200):
    arrays = rng.integers(256, size=(n_photos, n_descriptors, 32), dtype=np.uint8)
    frames = rng.uniform(1, 99, (n_photos, n_descriptors, 4))
    return cl.Bags.from_arrays(arrays, frames, [(100, 100)] * n_photos)


@pytest.mark.parametrize(("card", "most_launches"), [(H100, 3), (T4, 30)], ids=["H100", "T4"])
def test_dense_sift_goes_in_batches(card, most_launches, scenes):
    images = [scenes[n % 48].pixels[n % 7 : 80, n % 11 : 90] for n in range(64)]
    with emulated(card, interpret=False) as gpu:
        bags = cl.DenseSIFT(colour=True, device="cuda").transform(images)
        counts = gpu.counts
        gpu.restart_counts()
        assert all(bag.descriptors.is_cuda and bag.frames.is_cuda for bag in bags)
    assert counts.launches <= most_launches * 64
    assert counts.uploads <= 64 / 4
    assert counts.waits == 0


def test_cached_descriptors_are_downloaded_together_and_not_uploaded_again(photos, tmp_path):
    with emulated(H100, interpret=False) as gpu:
        extractor = cl.DenseSIFT((32,), device="cuda")
        bags = extractor.transform(photos, cache=tmp_path)
        assert (gpu.counts.downloads, bags.device.type) == (1, "cuda")
        assert np.array_equal(
            bags.descriptors, extractor.transform(photos, cache=tmp_path).descriptors
        )
    assert len(list(tmp_path.iterdir())) == len(photos)


@each_card
def test_a_batch_of_queries_is_scored_and_verified_together(card, pictures):
    extractor = cl.KeypointSIFT(150)
    model = cl.ImageSearch(device="cpu").fit(extractor.transform(pictures))
    queries = extractor.transform([pictures[n % 12].rotate(n / 4) for n in range(64)])
    expected = model.search(queries)
    with emulated(card, interpret=False) as gpu:
        hits = model.set_params(device="cuda").search(queries)
    assert (hits.ids, hits.inliers) == (expected.ids, expected.inliers)
    assert all(matches[0] for matches in hits.is_match)
    assert 0 < gpu.counts.waits <= 3 * 64


@each_card
def test_mean_shift_waits_a_few_times_a_step(card, rng):
    points = rng.uniform(0, 70, (50, 2)).repeat(100, 0) + rng.normal(0, 0.5, (5000, 2))
    with emulated(card, interpret=False) as gpu:
        model = cl.MeanShift(1.5, device="cuda").fit(points)
    assert 0 < gpu.counts.waits <= 10 * model.n_iter_


def test_gradient_steps_do_not_wait(histograms):
    with emulated(H100, interpret=False) as gpu:
        model = cl.CodewordWeights(n_triplets=300, c=1e3, device="cuda").fit(*histograms)
    assert gpu.counts.waits < 30 + 2 * model.n_iter_ < gpu.counts.triton_launches / 2


def test_a_network_runs_in_batches_and_in_half_precision(scenes):
    network, calls = torch.nn.Conv2d(3, 20, 16, 16), []
    network.register_forward_hook(lambda _, __, maps: calls.append((len(maps), maps.dtype)))
    images = [scene.pixels[:, : 256 if n % 2 else 128] for n, scene in enumerate(scenes[:20])]
    expected = cl.ModuleFeatures(network, max_side=64, device="cpu").transform(images).descriptors
    calls.clear()
    with emulated(H100):
        found = cl.ModuleFeatures(network, max_side=64).transform(images).descriptors
        assert network.weight.is_cpu
    assert calls == [(10, torch.float16)] * 2
    assert (network.weight.dtype, network.training) == (torch.float32, True)
    np.testing.assert_allclose(found, expected, atol=3e-3)


def test_auto_keeps_small_work_on_the_cpu(scenes, bags):
    labels = [scene.label for scene in scenes]
    model = cl.ImageClassifier(
        features=cl.DenseSIFT((16, 32), colour=True, max_side=256), codebook=cl.KMeansCodebook(40)
    )
    assert bags[:1].numel() < VALUES_WORTH_A_GPU < bags.numel()
    with emulated(H100, interpret=False) as gpu:
        model.fit(bags, labels)
        assert gpu.counts.triton_launches
        model.predict([scenes[0].pixels])
        counts = gpu.restart_counts()
        assert model.predict([scenes[0].pixels]) == labels[0]
        assert (counts.launches, counts.uploads, counts.downloads) == (0, 0, 0)
        assert model.score([scene.pixels for scene in scenes], labels) > 0.9
        assert counts.triton_launches


@pytest.mark.parametrize("task", ["knn", "ridge", "search"])
def test_a_collection_can_be_larger_than_the_card(task, rng):
    """The card has 16 MiB. The histograms take more than that, and the index twice as much."""
    bags = random_bags(rng, 2500)
    codebook = cl.KMeansCodebook(400, n_iterations=1, samples_per_word=2).fit(bags)
    rule = (cl.IntersectionKNN if task == "knn" else cl.IntersectionRidge)(n_landmarks=50)
    with emulated(Card("small", EIGHT_GB.capability, 2**-6), interpret=False) as gpu:
        if task == "search":
            model = cl.ImageSearch(
                codebook=codebook, n_assignments=1, verify=5, kinds=False, device="cuda"
            )
            assert model.fit(bags).search(bags[7:8], 1).ids == [[7]]
        else:
            model = cl.ImageClassifier(
                codebook=codebook, weights="idf", classifier=rule, device="cuda"
            )
            model.fit(bags, np.arange(2500) % 3)
            scores = model.classify(bags[:20]).scores
            expected = model.set_params(device="cpu").classify(bags[:20]).scores
            np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert 2**20 < gpu.counts.peak_bytes < 2**24


def test_descriptors_past_a_share_of_the_free_memory_wait_on_disk(scenes):
    images = [scene.pixels[:64, :64] for scene in scenes] * 16
    with emulated(Card("small", EIGHT_GB.capability, 2**-5), interpret=False) as gpu:
        bags = cl.DenseSIFT((8,), step=4, device="cuda").transform(images)
        assert bags.numel() > 2**24
        assert 2**22 < gpu.used_bytes[0] <= 2**23


def test_an_index_stays_on_the_host(rng, tmp_path):
    codebook = cl.KMeansCodebook(500, n_iterations=1, samples_per_word=4).fit(random_bags(rng, 20))
    new, moved = random_bags(rng, 1, n_descriptors=5), []
    for n_photos in (50, 500):
        cl.save(
            cl.ImageSearch(codebook=codebook, kinds=False).fit(random_bags(rng, n_photos)), tmp_path
        )
        with emulated(EIGHT_GB, interpret=False) as gpu:
            model = cl.load(tmp_path, "cuda")
            assert gpu.counts.uploads == 0
            model.add(new)  # this uploads the words
            adding = gpu.restart_counts()
            cl.save(model.add(new), tmp_path)
            moved.append(adding.uploaded_bytes + adding.downloaded_bytes)
            searching = gpu.restart_counts()
            assert model.set_params(verify=0).search(new, 2).ids == [[n_photos, n_photos + 1]]
    assert 0 < moved[0] == moved[1] < 4 * new[0].nbytes
    assert searching.uploaded_bytes < model.index_.segment_list_.segments[0].lists.nbytes / 10
