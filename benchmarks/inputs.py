"""What the benchmarks run on: real photos from a data folder, or the demo's composed scenes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import codebooklearn as cl
from codebooklearn.data.datasets import read_labelled
from codebooklearn.data.demo import compose_scenes
from codebooklearn.data.folders import find_images


@dataclass(frozen=True)
class Inputs:
    """`data` holds scene15/, ukbench/ and qp/. Without it, everything is small."""

    data: Path | None
    scratch: Path

    def size(self, full: int, quick: int) -> int:
        return full if self.data else quick

    def scenes(self) -> Path:
        """A folder of class folders."""
        if self.data:
            return self.data / "scene15"
        if not (folder := self.scratch / "scenes").exists():
            for number, scene in enumerate(compose_scenes(150)):
                (folder / scene.label).mkdir(parents=True, exist_ok=True)
                Image.fromarray(scene.pixels).save(folder / scene.label / f"{number}.jpg")
        return folder

    def objects(self) -> list[Path]:
        """Photos to search in."""
        return find_images(self.data / "ukbench" if self.data else self.scenes())

    def descriptors(self, n: int, half: int = 0) -> Any:
        """Dense SIFT from the even photos or, with `half=1`, from the odd ones."""
        rng = np.random.default_rng(half)
        photos = rng.permutation(np.array(find_images(self.scenes())[half::2]))[: n // 1000 + 20]
        return rng.permutation(
            cl.DenseSIFT(device="cpu").transform(photos).sample(n, rng).descriptors
        )

    def pyramids(self) -> tuple[Any, Any]:
        """Dense histograms of 2,000 words at levels 0 and 1, and their labels, in random order."""
        if self.data:
            stored = np.load(self.data / "qp/scene15_counts.npz")
            cells = stored["counts"] / (2 * stored["counts"].sum((1, 2), keepdims=True))
            histograms, labels = (
                np.hstack([cells.sum(1), cells.reshape(len(cells), -1)]),
                stored["labels"],
            )
        else:
            photos, names = read_labelled(self.scenes())
            bags = cl.DenseSIFT((16,), device="cpu").transform(photos)
            book = cl.GraphCodebook(2000, n_iterations=1, device="cpu")
            histograms, labels = (
                cl.BagOfWords(book, device="cpu").fit_transform(bags).toarray(),
                np.unique(names, return_inverse=True)[1],
            )
        order = np.random.default_rng(0).permutation(len(labels))
        return histograms[order].astype(np.float32), labels[order].astype(np.int64)
