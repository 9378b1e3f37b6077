"""Collections past the memory budget, and past the number of landmarks."""

import sys
from pathlib import Path

import numpy as np
import pytest

import codebooklearn as cl
from codebooklearn import similarity
from codebooklearn.core.sampling import landmarks
from codebooklearn.matching import segment_list
from codebooklearn.models import validation

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def lies_in_a_deleted_file(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(end, 16) for end in line.split()[0].split("-"))
        if low <= tensor.data_ptr() < high:
            return line.endswith("(deleted)")
    return False


@pytest.fixture
def many_bags(rng):
    arrays = rng.integers(256, size=(400, 500, 32), dtype=np.uint8)
    frames = rng.uniform(1, 99, (400, 500, 4))
    return cl.Bags.from_arrays(arrays, frames, [(100, 100)] * 400)


@on_linux
def test_histograms_past_the_budget_lie_on_disk_and_classify_alike(many_bags, monkeypatch):
    book = cl.KMeansCodebook(1000, n_iterations=1, samples_per_word=2, device="cpu").fit(many_bags)

    def fitted():
        model = cl.ImageClassifier(codebook=book, weights="idf", classifier="knn", device="cpu")
        return model.fit(many_bags, np.arange(400) % 4)

    in_memory = fitted()
    monkeypatch.setenv("CODEBOOKLEARN_CHUNK_MB", "1")
    on_disk = fitted()
    assert lies_in_a_deleted_file(on_disk.classifier_.references_.values)
    assert not lies_in_a_deleted_file(in_memory.classifier_.references_.values)
    np.testing.assert_array_equal(
        on_disk.classify(many_bags).scores, in_memory.classify(many_bags).scores
    )


@on_linux
def test_an_index_past_the_budget_lies_on_disk_and_answers_alike(many_bags, monkeypatch, tmp_path):
    book = cl.KMeansCodebook(500, n_iterations=1, samples_per_word=2, device="cpu").fit(many_bags)
    expected = cl.ImageSearch(codebook=book, device="cpu").fit(many_bags).search(many_bags[::80])
    monkeypatch.setenv("CODEBOOKLEARN_CHUNK_MB", "1")
    monkeypatch.setattr(segment_list, "_SMALL", 1000)
    search = cl.ImageSearch(codebook=book, device="cpu").fit(many_bags)
    first, *later = search.index_.segment_list_.segments
    assert not lies_in_a_deleted_file(first.photos.frames)
    assert later
    assert all(lies_in_a_deleted_file(segment.photos.frames) for segment in later)
    cl.save(search, tmp_path)
    for model in (search, cl.load(tmp_path)):
        assert model.search(many_bags[::80]).ids == expected.ids
    monkeypatch.setattr("codebooklearn.core.threads._OPERATIONS_WORTH_A_THREAD", 1)
    assert search.search(many_bags[:1]).scores == expected.scores[:1]


def test_past_the_landmarks_no_full_similarity_matrix_is_formed(histograms, monkeypatch, device):
    H, labels = np.tile(histograms[0], (5, 1)), np.tile(histograms[1], 5)
    n_references, intersection = [], similarity.intersection
    monkeypatch.setattr(
        similarity,
        "intersection",
        lambda left, right: n_references.append(len(right)) or intersection(left, right),
    )
    weighted = cl.CodewordWeights(n_landmarks=50, device=device).fit_transform(H, labels)
    rules = [
        rule(n_landmarks=50, device=device).fit(weighted, labels)
        for rule in (cl.IntersectionKNN, cl.IntersectionRidge)
    ]
    assert set(n_references) == {50}
    assert min(rule.score(weighted, labels) for rule in rules) > 0.9


def test_validation_uses_a_bounded_sample_with_every_class(histograms, monkeypatch):
    monkeypatch.setattr(validation, "USUAL_LANDMARKS", 20)
    H, labels = histograms
    labels[7] = 3
    bags = cl.Bags.from_arrays([np.repeat(np.eye(30), (100 * row).astype(int), 0) for row in H])
    model = cl.ImageClassifier(codebook=cl.KMeansCodebook(30), levels=0, classifier="ridge")
    model.fit(bags, labels)
    assert model.class_sizes_.tolist() == [20, 19, 20, 1]
    assert model.held_out_scores_.shape == (19, 4)


def test_landmarks_keep_rare_classes_and_the_proportions_of_the_rest(rng):
    labels = rng.permutation(np.repeat([0, 1, 2, 3], [9000, 1000, 3, 1]))
    rows = landmarks(labels, 503, rng, least=2)
    assert (np.diff(rows) > 0).all()
    assert np.bincount(labels[rows]).tolist() == [450, 50, 2, 1]
