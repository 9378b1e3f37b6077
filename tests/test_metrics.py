import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_curve

from codebooklearn.core.errors import InputError
from codebooklearn.metrics import (
    average_precision,
    equal_error_rate,
    mean_average_precision,
    oxford_average_precision,
    ukbench_score,
)


def test_average_precision_divides_by_all_relevant_ids():
    ranking, relevant = [1, 8, 2, 9, 3], {1, 2, 3, 4}
    assert average_precision(ranking, relevant) == pytest.approx((1 + 2 / 3 + 3 / 5) / 4)
    assert average_precision(ranking, relevant, n=3) == pytest.approx((1 + 2 / 3) / 4)
    assert average_precision([], relevant) == 0


def test_average_precision_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores, relevant = rng.random(200), rng.random(200) < 0.2
    ours = average_precision(np.argsort(-scores), np.flatnonzero(relevant))
    assert ours == pytest.approx(average_precision_score(relevant, scores))


def test_means_over_queries():
    rankings = np.array([[0, 1, 2, 3, 4], [0, 4, 1, 5, 6]])
    relevants = [range(4), range(4, 8)]
    assert mean_average_precision(rankings, relevants, n=2) == (2 / 4 + 0.5 / 4) / 2
    assert ukbench_score(rankings, relevants) == 3


@pytest.mark.parametrize(
    ("ranking", "expected"),
    [
        ("ajb", 1),
        ("ajxb", 1 / 2 + (1 / 2 + 2 / 3) / 4),
        ("xab", (0 + 1 / 2) / 4 + (1 / 2 + 2 / 3) / 4),
        ("jx", 0),
    ],
)
def test_oxford_sums_trapezoids_and_skips_junk(ranking, expected):
    assert oxford_average_precision(list(ranking), {"a", "b"}, {"j"}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "confidences", "expected"),
    [
        ([1, 1, 0], [3, 2, 1], 0),
        ([-1, 1, 1], [3, 2, 1], 1),
        ([True, False, False], [5, 5, 5], 0.5),
        ([1, 1, 0, 0], [3, 2, 2, 1], 0.25),
        ([1, 1, 0, 1, 0], [5, 4, 3, 2, -np.inf], 1 / 3),
    ],
)
def test_equal_error_rate(labels, confidences, expected):
    assert equal_error_rate(labels, confidences) == pytest.approx(expected)


def test_equal_error_rate_lies_on_the_roc_curve():
    rng = np.random.default_rng(0)
    labels = rng.random(300) < 0.3
    confidences = np.round(labels + rng.normal(size=300))
    error = equal_error_rate(labels, confidences)
    assert np.interp(error, *roc_curve(labels, confidences)[:2]) == pytest.approx(1 - error)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (average_precision, ([1], []), "no relevant ids"),
        (average_precision, ([1, 1], [1]), "ranked twice"),
        (average_precision, (["a.jpg"], "a.jpg"), "put it in a list"),
        (average_precision, ([1], [1], 0), "n must be"),
        (mean_average_precision, ([], []), "at least one query"),
        (ukbench_score, ([[1]], [[1], [2]]), "1 rankings and 2 sets"),
        (equal_error_rate, ([1, 1], [1, 2]), "both positives and negatives"),
        (equal_error_rate, (["bike", "car"], [1, 2]), "true and false"),
        (equal_error_rate, ([0, 1], [1, np.nan]), "NaN"),
        (equal_error_rate, ([0, 1], [1]), "one confidence for each"),
    ],
)
def test_undefined_scores_are_refused(metric, arguments, message):
    with pytest.raises(InputError, match=message):
        metric(*arguments)
