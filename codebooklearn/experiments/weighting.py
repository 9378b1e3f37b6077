"""Cai et al.: the synthetic histograms of section 5, GRAZ (Table 1), and convergence (Fig. 2)."""

from typing import Any

import numpy as np
import torch

from codebooklearn.codebooks.kmeans import KMeansCodebook
from codebooklearn.core.arrays import as_histograms, as_numpy
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.progress import stage
from codebooklearn.core.sparse import SparseRows
from codebooklearn.data.datasets import read_labelled
from codebooklearn.encoding import BagOfWords
from codebooklearn.experiments.findings import Curves, Findings, Setup
from codebooklearn.experiments.splits import PLAIN_VOTE, Split, encode_each, paper_weights
from codebooklearn.matching.classifiers import IntersectionKNN
from codebooklearn.metrics import equal_error_rate
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.weights.learning import CodewordWeights, EqualWeights, IdfWeights
from codebooklearn.weights.pyramid import weigh
from codebooklearn.weights.sampling import random_triplets
from codebooklearn.weights.solve import solve_triplet_qp

_RANK_CONFIDENCE = IntersectionKNN(voting="rank", hubness=0)
_BACKGROUND_FOLDERS = {"none", "bg", "background", "bg_graz", "no_bike_no_person"}
_GRAZ_02 = {"bike": (81.3, 84.9), "car": (72.9, 82.2), "person": (75.6, 84.9)}
_GRAZ_01 = {"bike": (83.3, 86.7), "person": (80.7, 84.0)}


def synthetic(
    setup: Setup,
    *,
    repeats: int = 50,
    sizes: tuple[int, ...] = (5, 15, 50, 150),
    n_testing: int = 150,
) -> Findings:
    findings = Findings(
        "Eight synthetic words: accuracy at the equal-error point, %",
        "The paper's text lacks its distributions. Before normalising, ours are: word 1, "
        "normal with mean "
        "0.30 or 0.50 by class; word 2, 0.50 or 0.36; words 3 and 4, 0.40 or 0.44 and the "
        "reverse; all "
        "with deviation 0.08. Words 5 to 8 are uniform from 0 to 0.8 in both classes.",
    )
    means = np.array([[0.30, 0.50, 0.40, 0.44], [0.50, 0.36, 0.44, 0.40]])
    weights = []
    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            for size in sizes:
                labels = np.arange(2 * (size + n_testing)) % 2
                counts = np.hstack(
                    [
                        rng.normal(means[labels], 0.08).clip(min=0),
                        rng.uniform(0, 0.8, (len(labels), 4)),
                    ]
                )
                histograms = as_histograms(
                    counts / counts.sum(1, keepdims=True), resolve_device(setup.device)
                )
                split, learner = (
                    Split.drawn(setup, labels, size, seed),
                    paper_weights(None, 2000, rounds=1),
                )
                for method, weighting in (
                    ("equal weights", EqualWeights()),
                    ("the paper's method", learner),
                ):
                    findings.record(
                        f"{size} a class",
                        method,
                        _at_equal_error(
                            split, split.knn_scores(histograms, weighting, _RANK_CONFIDENCE)
                        ),
                    )
                if size == sizes[len(sizes) > 1]:
                    learnt = (
                        setup.make(learner, seed)
                        .fit(split.of(histograms)[0], labels[split.training])
                        .weights_
                    )
                    weights.append(learnt / (learnt.sum() or 1))
            advance(1)
    for word, shares in enumerate(np.transpose(weights), 1):
        findings.values["share of the weight", f"word {word}"] = shares.tolist()
    series = {
        method: (sizes, [findings.mean(f"{size} a class", method) for size in sizes])
        for method in ("equal weights", "the paper's method")
    }
    findings.curves += [
        Curves(
            "Fig. 4: the gain against the amount of training data.",
            "examples a class",
            "accuracy, %",
            series,
        ),
        Curves(
            "Fig. 3: the informative words get the weight.",
            "word",
            "share of the weight",
            {"": (range(1, 9), np.mean(weights, 0).tolist())},
        ),
    ]
    return findings


def graz(
    setup: Setup,
    *,
    repeats: int = 10,
    n_training: int = 150,
    n_words: int = 2000,
    n_triplets: int = 30_000,
) -> Findings:
    histograms, names, n_words = _encoded(setup, n_words)
    is_background = np.isin(np.char.lower(names), list(_BACKGROUND_FOLDERS))
    findings = Findings(
        "GRAZ: accuracy at the equal-error point, %",
        (
            "Each class is set against the background. "
            if is_background.any()
            else "There is no background folder, so each class is set against the others, unlike "
            "the paper. "
        )
        + "Training takes at most two thirds of a class, and testing half as many. One "
        "vocabulary, learnt from all photos without labels, serves every split.",
    )
    classes = np.unique(names[~is_background]).tolist()
    published = _GRAZ_02 if any("car" in name.lower() for name in classes) else _GRAZ_01
    with stage("splits", repeats * len(classes)) as advance:
        for name in classes:
            for kind, figures in published.items():
                if kind in name.lower():
                    findings.paper |= dict(
                        zip(
                            [(name, "equal weights"), (name, "the paper's method")],
                            figures,
                            strict=True,
                        )
                    )
            rows = np.flatnonzero((names == name) | is_background | ~is_background.any())
            labels, own = (
                (names[rows] == name).astype(int),
                histograms[torch.as_tensor(rows, device=histograms.device)],
            )
            size = min(n_training, 2 * int(np.bincount(labels).min()) // 3)
            for seed in range(repeats):
                split = Split.drawn(setup, labels, size, seed, n_testing=max(size // 2, 1))
                scores = {
                    "equal weights": split.knn_scores(own, EqualWeights(), _RANK_CONFIDENCE),
                    "the paper's method": split.knn_scores(
                        own, paper_weights(n_words, n_triplets, rounds=1), _RANK_CONFIDENCE
                    ),
                    "idf": split.knn_scores(own, IdfWeights(n_words), _RANK_CONFIDENCE),
                    "equal weights, hubness": split.knn_scores(
                        own, EqualWeights(), IntersectionKNN()
                    ),
                    "SVM": split.svm_scores(own),
                }
                for method, values in scores.items():
                    findings.record(name, method, _at_equal_error(split, values))
                advance(1)
    return findings


def convergence(
    setup: Setup,
    *,
    repeats: int = 3,
    rounds: int = 5,
    n_training: int = 100,
    n_words: int = 2000,
    n_triplets: int = 30_000,
) -> Findings:
    findings = Findings(
        "Convergence of bootstrapping and of alternating optimisation",
        "The paper's accuracy peaks at round 3, with 90,000 triplets a round. Its "
        "alternating optimisation is run on GRAZ "
        "and can stall as printed; ours, on the augmented Lagrangian, is run once on these "
        "photos. One vocabulary serves every split.",
    )
    histograms, names, n_words = _encoded(setup, n_words)
    labels = np.unique(names, return_inverse=True)[1]
    with stage("splits", repeats) as advance:
        for seed in range(repeats):
            split = Split.drawn(setup, labels, n_training, seed)
            training, own = split.of(histograms)[0], labels[split.training]
            learner: CodewordWeights = setup.make(
                paper_weights(n_words, n_triplets, rounds), seed
            ).fit(training, own)
            for number, entry in enumerate(learner.history_, 1):
                weighted = weigh(
                    histograms, torch.tensor(entry["weights"], device=histograms.device)
                )
                findings.record(
                    "accuracy, %",
                    f"round {number}",
                    split.knn(weighted, EqualWeights(), PLAIN_VOTE),
                )
            advance(1)

    with stage("solvers"):
        problem = (
            training,
            random_triplets(own, n_triplets, np.random.default_rng(0)),
            learner.C_,
            n_words,
        )
        optimum = as_numpy(solve_triplet_qp(*problem, tol=1e-7, device=setup.device).weights)
        gaps = {}
        for solver in ("alternating", "coordinate", "gradient"):
            solution = solve_triplet_qp(*problem, tol=1e-3, solver=solver, device=setup.device)
            error = np.linalg.norm(as_numpy(solution.weights) - optimum) / (
                np.linalg.norm(optimum) or 1
            )
            findings.record("distance from the optimum at a gap of 1e-3", solver, error)
            gaps[solver] = (range(len(solution.gaps)), [max(gap, 1e-12) for gap in solution.gaps])
    accuracies = [findings.mean("accuracy, %", f"round {number + 1}") for number in range(rounds)]
    findings.curves += [
        Curves(
            "Fig. 2, left: bootstrapping.",
            "round",
            "accuracy, %",
            {"": (range(1, rounds + 1), accuracies)},
        ),
        Curves(
            "Fig. 2, right: alternating against global optimisation.",
            "certificate",
            "relative duality gap",
            gaps,
            "y",
        ),
    ]
    return findings


def _encoded(setup: Setup, n_words: int) -> tuple[SparseRows, Any, int]:
    photos, names = read_labelled(setup.data)
    bags = setup.describe(ImageClassifier.default_features, photos)
    book = setup.make(KMeansCodebook(n_words)).fit(bags)
    with stage("encoding"):
        return encode_each(setup, bags, book, [BagOfWords()])[0], np.array(names), book.n_words_


def _at_equal_error(split: Split, scores: Any) -> float:
    return 100 * (1 - equal_error_rate(split.labels[split.testing], scores[:, 1]))
