"""The flat k-means codebook."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codebooklearn.codebooks.base import UnsupervisedCodebook
from codebooklearn.codebooks.space import rounded_like
from codebooklearn.codebooks.vocabulary import Vocabulary, distinct_rows
from codebooklearn.core.arrays import Array, Seed, as_numpy
from codebooklearn.kernels.nearest import Words


class KMeansCodebook(UnsupervisedCodebook):
    """Words by faiss's k-means, searched exactly. Each iteration costs descriptors x words.

    Words of byte descriptors are rounded to bytes, so that every device assigns the same ones.
    Identical words are kept once. See `UnsupervisedCodebook` for the other parameters.

    >>> book = KMeansCodebook(n_words=2).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> book.words_[book.predict([[9.0]])]
    array([[10.5]])
    """

    def __init__(
        self,
        n_words: int | None = 2000,
        *,
        n_iterations: int = 10,
        samples_per_word: int = 64,
        metric: Array = None,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.n_words = n_words
        self.n_iterations = n_iterations
        self.samples_per_word = samples_per_word
        self.metric = metric
        self.device = device
        self.random_state = random_state

    def _learn(self, points: Tensor, n_words: int, rng: np.random.Generator) -> Vocabulary:
        import faiss

        width = points.shape[1]
        clustering = faiss.Clustering(width, n_words)
        clustering.niter = int(self.n_iterations)
        clustering.seed = int(rng.integers(2**31))
        # Left alone, faiss subsamples in silence and warns on the C library's standard error.
        clustering.min_points_per_centroid, clustering.max_points_per_centroid = 1, len(points)
        clustering.train(as_numpy(points.float()), flat_index(width, points.device))
        centres = faiss.vector_to_array(clustering.centroids).reshape(-1, width)
        words = rounded_like(torch.as_tensor(centres, device=points.device), points)
        return Vocabulary((Words(distinct_rows(words)),))


def flat_index(width: int, device: torch.device) -> Any:
    """faiss's exact index, on this device alone."""
    import faiss

    if device.type == "cpu":
        return faiss.IndexFlatL2(width)
    if faiss.get_num_gpus() <= device.index:  # faiss-gpu has wheels only for Linux on x86-64
        warnings.warn(
            f"this build of faiss cannot use {device}, so k-means trains on the CPU: "
            "install faiss-gpu, or choose the graph codebook, which needs no faiss",
            stacklevel=4,
        )
        return faiss.IndexFlatL2(width)
    settings = faiss.GpuIndexFlatConfig()
    settings.device = device.index
    return faiss.GpuIndexFlatL2(faiss.StandardGpuResources(), width, settings)
