"""Whole jobs, through the library and through the commands."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import codebooklearn as cl
from benchmarks import vlfeat
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work
from codebooklearn.core.devices import map_threads
from codebooklearn.data.datasets import read_labelled
from codebooklearn.data.tables import write_table


def pipeline(inputs: Inputs) -> Iterator[Row]:
    photos, labels = map(np.array, read_labelled(inputs.scenes()))
    is_training = np.random.default_rng(0).permutation(len(photos)) % 3 == 0
    features = cl.DenseSIFT(max_side=320)
    book = cl.KMeansCodebook(inputs.size(2000, 500), device="cpu").fit(
        features.transform(photos[is_training][::5])
    )

    def ours(device: str) -> Work:
        model = cl.ImageClassifier(
            features=features,
            codebook=book.set_params(device=device),
            weights="equal",
            classifier="ridge",
            device=device,
        )
        return lambda: model.fit(photos[is_training], labels[is_training]).predict(
            photos[~is_training]
        )

    row = Row(
        "JPEG files to predictions",
        f"{is_training.sum():,} + {(~is_training).sum():,} photos, a given vocabulary",
    )
    guesses = row.ours(ours)
    theirs = row.peer(
        "VLFeat, faiss, scikit-learn",
        partial(_peer_pipeline, photos, labels, is_training, features, book.words_),
    )
    row.notes["accuracy, ours and theirs"] = [
        round(float(np.mean(found == labels[~is_training])), 3) for found in (guesses, theirs)
    ]
    yield row


def commands(inputs: Inputs) -> Iterator[Row]:
    """Each task trained on a tenth of the photos, then used on one of 640 x 480."""
    photo = inputs.scratch / "photo.jpg"
    Image.fromarray(cl.read_image(inputs.objects()[0])).resize((640, 480)).save(photo)
    yield _command("--help", "", "--help")
    yield _command(
        "demo", "90 composed scenes", "demo", f"output={inputs.scratch / 'demo'}", "overwrite=true"
    )
    for task, command, use in (
        ("classify", "predict", lambda model: model.predict([photo])),
        ("search", "search", lambda model: model.search([photo])),
        ("localize", "localize", lambda model: model.heatmap(photo, model.tags_[0])),
    ):
        yield _training(inputs, task, inputs.size(10, 5))
        output = [f"output={inputs.scratch / 'overlays'}", "overwrite=true"] * (task == "localize")
        yield _command(
            command,
            "one photo",
            command,
            f"model={inputs.scratch / task}",
            f"data={photo}",
            *output,
        )
        row = Row(f"{command}, in a warm process", "one photo")
        row.ours(
            lambda device, task=task, use=use: partial(use, cl.load(inputs.scratch / task, device))
        )
        yield row


def large_classifier(inputs: Inputs) -> Iterator[Row]:
    if inputs.data:
        yield _training(inputs, "classify", 1)


def large_search_and_localizer(inputs: Inputs) -> Iterator[Row]:
    if inputs.data:
        yield from (_training(inputs, task, 1) for task in ("search", "localize"))


def _training(inputs: Inputs, task: str, every: int) -> Row:
    photos, labels = (part[::every] for part in read_labelled(inputs.scenes().absolute()))
    with (table := inputs.scratch / "photos.csv").open("w", encoding="utf-8") as stream:
        write_table(stream, ["path", "label"], zip(photos, labels, strict=True))
    fixed = ["codebook.n_words=4096"] * (task == "search")
    words = [
        "train",
        f"task={task}",
        f"data={table}",
        f"output={inputs.scratch / task}",
        "overwrite=true",
        *fixed,
    ]
    return _command(f"train task={task}", f"{len(photos):,} photos", *words)


def _command(name: str, description: str, *words: str) -> Row:
    row, peaks = Row(f"codebooklearn {name}", description), {}

    def run(device: str) -> None:
        arguments = [sys.executable, "-m", "codebooklearn", *words, f"device={device}"]
        with subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            messages = process.stderr.read() if process.stderr else ""
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(messages)
        if report := re.search(r"^report: (.*)", messages, re.M):
            row.notes["of which the report"] = report[1]
        peaks[device] = usage.ru_maxrss * 1024 / 1e9

    row.ours(lambda device: partial(run, device))
    row.peak_gb = peaks
    return row


def _peer_pipeline(photos: Any, labels: Any, is_training: Any, features: Any, words: Any) -> Work:
    import faiss
    from sklearn.kernel_ridge import KernelRidge

    vlfeat.library()

    def describe(path: Any) -> tuple[Any, Any]:
        with Image.open(path) as photo:
            photo.thumbnail((features.max_side,) * 2)
            grey = np.asarray(photo.convert("L"))
        found = [vlfeat.dense_root_sift(grey, size, features.step) for size in features.patch_sizes]
        descriptors, centres = map(np.vstack, zip(*found, strict=True))
        return descriptors, (2 * centres // grey.shape[::-1]).astype(int) @ [1, 2]

    def work() -> Any:
        index, histograms = faiss.IndexFlatL2(128), []
        index.add(words)
        for first in range(0, len(photos), 32):
            descriptors, cells = zip(
                *map_threads(describe, photos[first : first + 32]), strict=True
            )
            nearest = np.split(
                index.search(np.vstack(descriptors), 3)[1],
                np.cumsum([len(part) for part in cells])[:-1],
            )
            for own, ids in zip(cells, nearest, strict=True):
                counts = np.bincount(
                    (own[:, None] * len(words) + ids).ravel(), minlength=4 * len(words)
                )
                levels = np.sqrt(counts.reshape(4, -1).sum(0)), np.sqrt(counts)
                histograms.append(
                    np.concatenate([level / (2 * level.sum()) for level in levels]).astype(
                        np.float32
                    )
                )
        everything = np.array(histograms)
        kernel = (
            2 - faiss.pairwise_distances(everything, everything[is_training], faiss.METRIC_L1) / 2
        )
        classes, numbers = np.unique(labels[is_training], return_inverse=True)
        ridge = KernelRidge(alpha=0.1, kernel="precomputed").fit(
            kernel[is_training], np.eye(len(classes))[numbers]
        )
        return classes[ridge.predict(kernel[~is_training]).argmax(1)]

    return work
