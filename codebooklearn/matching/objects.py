"""Word weights for one known object (Cai et al. 2010, section 6.3)."""

from itertools import permutations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from codebooklearn.core.errors import InputError
from codebooklearn.core.sampling import draw_rows
from codebooklearn.core.sparse import SparseRows
from codebooklearn.matching.ids import Id
from codebooklearn.matching.segment_list import SegmentList
from codebooklearn.weights.learning import CodewordWeights

_MOST_NEGATIVES = 500
_MOST_TRIPLETS = 50_000
_TRADE_OFF = 3e4


def learn_known_object(
    segment_list: SegmentList,
    examples: list[Id],
    negatives: list[Id] | None,
    rng: np.random.Generator,
    device: str,
) -> dict[str, Any]:
    """Return what a model keeps of an object. Without `negatives`, some photos are drawn."""
    rows = segment_list.locate([*examples, *(negatives or [])])
    if negatives is None:
        others = np.setdiff1d(segment_list.rows, rows)
        rows = np.concatenate([rows, others[draw_rows(len(others), _MOST_NEGATIVES, rng)]])
    if not 2 <= len(examples) < len(rows):
        raise InputError(
            "learning an object takes at least two photos of it and one of something else"
        )
    weights = object_weights(segment_list.photos_at(rows).word_counts(), len(examples), rng, device)
    return {
        "examples": examples,
        "negatives": negatives or [],
        "words": np.flatnonzero(weights),
        "weights": weights[weights > 0],
    }


def object_weights(
    counts: SparseRows, n_positives: int, rng: np.random.Generator, device: str
) -> NDArray[np.float64]:
    """Learn weights that make the first `n_positives` rows more like each other than the rest."""
    values = counts.values.float()
    histograms = counts.with_values(values / counts.with_values(values).row_sums()[counts.rows])
    # Only a word that two positives share can get a weight, so the others need not be carried.
    is_shared = torch.bincount(histograms[:n_positives].columns, minlength=counts.n_columns) >= 2
    weights = np.zeros(counts.n_columns)
    if is_shared.any():
        pairs = np.array(list(permutations(range(n_positives), 2)))
        n_negatives = len(counts) - n_positives
        pair, negative = np.divmod(
            draw_rows(len(pairs) * n_negatives, _MOST_TRIPLETS, rng), n_negatives
        )
        learner = CodewordWeights(c=_TRADE_OFF, device=device, random_state=rng)
        learner.fit(
            histograms.keep_columns(is_shared),
            triplets=np.column_stack([pairs[pair], n_positives + negative]),
        )
        weights[is_shared.cpu().numpy()] = learner.weights_
    return weights
