"""How well `duplicates` finds edited copies among other views of the same things.

Every third photo of the folders gets one to three copies, each made by one or two edits. The score
is the F1 of the pairs of photos that share a group. The peer is a perceptual hash.
"""

import argparse
import io
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

import codebooklearn as cl
from benchmarks.tables import table
from codebooklearn.core.threads import map_threads
from codebooklearn.data.folders import find_images

Rng = np.random.Generator


def resized(photo: Image.Image, rng: Rng) -> Image.Image:
    return ImageOps.scale(photo, rng.uniform(0.3, 0.8))


def recompressed(photo: Image.Image, rng: Rng) -> Image.Image:
    photo.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(10, 40)))
    return Image.open(file).convert("RGB")


def cropped(photo: Image.Image, rng: Rng) -> Image.Image:
    size = rng.uniform(0.5, 0.9, 2) * photo.size
    corner = rng.random(2) * (photo.size - size)
    return photo.crop((*corner, *(corner + size)))


def rotated(photo: Image.Image, rng: Rng) -> Image.Image:
    angle = rng.choice([90, 180, 270]) if rng.random() < 0.5 else rng.uniform(-30, 30)
    return photo.rotate(angle, Image.Resampling.BICUBIC, expand=bool(rng.random() < 0.7))


def mirrored(photo: Image.Image, rng: Rng) -> Image.Image:
    return ImageOps.mirror(photo)


def recoloured(photo: Image.Image, rng: Rng) -> Image.Image:
    gammas = rng.uniform(0.6, 1.6) * rng.uniform(0.85, 1.15, (3, 1))
    toned = photo.point((255 * np.linspace(0, 1, 256) ** gammas).round().ravel().tolist())
    saturated = ImageEnhance.Color(toned).enhance(rng.uniform(0, 1.6))
    return ImageEnhance.Contrast(saturated).enhance(rng.uniform(0.6, 1.4))


def captioned(photo: Image.Image, rng: Rng) -> Image.Image:
    """The captions repeat, so that unrelated photos share them."""
    bar = photo.height // 7
    photo = ImageOps.expand(photo, (0, 0, 0, bar * int(rng.random() < 0.5)), "black")
    text = rng.choice(["WHEN YOU SEE IT", "Holiday 2019 - all rights reserved", "for sale: 45"])
    ImageDraw.Draw(photo).text(
        (photo.width / 2, photo.height - bar / 2), text, "white",
        ImageFont.load_default(0.6 * bar), "mm", stroke_width=2, stroke_fill="black",
    )  # fmt: skip
    return photo


EDITS: list[Callable[[Image.Image, Rng], Image.Image]] = [
    cropped, rotated, mirrored, recoloured, captioned, resized, recompressed,
]  # fmt: skip


def make_copies(photos: Sequence[Path], folder: Path, seed: int) -> dict[str, str]:
    """Write the copies into `folder`, and return the original of each."""
    folder.mkdir(parents=True, exist_ok=True)

    def copies_of(number: int) -> dict[str, str]:
        rng, copies = np.random.default_rng([seed, number]), {}
        for turn in range(rng.integers(1, 4)):
            chosen = np.sort(rng.choice(len(EDITS), rng.integers(1, 3), replace=False))
            photo = Image.fromarray(cl.read_image(photos[number]))
            for edit in chosen:
                photo = EDITS[edit](photo, rng)
            path = folder / f"{number}-{turn}-{'-'.join(EDITS[n].__name__ for n in chosen)}.jpg"
            photo.save(path, quality=90)
            copies[str(path)] = str(photos[number])
        return copies

    made = map_threads(copies_of, range(seed % 3, len(photos), 3))
    return {copy: original for copies in made for copy, original in copies.items()}


def pairs_within(groups: Iterable[Iterable[Any]]) -> set[frozenset[Any]]:
    return {frozenset(pair) for group in groups for pair in combinations(group, 2)}


def scores(found: set[frozenset[str]], truth: set[frozenset[str]]) -> list[float]:
    """Precision, recall and F1."""
    n_right = len(found & truth)
    totals = (max(len(found), 1), len(truth), (len(found) + len(truth)) / 2)
    return [round(n_right / total, 3) for total in totals]


def true_pairs(originals: dict[str, str]) -> set[frozenset[str]]:
    groups = {original: [original] for original in originals.values()}
    for copy, original in originals.items():
        groups[original].append(copy)
    return pairs_within(groups.values())


def by_perceptual_hash(paths: list[str], truth: set[frozenset[str]]) -> list[float]:
    """ImageHash's pHash, at whichever threshold gives it the best F1 on these very photos."""
    import imagehash

    bits = np.array([imagehash.phash(Image.open(path)).hash.ravel() for path in paths])
    distances = (bits[:, None] != bits).sum(2)
    found = (
        {frozenset((paths[i], paths[j])) for i, j in np.argwhere(distances <= limit) if i < j}
        for limit in range(0, 22, 2)
    )
    return max((scores(pairs, truth) for pairs in found), key=lambda row: row[-1])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.duplicates", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True, help="where the copies are written")
    parser.add_argument("--seed", type=int, default=1, help="it chooses the originals and edits")
    options = parser.parse_args()
    # A photo that two of the folders hold under one name is taken once.
    photos = [*{p.name: p for folder in options.folders for p in find_images(folder)}.values()]
    originals = make_copies(photos, options.work, options.seed)
    paths, truth = [*map(str, photos), *originals], true_pairs(originals)
    groups = cl.ImageSearch(kinds=False, cache=options.work / "cache").fit(paths).duplicates()
    found = pairs_within(groups)
    rows = [["duplicates", *scores(found, truth)], ["pHash", *by_perceptual_hash(paths, truth)]]
    print(f"{len(photos):,} photos and {len(originals):,} copies")
    print(*table(["method", "precision", "recall", "F1"], rows), sep="\n")
    n_led = sum(group[0] not in originals for group in groups)
    print(f"an original is the best copy in {n_led:,} of {len(groups):,} groups")
    missed = [copy for copy, original in originals.items() if {copy, original} not in found]
    print("missed:", Counter(edit for copy in missed for edit in Path(copy).stem.split("-")[2:]))
    print("false pairs:", *(sorted(pair) for pair in list(found - truth)[:20]), sep="\n")


if __name__ == "__main__":
    main()
