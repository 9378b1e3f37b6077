"""Our pairs beside those of COLMAP's vocabulary tree, and the reconstructions that they give.

The photos go into one folder under shuffled names. COLMAP extracts up to 2,048 keypoints from each,
at 1,600 pixels. A pair is verifiable if its exhaustive matcher finds 15 inliers for it.
"""

import argparse
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import codebooklearn as cl
from benchmarks.measuring import timed
from benchmarks.tables import table
from codebooklearn.data.folders import find_images

Pairs = set[frozenset[str]]


def prepare(source: Path, work: Path) -> None:
    """Extract the features and match all pairs, unless an earlier run has."""
    import pycolmap

    if (work / "all.db").exists():
        return
    photos = find_images(source)
    (work / "images").mkdir(parents=True, exist_ok=True)
    for number, photo in zip(
        np.random.default_rng(0).permutation(len(photos)), photos, strict=True
    ):
        shutil.copy(photo, work / "images" / f"{number:03}{photo.suffix}")
    options = pycolmap.FeatureExtractionOptions(max_image_size=1600)
    options.sift.max_num_features = 2048
    pycolmap.extract_features(work / "features.db", work / "images", extraction_options=options)
    pycolmap.match_exhaustive(shutil.copy(work / "features.db", work / "matching.db"))
    (work / "matching.db").rename(work / "all.db")


def verifiable(path: Path) -> Pairs:
    import pycolmap

    with pycolmap.Database.open(path) as database:
        names = {image.image_id: image.name for image in database.read_all_images()}
        counts = zip(*database.read_two_view_geometry_num_inliers(), strict=True)
    ids = (pycolmap.pair_id_to_image_pair(pair) for pair, count in counts if count >= 15)
    return {frozenset(map(names.__getitem__, pair)) for pair in ids}


def our_pairs(database: Path, k: int, codebook: cl.Codebook | None = None) -> Pairs:
    index = cl.ImageSearch(codebook=codebook, kinds=False).fit(cl.Bags.from_colmap(database))
    return {frozenset(map(str, pair[:2])) for pair in index.pairs(k)}


def train_tree(descriptors: Any, n_words: int, path: Path) -> None:
    """COLMAP's defaults, 3 rounds of 100 iterations, would take thirty times as long."""
    import pycolmap

    kind, floats = pycolmap.VisualIndex, descriptors.astype(np.float32)
    tree = kind.create(128, 64)
    tree.build(
        kind.BuildOptions(num_visual_words=n_words, num_iterations=10, num_rounds=1),
        pycolmap.FeatureDescriptorsFloat(pycolmap.FeatureExtractorType.SIFT, floats),
    )
    tree.write(path)


def their_pairs(path: Path, k: int, tree: Path) -> Pairs:
    import pycolmap

    # Each photo finds itself too.
    options = pycolmap.VocabTreePairingOptions(num_images=k + 1, vocab_tree_path=tree)
    with pycolmap.Database.open(path) as database:
        names = {image.image_id: image.name for image in database.read_all_images()}
        found = pycolmap.VocabTreePairGenerator(options, database).all_pairs()
    return {frozenset((names[a], names[b])) for a, b in found if a != b}


def registered(work: Path, pairs: Pairs | None) -> list[int]:
    """The number of photos in each reconstruction, from these pairs or from all."""
    import pycolmap

    database = shutil.copy(
        work / ("all.db" if pairs is None else "features.db"), work / "mapped.db"
    )
    if pairs is not None:
        (listing := work / "pairs.txt").write_text(
            "".join(f"{a} {b}\n" for a, b in sorted(map(sorted, pairs)))
        )
        options = pycolmap.ImportedPairingOptions(match_list_path=listing)
        pycolmap.match_image_pairs(database, pairing_options=options)
    models = pycolmap.incremental_mapping(database, work / "images", work / "models")
    return sorted((model.num_reg_images() for model in models.values()), reverse=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.reconstruction", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="for COLMAP's files")
    parser.add_argument("--k", type=int, default=15)
    options = parser.parse_args()
    work, database, k = options.work, options.work / "features.db", options.k
    prepare(options.folder, work)
    truth, bags = verifiable(work / "all.db"), cl.Bags.from_colmap(database)
    codebook = cl.ImageSearch(kinds=False).fit(bags).codebook_

    start = time.perf_counter()
    train_tree(bags.descriptors, codebook.n_words_, tree := work / "tree.bin")
    training = time.perf_counter() - start
    (with_training, ours), (without, _), (querying, theirs) = map(timed, (
        partial(our_pairs, database, k),
        partial(our_pairs, database, k, codebook),
        partial(their_pairs, database, k, tree),
    ))  # fmt: skip
    rows = [
        [name, len(pairs), len(pairs & truth), *(f"{seconds:.1f}" for seconds in times)]
        for name, pairs, times in (
            ("pairs", ours, (with_training, without)),
            ("vocabulary tree", theirs, (training + querying, querying)),
        )
    ]
    n_pairs = len(bags) * (len(bags) - 1) // 2
    print(f"{len(bags)} photos, {n_pairs:,} pairs, {len(truth):,} verifiable; k={k}")
    print(*table(["", "pairs", "verifiable", "seconds", "without training"], rows), sep="\n")
    for name, pairs in (("our pairs", ours), ("all pairs", None)):
        print(f"photos in each reconstruction from {name}: {registered(work, pairs)}", flush=True)


if __name__ == "__main__":
    main()
