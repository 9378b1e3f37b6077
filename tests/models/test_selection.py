"""Unequal classes, copies, and how much evidence it takes to choose another rule."""

import io

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import codebooklearn as cl
from codebooklearn.models.selection import best_pair

WORDS = cl.Codebook().set_words(np.eye(200))


def bags_of(labels, rng, signal=0.35):
    """Each class favours its own twenty words a little."""
    odds = 1 + signal * (np.arange(200) // 20 == np.asarray(labels)[:, None])
    drawn = [rng.choice(200, 900, p=own / own.sum()) for own in odds]
    return cl.Bags.from_arrays([np.eye(200, dtype=np.uint8)[words] for words in drawn])


def classifier(**settings):
    return cl.ImageClassifier(codebook=WORDS, levels=0, n_assignments=1, **settings)


@pytest.mark.parametrize("settings", [{}, {"weights": "equal", "classifier": "ridge"}])
def test_a_small_class_is_found_and_counts_equally_in_the_table(rng, settings):
    labels, truth = np.repeat([0, 1], [200, 8]), np.repeat([0, 1], 40)
    model, new = classifier(**settings).fit(bags_of(labels, rng), labels), bags_of(truth, rng)
    guesses = model.predict(new)
    assert balanced_accuracy_score(truth, guesses) > 0.85
    assert np.array_equal(guesses, model.decision_function(new) > 0)
    assert model.score(new[:50], truth[:50]) == np.mean(guesses[:50] == truth[:50])
    held_out = balanced_accuracy_score(labels[model.held_out_], model.held_out_scores_.argmax(1))
    assert held_out > 0.85
    assert all(0.7 < row["accuracy"] <= 1 for row in model.validation_ if row["chosen"])


def test_classes_that_cannot_be_told_apart_are_not_reported_as_accurate(rng):
    labels = np.repeat([0, 1], [200, 12])
    model = classifier().fit(bags_of(labels, rng, signal=0), labels)
    assert max(row["accuracy"] for row in model.validation_) < 0.75


def test_copies_are_held_out_together(scenes, rng, device):
    def saved_again(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
        return Image.open(file)

    originals = [scene.pixels for scene in scenes[:24]]
    labels = np.tile(rng.permutation(24) % 2, 2)  # only a copy can give these away
    copies = [*originals[:12], *map(saved_again, originals[12:])]
    model = cl.ImageClassifier(codebook=cl.KMeansCodebook(200), device=device)
    model.fit([*originals, *copies], labels)
    assert max(row["accuracy"] for row in model.validation_) < 0.8


def test_another_rule_needs_more_than_a_few_photos_in_its_favour():
    truth = np.arange(100) % 2

    def with_mistakes(n):
        return np.where(np.arange(100) < n, 1 - truth, truth)

    assert best_pair({"usual": with_mistakes(10), "lucky": with_mistakes(8)}, truth) == "usual"
    guesses = {"usual": with_mistakes(20), "good": with_mistakes(10), "best": with_mistakes(5)}
    assert best_pair(guesses, truth) == "best"
