"""A run of contrastive training, with the check on held-out photos that decides if it is kept."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.bags import Bags, Chunk
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Integers, as_numpy
from codebooklearn.core.progress import stage
from codebooklearn.core.ranking import precisions_of_hits
from codebooklearn.core.sampling import USUAL_LANDMARKS, draw_rows
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import to_device
from codebooklearn.similarity import Intersection
from codebooklearn.supervision.contrastive import ContrastiveTrainer, targets_of
from codebooklearn.supervision.tags import Tags

_FEWEST_PHOTOS = 50
_MOST_VALUES = 2**27  # the size of the sample of descriptors
_STEPS_PER_PHOTO, _MOST_STEPS = 3, 1500
_N_PERIODS, _PERIODS_BEFORE_CHECK = 10, 4
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.25, 300
_N_SHUFFLES = 4


class Training(NamedTuple):
    """What a run gives. `metric` and `words` are None if the tags did not help."""

    metric: Tensor | None = None
    words: Tensor | None = None
    losses: tuple[float, ...] = ()
    validation: dict[str, float] | None = None


def train_on_tags(
    bags: Bags,
    tags: Tags,
    correlation: SparseRows | None,
    untrained: Codebook,
    n_steps: int | None,
    device: torch.device,
    rng: np.random.Generator,
) -> Training:
    """Train a metric and words. `untrained` is the unfitted codebook that they have to beat.

    Some photos are held out for the first steps, and then serve as queries. If the training finds
    their tags better than the untrained codebook does, it goes on with all the photos.
    """
    photos = _teachers(bags, tags, rng)
    if len(photos) < _FEWEST_PHOTOS:
        return Training()
    drawn = bags[photos].sample(_MOST_VALUES // bags.n_dims, rng)
    photos, drawn = photos[drawn.counts > 0], drawn[drawn.counts > 0]
    sample, has_tag = drawn.whole(device), to_device(tags[photos].indicators(), device).float()
    period = -(-(n_steps or min(_STEPS_PER_PHOTO * len(photos), _MOST_STEPS)) // _N_PERIODS)
    n_words = min(untrained._size_for(len(sample.descriptors)), len(sample.descriptors))
    trainer = ContrastiveTrainer(
        sample, drawn.counts, targets_of(has_tag, correlation), n_words, period * _N_PERIODS, rng
    )
    everyone = np.arange(len(photos))
    queries = draw_rows(len(photos), min(int(_HELD_OUT_SHARE * len(photos)), _MOST_HELD_OUT), rng)
    others, losses = np.setdiff1d(everyone, queries), []

    with stage("training on tags", _N_PERIODS) as advance:
        for _ in range(_PERIODS_BEFORE_CHECK):
            losses.append(trainer.train(others, period))
            advance(1)
        trained = Codebook(device=str(device))
        trained.metric, words = trainer.metric_and_words()
        before, after = (
            _precisions_over_chance(book, sample, has_tag, queries, others)
            for book in (untrained.fit(sample.descriptors), trained.set_words(words))
        )
        validation = {"untrained": float(before.mean()), "trained": float(after.mean())}
        if not (
            _is_positive(after, standard_errors=3)
            and _is_positive(after - before, standard_errors=1)
        ):
            return Training(losses=tuple(losses), validation=validation)
        for _ in range(_N_PERIODS - _PERIODS_BEFORE_CHECK):
            losses.append(trainer.train(everyone, period))
            advance(1)
    return Training(*trainer.metric_and_words(), tuple(losses), validation)


def _is_positive(values: NDArray[np.float64], standard_errors: float) -> bool:
    return bool(values.mean() > standard_errors * values.std() / len(values) ** 0.5)


def _teachers(bags: Bags, tags: Tags, rng: np.random.Generator) -> Integers:
    """Return the photos that have patches and share a tag with another, or a sample of them."""
    is_shared = tags.counts() > 1
    shares_a_tag = np.array([is_shared[list(own)].any() for own in tags.of_photos], bool)
    return tags.sample(np.flatnonzero(shares_a_tag & (bags.counts > 0)), USUAL_LANDMARKS, rng)


def _precisions_over_chance(
    book: Codebook, sample: Chunk, has_tag: Tensor, queries: Integers, others: Integers
) -> NDArray[np.float64]:
    """Return each query's average precision among the other photos, as a mean over its tags.

    Training on meaningless tags raises that too, by ranking photos with common tags first for every
    query. So what the query would score with other queries' rankings is taken off.
    """
    words = book.assign(sample.descriptors)[:, 0]
    counts = SparseRows.from_entries(sample.image_index, words, (len(sample), book.n_words_))
    histograms = counts.with_values(counts.values / torch.bincount(sample.image_index)[counts.rows])
    similarities = Intersection().matrix(histograms[queries], histograms[others], words.device)
    rankings = others[np.argsort(-as_numpy(similarities), axis=1, kind="stable")]
    truth = as_numpy(has_tag)

    def mean_over_tags(query: int, ranking: Integers) -> float:
        hits = truth[:, truth[query] > 0][ranking]
        return float(precisions_of_hits(hits.T).mean())

    own, *borrowed = (
        np.array(list(map(mean_over_tags, queries, np.roll(rankings, shift, axis=0))))
        for shift in np.arange(_N_SHUFFLES + 1) * len(queries) // (_N_SHUFFLES + 1)
    )
    return np.asarray(own - np.mean(borrowed, axis=0))
