"""How related two tags are, by their places in WordNet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from codebooklearn.supervision.nouns import Sense
from codebooklearn.supervision.senses import choose_senses, describe_sense, resolve

__all__ = ["choose_senses", "describe_sense", "wordnet_similarity"]


def wordnet_similarity(
    tags: Sequence[str], senses: Mapping[str, str] | None = None
) -> NDArray[np.float64]:
    """The Wu-Palmer similarity of every pair of tags, as a symmetric (n, n) matrix.

    Senses are those of `choose_senses(tags, senses)`. Tags of one sense score 1, and a tag that
    WordNet lacks scores 0 with every other.

    >>> wordnet_similarity(["cow", "sheep", "car"]).round(2)[0].tolist()
    [1.0, 0.88, 0.28]
    """
    chosen = resolve(tags, senses)
    similarity = _wu_palmer([chosen[tag] for tag in tags])
    rows_by_meaning = defaultdict(list)
    for row, tag in enumerate(tags):
        rows_by_meaning[chosen[tag] or tag].append(row)
    for rows in rows_by_meaning.values():
        similarity[np.ix_(rows, rows)] = 1.0
    return similarity


def _wu_palmer(senses: Sequence[Sense | None]) -> NDArray[np.float64]:
    """2d / (2d + a + b), for two senses a and b links from their subsumer, which is d deep.

    Instead of seeking each pair's subsumer, every ancestor writes the block of all the pairs under
    it, and the better subsumers write later. Better is as in nltk: further from the root by the
    shortest path, then first by name. Yet d counts the synsets on the longest path.
    """
    rows_under = defaultdict(list)
    for row, sense in enumerate(senses):
        for ancestor in sense.steps_up if sense else ():
            rows_under[ancestor].append((row, sense))

    similarity = np.zeros((len(senses), len(senses)))
    for subsumer in sorted(rows_under, key=lambda s: (-s.min_depth, s.name), reverse=True):
        if len(rows_under[subsumer]) > 1:
            rows, members = zip(*rows_under[subsumer], strict=True)
            depth = subsumer.max_depth + 1
            to_root = np.array([depth + _distance(member, subsumer) for member in members], float)
            block = np.add.outer(to_root, to_root)
            similarity[np.ix_(rows, rows)] = np.divide(2 * depth, block, out=block)
    return similarity


def _distance(sense: Sense, ancestor: Sense) -> int:
    """The fewest links between them. As in nltk, the path may overshoot and come back down."""
    return min(sense.steps_up[turn] + down for turn, down in ancestor.steps_up.items())
