"""Cao et al. on MSRC: classifying regions (Table 2), and finding tags in photos (Fig. 8)."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from codebooklearn.bags import Bags
from codebooklearn.codebooks.graph import GraphCodebook
from codebooklearn.core.checks import check_choice
from codebooklearn.core.progress import stage
from codebooklearn.data.datasets import read_tagged
from codebooklearn.experiments.findings import Findings, Setup
from codebooklearn.experiments.instances import word_counts
from codebooklearn.experiments.splits import Split
from codebooklearn.experiments.tagging import FEATURES, PAPERS_ALGORITHM
from codebooklearn.features.learnt import DINOv2
from codebooklearn.matching.classifiers import IntersectionKNN
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook
from codebooklearn.supervision.tags import covered
from codebooklearn.weights.learning import EqualWeights, IdfWeights

_PAPERS_CLASSES = ("building", "grass", "tree", "cow", "sky", "aeroplane", "face", "car", "bicycle")
_FEWEST_PATCHES = 20


def regions(setup: Setup, *, repeats: int = 5, n_words: int = 2000) -> Findings:
    photos, tags, masks = _read(setup.data)
    found = [
        (photo, tag, bag.where(covered(bag, masks[photo][tag])))
        for photo, bag in enumerate(setup.describe(FEATURES, photos))
        for tag in tags[photo]
        if tag in _PAPERS_CLASSES
    ]
    owners, names, parts = zip(
        *(region for region in found if len(region[2]) >= _FEWEST_PATCHES), strict=True
    )
    bags, labels, setting = Bags(parts), np.unique(names, return_inverse=True)[1], "accuracy, %"
    findings = Findings(
        "Regions of nine classes, by their nearest training region",
        f"{len(bags):,} regions of MSRC v2, half of the photos for training. The paper has "
        "275 test regions of a smaller set; its figure is summed from its Table 2.",
        {(setting, "graph with labels"): 96.0},
    )
    nearest = IntersectionKNN(1, hubness=0)
    with stage("splits", repeats) as advance:
        for seed in range(repeats):
            is_training = (np.random.default_rng(seed).permutation(len(photos)) % 2 == 0)[
                list(owners)
            ]
            split = Split(
                setup, labels, np.flatnonzero(is_training), np.flatnonzero(~is_training), seed
            )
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
                for name, values in scores.items():
                    findings.record(
                        setting, name, 100 * np.mean(values.argmax(1) == labels[split.testing])
                    )
            advance(1)
    return findings


def localization(setup: Setup, *, repeats: int = 3, features: str = "dense") -> Findings:
    photos, tags, masks = _read(setup.data)
    is_dense = check_choice("features", features, ["dense", "dinov2"]) == "dense"
    bags = setup.describe(TagLocalizer.default_features if is_dense else DINOv2(), photos)
    findings = Findings(
        "Heat maps against masks: mean ROC AUC",
        "The paper shows pictures and gives no score. Training sees tags alone. Each tag's "
        "heat map, among its photo's own tags, "
        "is scored on an 8-pixel grid. Constants were chosen on the even photos, counting from 0.",
    )
    methods = {
        "default TagLocalizer": TagLocalizer(),
        "without the layout prior": TagLocalizer(layout=0),
        "the paper's rule, smoothed": TagLocalizer(
            codebook=WeaklySupervisedCodebook(**PAPERS_ALGORITHM), layout=0
        ),
        "the paper's rule": TagLocalizer(
            codebook=WeaklySupervisedCodebook(**PAPERS_ALGORITHM), layout=0, smoothing=0.005
        ),
    }
    with stage("repeats", repeats) as advance:
        for seed in range(repeats):
            fitted: dict[str, TagLocalizer] = {}
            for method, localizer in methods.items():
                book = localizer.codebook and setup.make(localizer.codebook, seed)
                if repr(book) not in fitted:  # layout and smoothing need no new fit
                    fitted[repr(book)] = (
                        setup.make(localizer, seed).set_params(codebook=book).fit(bags, tags)
                    )
                model = fitted[repr(book)].set_params(
                    layout=localizer.layout, smoothing=localizer.smoothing
                )
                for half, first in (("odd photos", 1), ("even photos", 0)):
                    scores = [
                        score
                        for photo in range(first, len(photos), 2)
                        for score in _areas_under_roc(model, bags, photo, masks[photo])
                    ]
                    findings.record(half, method, np.mean(scores))
            advance(1)
    return findings


def _areas_under_roc(
    model: TagLocalizer, bags: Bags, photo: int, masks: dict[str, Any]
) -> list[float]:
    if not masks:
        return []
    located, grid = model.locate(bags[photo], list(masks)), np.s_[4::8, 4::8]
    return [
        roc_auc_score(mask[grid].ravel(), located.heatmap(tag)[grid].ravel())
        for tag, mask in masks.items()
        if 3 <= mask[grid].sum() <= mask[grid].size - 3
    ]


def _read(root: Path) -> tuple[list[Path], list[list[str]], list[dict[str, Any]]]:
    """`tags.csv`, and `masks/` whose pixels are line numbers of `classes.txt`."""
    photos, tags = read_tagged(root / "tags.csv")
    classes = (root / "classes.txt").read_text().splitlines()
    masks = []
    for photo, own in zip(photos, tags, strict=True):
        with Image.open(root / "masks" / f"{photo.stem}.png") as image:
            numbers = np.asarray(image)
        masks.append(
            {tag: numbers == classes.index(check_choice("class", tag, classes)) for tag in own}
        )
    return photos, tags, masks
