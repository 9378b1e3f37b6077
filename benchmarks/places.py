"""Recognising places: Gardens Point by night, and the loop among RTAB-Map's samples."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import codebooklearn as cl
from benchmarks.tables import table
from codebooklearn.core.ranking import natural_order
from codebooklearn.data.folders import find_images

_FEATURES = {"keypoints": cl.KeypointSIFT(), "orb": cl.ORB(), "dinov2": cl.DINOv2()}
_SAME_PLACE = 2  # frames
_RECENT = 10  # frames, which are no loop


def walks(folder: Path, features: cl.Extractor, cache: Path | None) -> None:
    """Each walk is searched for in day_right. The constants were chosen on day_left."""
    index = cl.ImageSearch(features=features, kinds=False, cache=cache)
    index.fit(photos := find_images(folder / "day_right"), ids=range(len(photos)))
    rows = []
    for walk in ("day_left", "night_right"):
        row = [walk]
        for prefers in (True, False):
            hits = index.set_params(prefer_like_views=prefers).search(find_images(folder / walk), 1)
            errors = np.abs(np.ravel(hits.ids) - np.arange(len(photos)))
            row.append(f"{100 * np.mean(errors <= _SAME_PLACE):.1f}")
        rows.append(row)
    print(*table(["walk", "recall at 1", "without prefer_like_views"], rows), sep="\n")


def loop(
    folder: Path, truth: Path, words: Path, features: cl.Extractor, cache: Path | None
) -> None:
    """Frames are queried and added in turn, with a vocabulary that was learnt from other photos."""
    is_revisit = np.tril(np.array(Image.open(truth).convert("L")) > 127)
    given = cl.ImageSearch(features=features, kinds=False, cache=cache).fit(find_images(words))
    index = cl.ImageSearch(features=features, codebook=given.codebook_)
    inliers, is_right = np.zeros(len(is_revisit), int), np.zeros(len(is_revisit), bool)
    for number, frame in enumerate(sorted(map(str, find_images(folder)), key=natural_order)):
        bags = features.transform([frame])
        hits = index.search(bags, 1, exclude=range(number - _RECENT, number))
        for best, count in zip(hits.ids[0], hits.inliers[0], strict=True):
            inliers[number], is_right[number] = count, is_revisit[number, best]
        index.add(bags)
    rows = [
        [least, (is_right & (inliers >= least)).sum(), (~is_right & (inliers >= least)).sum()]
        for least in (index.min_inliers, 20, 30, inliers[~is_right].max() + 1)
    ]
    print(f"{is_revisit.any(1).sum()} of {len(is_revisit)} frames revisit a place")
    print(*table(["min_inliers", "true closures", "false closures"], rows), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.places", description=__doc__)
    parser.add_argument("folder", type=Path, help="the walks' folder or, with --truth, the frames'")
    parser.add_argument("--truth", type=Path, help="a picture that is white for each revisit")
    parser.add_argument("--words", type=Path, help="photos to learn the loop's vocabulary from")
    parser.add_argument("--features", choices=_FEATURES, default="keypoints")
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    features = _FEATURES[options.features]
    if options.truth:
        loop(options.folder, options.truth, options.words, features, options.cache)
    else:
        walks(options.folder, features, options.cache)


if __name__ == "__main__":
    main()
