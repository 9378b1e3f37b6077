"""The intersection kernel, and the classifiers on it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsClassifier

import codebooklearn as cl
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work


def intersection(inputs: Inputs) -> Iterator[Row]:
    import faiss
    from sklearn.metrics.pairwise import manhattan_distances

    histograms, _ = inputs.pyramids()
    for n in (inputs.size(1500, 75), 20):
        left, right = histograms[:n], histograms[n : 2 * n]
        sparse = [scipy.sparse.csr_matrix(side) for side in (left, right)]
        row = Row("intersection", f"{n:,} x {n:,} pyramids of {left.shape[1]:,}")
        matrix = row.ours(
            lambda device, sparse=sparse: partial(cl.intersection_kernel, *sparse, device=device),
            flops=2 * sparse[0].nnz * n,
            plain=True,
        )
        # For rows that sum to 1, the intersection is 1 - L1 / 2.
        distances = row.peer(
            "faiss",
            lambda a=left, b=right: partial(faiss.pairwise_distances, a, b, faiss.METRIC_L1),
        )
        row.peer("scikit-learn", lambda sparse=sparse: partial(manhattan_distances, *sparse))
        row.peer(
            "torch.cdist",
            lambda a=left, b=right: partial(torch.cdist, torch.tensor(a), torch.tensor(b), p=1),
        )
        row.notes["largest difference"] = float(f"{np.abs(matrix - (1 - distances / 2)).max():.0e}")
        yield row


def classifiers(inputs: Inputs) -> Iterator[Row]:
    histograms, labels = inputs.pyramids()

    def ours(rule: Any, n: int, device: str) -> Work:
        known, new = map(scipy.sparse.csr_matrix, (histograms[:n], histograms[n : 2 * n]))
        return lambda: rule.set_params(device=device).fit(known, labels[:n]).predict(new)

    def theirs(rule: Any, n: int) -> Any:
        import faiss

        distances = faiss.pairwise_distances(histograms[: 2 * n], histograms[:n], faiss.METRIC_L1)
        if isinstance(rule, cl.IntersectionKNN):
            votes = KNeighborsClassifier(15, metric="precomputed").fit(distances[:n], labels[:n])
            return votes.predict(distances[n:])
        kernel, targets = 2 - distances / 2, np.eye(labels.max() + 1)[labels[:n]]
        ridge = KernelRidge(0.1, kernel="precomputed").fit(kernel[:n], targets)
        return ridge.predict(kernel[n:]).argmax(1)

    for n in (inputs.size(1500, 75), 45):
        for name, rule in (("ridge", cl.IntersectionRidge()), ("kNN", cl.IntersectionKNN())):
            row = Row(f"{name}: fit and predict", f"{n:,} + {n:,} pyramids")
            row.ours(partial(ours, rule, n))
            row.peer("faiss and scikit-learn", lambda rule=rule, n=n: partial(theirs, rule, n))
            yield row
