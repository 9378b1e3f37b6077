"""What the benchmarks run on: real photos from a data folder, or the demo's composed scenes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import codebooklearn as cl
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.threads import map_threads
from codebooklearn.data.datasets import read_labelled
from codebooklearn.data.demo import compose_scenes
from codebooklearn.data.folders import find_images
from codebooklearn.data.tables import write_table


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
        return find_images(self.data / "ukbench") if self.data else find_images(self.scenes())[::3]

    def arrays(self, n: int) -> list[Any]:
        return [np.array(_resized(path, (640, 480))) for path in self.objects()[:n]]

    def decoded(self, n: int, size: tuple[int, int], first: int = 0) -> list[Any]:
        """`n` distinct RGB arrays of this (width, height): the scenes, each cropped at random."""
        scenes = np.random.default_rng(0).permutation(np.array(find_images(self.scenes())))

        def pixels(number: int) -> Any:
            return np.array(_cropped(scenes[number % len(scenes)], number, size).convert("RGB"))

        return list(map_threads(pixels, range(first, first + n)))

    def photo(self, size: tuple[int, int] = (640, 480), number: int = 0) -> Path:
        path = self.scratch / f"{number}-{size[0]}.jpg"
        _resized(self.objects()[number], size).save(path, quality=90)
        return path

    def crops(self, n: int, folder: Path) -> dict[Path, str]:
        """Write `n` distinct photos, the scenes in turn, each cropped at random, by label."""
        scenes, labels = read_labelled(self.scenes())
        sources = np.resize(np.random.default_rng(0).permutation(len(scenes)), n)
        folder.mkdir(exist_ok=True)

        def crop(number: int) -> tuple[Path, str]:
            if not (path := folder / f"{number}.jpg").exists():
                _cropped(scenes[sources[number]], number).save(path, quality=90)
            return path, labels[sources[number]]

        return dict(map_threads(crop, range(n)))

    def table(self, n: int) -> Path:
        """A table of `n` such photos with their labels."""
        with (table := self.scratch / f"{n}.csv").open("w", encoding="utf-8") as stream:
            write_table(stream, ["path", "label"], self.crops(n, self.scratch / "crops").items())
        return table

    def descriptors(self, n: int, half: int = 0) -> Any:
        """Dense SIFT from the even photos or, with `half=1`, from the odd ones."""
        rng = np.random.default_rng(half)
        photos = rng.permutation(np.array(find_images(self.scenes())[half::2]))[: n // 1000 + 20]
        return rng.permutation(
            cl.DenseSIFT(device="cpu").transform(photos).sample(n, rng).descriptors
        )

    def many_descriptors(self, n: int) -> Any:
        """Dense SIFT of distinct photos, as a tensor on the GPU."""
        bags = cl.DenseSIFT(device="cuda").transform(self.decoded(n // 4000 + 1, (320, 240)))
        return bags.whole(resolve_device("cuda")).descriptors[:n]

    def pyramids(self) -> tuple[Any, Any]:
        """Dense histograms of 2,000 words at levels 0 and 1, and their labels, in random order."""
        if self.data:
            stored = np.load(self.data / "qp/scene15_counts.npz")
            cells = stored["counts"] / (2 * stored["counts"].sum((1, 2), keepdims=True))
            histograms = np.hstack([cells.sum(1), cells.reshape(len(cells), -1)])
            labels = stored["labels"]
        else:
            photos, names = read_labelled(self.scenes())
            bags = cl.DenseSIFT((16,), device="cpu").transform(photos)
            book = cl.GraphCodebook(2000, n_iterations=1, device="cpu")
            histograms = cl.BagOfWords(book, device="cpu").fit_transform(bags).toarray()
            labels = np.unique(names, return_inverse=True)[1]
        order = np.random.default_rng(0).permutation(len(labels))
        return histograms[order].astype(np.float32), labels[order].astype(np.int64)


def _cropped(path: Path, seed: int, size: tuple[int, int] | None = None) -> Image.Image:
    with Image.open(path) as scene:
        margins = np.random.default_rng(seed).uniform(0, 0.1, (2, 2)) * scene.size
        return scene.resize(size or scene.size, box=(*margins[0], *(scene.size - margins[1])))


def _resized(path: Path, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(cl.read_image(path)).resize(size)
