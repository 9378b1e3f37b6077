"""Cao et al., Table 2: classifying regions."""

import numpy as np

from codebooklearn.bags import Bags
from codebooklearn.codebooks.graph import GraphCodebook
from codebooklearn.core.arrays import as_histograms, as_numpy
from codebooklearn.core.progress import stage
from codebooklearn.experiments.baselines import word_counts
from codebooklearn.experiments.collection import FEATURES
from codebooklearn.experiments.findings import Findings, Setup
from codebooklearn.experiments.merging import merge_words
from codebooklearn.experiments.msrc import read_msrc
from codebooklearn.experiments.splits import Split
from codebooklearn.matching.knn import IntersectionKNN
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook
from codebooklearn.supervision.tags import covered
from codebooklearn.weights.fixed import EqualWeights, IdfWeights

_PAPERS_CLASSES = ("building", "grass", "tree", "cow", "sky", "aeroplane", "face", "car", "bicycle")
_FEWEST_PATCHES = 20
_MERGING = 5  # the merged dictionary has this many times fewer words


def regions(setup: Setup, *, repeats: int = 5, n_words: int = 2000) -> Findings:
    photos, tags, masks = read_msrc(setup.data)
    found = [
        (photo, tag, bag.where(covered(bag, masks[photo][tag])))
        for photo, bag in enumerate(setup.describe(FEATURES, photos))
        for tag in tags[photo]
        if tag in _PAPERS_CLASSES
    ]
    image_index, names, parts = zip(
        *(region for region in found if len(region[2]) >= _FEWEST_PATCHES), strict=True
    )
    bags, labels, setting = Bags(parts), np.unique(names, return_inverse=True)[1], "accuracy, %"
    findings = Findings(
        "Regions of nine classes, by their nearest training region",
        f"{len(bags):,} regions of MSRC v2, half of the photos for training. The paper has 275 "
        "test regions of a smaller set; its figures are summed from its Table 2.",
        {(setting, "graph with labels"): 96.0, (setting, "merged dictionary"): 93.1},
    )
    nearest = IntersectionKNN(1, hubness=0)
    with stage("splits", repeats) as advance:
        for seed in range(repeats):
            is_even = np.random.default_rng(seed).permutation(len(photos)) % 2 == 0
            training, testing = (
                np.flatnonzero(half[list(image_index)]) for half in (is_even, ~is_even)
            )
            split = Split(setup, labels, training, testing, seed)
            for method, book in (
                ("graph", GraphCodebook(n_words)),
                ("graph with labels", WeaklySupervisedCodebook(n_words)),
            ):
                fitted = setup.make(book, seed).fit(
                    bags[split.training], [names[row] for row in split.training]
                )
                histograms = word_counts(setup, bags, fitted)
                scores = {
                    method: split.knn_scores(histograms, EqualWeights(), nearest),
                    f"{method}, idf": split.knn_scores(histograms, IdfWeights(), nearest),
                    f"{method}, hubness": split.knn_scores(
                        histograms, EqualWeights(), IntersectionKNN(5)
                    ),
                    f"{method}, SVM": split.svm_scores(histograms),
                }
                if method == "graph":
                    counts = as_numpy(histograms.dense())
                    members = merge_words(
                        counts[training], labels[training], max(n_words // _MERGING, 1)
                    )
                    merged = as_histograms(counts @ members)
                    scores["merged dictionary"] = split.knn_scores(merged, EqualWeights(), nearest)
                    scores["merged dictionary, SVM"] = split.svm_scores(merged)
                for name, values in scores.items():
                    findings.record(
                        setting, name, 100 * np.mean(values.argmax(1) == labels[split.testing])
                    )
            advance(1)
    return findings
