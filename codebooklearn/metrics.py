"""Scores for rankings and for two-class decisions, as the standard benchmarks define them.

A ranking is a sequence of ids, best first. Ids are anything hashable, such as paths or numbers.
"""

from collections.abc import Collection, Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codebooklearn.core.checks import check_integer
from codebooklearn.core.errors import InputError

type Ids = Iterable[Hashable]

UKBENCH_VIEWS = 4


def average_precision(ranking: Ids, relevant: Ids, n: int | None = None) -> float:
    """Compute the average precision of one ranking.

    It is the mean, over all relevant ids, of the precision at the rank of that id. A relevant id
    that is not retrieved counts as 0.

    Parameters
    ----------
    ranking : iterable of ids
        The retrieved ids, best first. A relevant id may appear only once.
    relevant : iterable of ids
        The ids that are right answers. There must be at least one.
    n : int, default=None
        If given, only the first `n` ranks are read. The divisor is still the number of all relevant
        ids (Cao et al. 2013, Eq. 16), so the score cannot reach 1 if there are more than `n` of
        them.

    Returns
    -------
    float
        The average precision, from 0 to 1.

    Examples
    --------
    >>> from codebooklearn import metrics
    >>> metrics.average_precision(["a", "x", "y", "b"], {"a", "b"})
    0.75
    """
    if n is not None:
        n = check_integer("n", n)
    ranks, n_relevant = _relevant_ranks(_as_list(ranking)[:n], relevant)
    return float(np.sum(np.arange(1, len(ranks) + 1) / ranks) / n_relevant)


def mean_average_precision(
    rankings: Collection[Ids], relevants: Collection[Ids], n: int | None = None
) -> float:
    """Compute the mean of `average_precision` over queries (mAP).

    Parameters
    ----------
    rankings : collection of iterables of ids
        For each query, the retrieved ids, best first.
    relevants : collection of iterables of ids
        For each query, the ids that are right answers. Each query needs at least one.
    n : int, default=None
        If given, only the first `n` ranks of each ranking are read, which gives mAP@N. Each query's
        divisor is still the number of all its relevant ids.

    Returns
    -------
    float
        The mean average precision, from 0 to 1.

    Examples
    --------
    >>> from codebooklearn import metrics
    >>> metrics.mean_average_precision([["a", "x"], ["x", "b"]], [{"a"}, {"b"}])
    0.75
    """
    queries = _pair_up(rankings, relevants)
    return float(np.mean([average_precision(found, wanted, n) for found, wanted in queries]))


def oxford_average_precision(ranking: Ids, relevant: Ids, junk: Ids) -> float:
    """Compute average precision as the Oxford Buildings benchmark does.

    It is the area under the precision-recall curve, summed in trapezoids (Philbin et al. 2007).

    Parameters
    ----------
    ranking : iterable of ids
        The retrieved ids, best first.
    relevant : iterable of ids
        The ids of the query's "good" and "ok" photos. There must be at least one.
    junk : iterable of ids
        The ids to drop from the ranking, which count as neither right nor wrong.

    Returns
    -------
    float
        The average precision, from 0 to 1.

    Examples
    --------
    >>> from codebooklearn import metrics
    >>> metrics.oxford_average_precision(["blurred", "x", "a"], {"a"}, junk={"blurred"})
    0.25
    """
    ignored = set(_as_list(junk))
    judged = [photo for photo in _as_list(ranking) if photo not in ignored]
    ranks, n_relevant = _relevant_ranks(judged, relevant)
    n_found = np.arange(1, len(ranks) + 1)
    # Recall rises by 1 / n_relevant at each hit, and the curve starts from a precision of 1.
    precision_before = np.where(ranks > 1, (n_found - 1) / np.maximum(ranks - 1, 1), 1)
    return float(np.sum(precision_before + n_found / ranks) / (2 * n_relevant))


def ukbench_score(rankings: Collection[Ids], relevants: Collection[Ids]) -> float:
    """Compute the UKBench score: the mean number of relevant ids among the first four results.

    UKBench has four photos of each object. The query's own photo counts as one of them, so include
    it both in the ranking and among the relevant ids.

    Parameters
    ----------
    rankings : collection of iterables of ids
        For each query, the retrieved ids, best first.
    relevants : collection of iterables of ids
        For each query, the ids that are right answers. Each query needs at least one.

    Returns
    -------
    float
        The score, from 0 to 4, where 4 is perfect.

    Examples
    --------
    >>> from codebooklearn import metrics
    >>> metrics.ukbench_score([[0, 1, 9, 2, 3]], [{0, 1, 2, 3}])
    3.0
    """
    counts = [
        len(_relevant_ranks(_as_list(ranking)[:UKBENCH_VIEWS], relevant)[0])
        for ranking, relevant in _pair_up(rankings, relevants)
    ]
    return float(np.mean(counts))


def equal_error_rate(labels: ArrayLike, confidences: ArrayLike) -> float:
    """Compute the error rate at which false alarms and misses are equally frequent.

    The ROC curve is interpolated linearly, and tied confidences form one straight step of it.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        True or 1 for the positives, and False, 0 or -1 for the negatives. Both must occur.
    confidences : array-like of shape (n_samples,)
        A score for each sample, which is higher where a positive is more likely.

    Returns
    -------
    float
        The equal error rate, from 0 to 1, where 0 is perfect.

    Examples
    --------
    >>> from codebooklearn import metrics
    >>> metrics.equal_error_rate([1, 0, 1, 0], [0.9, 0.8, 0.7, 0.1])
    0.5
    """
    positive, scores = _two_classes(labels, confidences)
    _, level = np.unique(-scores, return_inverse=True)
    hits, false_alarms = (
        np.append(0, np.bincount(level, weights=members).cumsum() / members.sum())
        for members in (positive, ~positive)
    )
    # False alarms less misses rises strictly, from -1 to 1, so it crosses zero once.
    return float(np.interp(0, false_alarms - (1 - hits), false_alarms))


def _relevant_ranks(ranking: list[Hashable], relevant: Ids) -> tuple[NDArray[np.int64], int]:
    """Return the ranks, counted from 1, that hold relevant ids, and the number of relevant ids."""
    wanted = set(_as_list(relevant))
    if not wanted:
        raise InputError("a query with no relevant ids has no score: leave it out")
    ranks = [rank for rank, found in enumerate(ranking, start=1) if found in wanted]
    if len(ranks) > len(wanted.intersection(ranking)):
        raise InputError("a relevant id is ranked twice: give each id once")
    return np.array(ranks, dtype=np.int64), len(wanted)


def _as_list(ids: Ids) -> list[Hashable]:
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InputError(f"expected several ids, not {ids!r}: put it in a list")
    # A tensor's elements hash by identity, so they would match nothing.
    return list(ids.tolist() if hasattr(ids, "tolist") else ids)


def _pair_up(rankings: Collection[Ids], relevants: Collection[Ids]) -> Iterable[tuple[Ids, Ids]]:
    if len(rankings) != len(relevants) or len(rankings) == 0:
        raise InputError(
            f"got {len(rankings)} rankings and {len(relevants)} sets of relevant ids: "
            "give one of each for every query, and at least one query"
        )
    return zip(rankings, relevants, strict=True)


def _two_classes(
    labels: ArrayLike, confidences: ArrayLike
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    truth, scores = np.asarray(labels), np.asarray(confidences, dtype=np.float64)
    if truth.ndim != 1 or truth.shape != scores.shape:
        raise InputError(
            f"got labels of shape {truth.shape} and confidences of shape {scores.shape}: "
            "give one confidence for each label"
        )
    if np.isnan(scores).any():
        raise InputError("the confidences hold NaN: leave those photos out")
    if set(truth.tolist()) not in ({0, 1}, {-1, 1}):
        raise InputError(
            "the equal-error rate needs both positives and negatives: "
            "give labels as true and false, such as labels == 'bike'"
        )
    return truth == 1, scores
