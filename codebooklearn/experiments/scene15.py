"""Cai et al., Table 2: fifteen kinds of scene."""

import numpy as np

from codebooklearn.codebooks.kmeans import KMeansCodebook
from codebooklearn.core.progress import stage
from codebooklearn.data.datasets import read_labelled
from codebooklearn.encoders.bag_of_words import BagOfWords
from codebooklearn.experiments.findings import Findings, Setup
from codebooklearn.experiments.splits import PLAIN_VOTE, Split, encode_each, paper_weights
from codebooklearn.matching.knn import IntersectionKNN
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.weights.fixed import EqualWeights, IdfWeights
from codebooklearn.weights.learning import CodewordWeights


def scene15(
    setup: Setup,
    *,
    repeats: int = 10,
    n_training: int = 100,
    n_words: int = 2000,
    n_few_words: int = 200,
    n_triplets: int = 90_000,
) -> Findings:
    many, few = f"{n_words} words, levels 0-1", f"{n_few_words} words, levels 0-2"
    ours = f"{n_words} words, levels 0-1, soft counts"
    findings = Findings(
        "Scene-15: mean accuracy of the classes, %",
        "The paper does not give its SIFT settings; ours are the classifier's defaults. Each "
        "split learns its own vocabulary from its training photos. Soft counts are ours, not the "
        "paper's.",
        {
            (few, "equal weights"): 70.3,
            (few, "the paper's method"): 70.8,
            (many, "equal weights"): 68.8,
            (many, "the paper's method"): 73.4,
            (many, "SVM"): 83.5,
        },
    )
    photos, names = read_labelled(setup.data)
    labels = np.unique(names, return_inverse=True)[1]
    bags = setup.describe(ImageClassifier.default_features, photos)
    with stage("splits", repeats) as advance:
        for seed in range(repeats):
            split = Split.drawn(setup, labels, n_training, seed)
            book, small = (
                setup.make(KMeansCodebook(size), seed).fit(bags[split.training])
                for size in (n_words, n_few_words)
            )
            hard, soft = encode_each(
                setup, bags, book, [BagOfWords(), BagOfWords(n_assignments=3, power=0.5)]
            )
            (coarse,) = encode_each(setup, bags, small, [BagOfWords(levels=2)])
            for setting, histograms, size in (
                (few, coarse, small.n_words_),
                (many, hard, book.n_words_),
            ):
                findings.record(
                    setting, "equal weights", split.knn(histograms, EqualWeights(size), PLAIN_VOTE)
                )
                findings.record(
                    setting,
                    "the paper's method",
                    split.knn(histograms, paper_weights(size, n_triplets), PLAIN_VOTE),
                )
            findings.record(many, "idf", split.knn(hard, IdfWeights(book.n_words_), PLAIN_VOTE))
            findings.record(many, "SVM", split.svm(hard))

            findings.record(
                ours, "equal weights, hubness", split.knn(soft, EqualWeights(), IntersectionKNN())
            )
            findings.record(
                ours,
                "local triplets, hubness",
                split.knn(soft, CodewordWeights(book.n_words_), IntersectionKNN()),
            )
            findings.record(ours, "SVM", split.svm(soft))
            advance(1)
    return findings
