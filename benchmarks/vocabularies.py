"""Mean shift, the graph's beam, and weak supervision."""

import time
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch

import codebooklearn as cl
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, timed
from codebooklearn.data.folders import find_images
from codebooklearn.supervision.wordnet import choose_senses


def mean_shift(inputs: Inputs) -> Iterator[Row]:
    from sklearn.cluster import MeanShift

    points = inputs.descriptors(inputs.size(100_000, 10_000)).astype(np.float32)
    seeds = points[: inputs.size(500, 30)]
    row = Row("mean shift", f"{len(points):,} SIFT, {len(seeds)} seeds, radius 250")
    ours = row.ours(
        lambda device: (
            lambda: cl.MeanShift(250, seeds=seeds, device=device).fit(points).cluster_centers_
        ),
        plain=True,
    )
    theirs = row.peer(
        "scikit-learn",
        lambda: lambda: MeanShift(bandwidth=250, seeds=seeds).fit(points).cluster_centers_,
    )
    row.notes["modes, ours and theirs"] = [len(ours), len(theirs)]
    row.notes["farthest mode from theirs, in radii"] = float(
        f"{np.linalg.norm(ours[:, None] - theirs, axis=2).min(1).max() / 250:.0e}"
    )
    yield row

    for n in (inputs.size(20_000, 5000), inputs.size(200_000, 50_000)):
        rng = np.random.default_rng(0)
        blobs = rng.uniform(0, n**0.5, (n // 100, 2)).repeat(100, 0) + rng.normal(0, 0.5, (n, 2))
        row = Row("mean shift", f"{n:,} points of a plane, each a seed")
        row.ours(
            lambda device, blobs=blobs: (
                lambda: cl.MeanShift(1.5, seeds=blobs, device=device).fit(blobs).cluster_centers_
            )
        )
        yield row


def beam(inputs: Inputs) -> Iterator[Row]:
    import faiss

    n_words = inputs.size(262_144, 8192)
    training = inputs.descriptors(8 * n_words)
    queries = inputs.descriptors(inputs.size(20_000, 5000), half=1)
    for points, size in (
        (training[::10], n_words // 16),
        (training, n_words // 16),
        (training, n_words),
    ):
        row = Row("graph codebook", f"{len(points):,} dense SIFT to {size:,} words")
        book = row.ours(
            lambda device, points=points, size=size: partial(
                cl.GraphCodebook(size, device=device).fit, points
            )
        )
        yield row

    words, floats = book.words_, queries.astype(np.float32)
    row = Row("beam search", f"{len(queries):,} SIFT of other photos, {len(words):,} words")
    found = row.ours(
        lambda device: partial(
            book.set_params(device=device).predict, torch.tensor(queries, device=device)
        ),
        plain=True,
    ).numpy()
    least = row.peer("faiss, exact", lambda: partial(faiss.knn, floats, words, 1))[0][:, 0]

    def recall(ids: Any) -> float:
        return round(float(np.mean(np.square(floats - words[ids]).sum(1) <= least + 0.5)), 4)

    row.notes["recall"] = recall(found)
    for name, recipe, effort in (
        ("faiss HNSW", "HNSW32", "efSearch"),
        ("faiss IVF", f"IVF{4 * int(n_words**0.5)},Flat", "nprobe"),
    ):
        index = faiss.index_factory(words.shape[1], recipe)
        index.train(words)
        index.add(words)
        for value in (2, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 256):
            faiss.ParameterSpace().set_index_parameter(index, effort, value)
            if (reached := recall(index.search(floats, 1)[1][:, 0])) >= row.notes["recall"]:
                break
        row.peer(name, lambda index=index: partial(index.search, floats, 1))
        row.notes[f"recall of {name} at {effort}={value}"] = reached
    yield row


def wordnet(inputs: Inputs) -> Iterator[Row]:
    tags, start = _nouns(), time.perf_counter()
    ours = cl.wordnet_similarity(tags)
    row = Row(
        "WordNet similarity", "3,600 tags, from a cold start", {"cpu": time.perf_counter() - start}
    )

    import nltk

    class Reader(nltk.corpus.reader.WordNetCorpusReader):
        def map_wn(self) -> None:
            """The mapping to other languages needs a downloaded corpus."""

    nltk.data.path.append(str(files("codebooklearn.supervision") / "wordnet_data"))
    reader = Reader(nltk.data.find("wordnet.zip/wordnet/"), None)
    synsets = {
        row: reader.synset(name) for row, name in enumerate(choose_senses(tags).values()) if name
    }
    pairs = [
        (i, j)
        for i, j in np.random.default_rng(0).choice(list(synsets), (5000, 2))
        if synsets[i] != synsets[j]
    ]
    seconds, theirs = timed(lambda: [synsets[i].wup_similarity(synsets[j]) for i, j in pairs])
    row.notes[f"nltk's seconds for {len(pairs):,} of the 6.5 million pairs"] = round(seconds, 2)
    row.notes["of those, equal to ours"] = int(
        np.isclose(theirs, ours[tuple(np.transpose(pairs))]).sum()
    )
    yield row


def supervision(inputs: Inputs) -> Iterator[Row]:
    yield _supervised_index(inputs, inputs.size(1_000_000, 60_000))


def flickr_scale(inputs: Inputs) -> Iterator[Row]:
    if inputs.data:
        yield _supervised_index(inputs, 18_000_000)


def _supervised_index(inputs: Inputs, n_patches: int) -> Row:
    """Real descriptors in bags of 300 with 7 synthetic tags, the shape of the Flickr set."""
    nouns, rng = np.array(_nouns()), np.random.default_rng(0)
    bags = _in_bags_of_300(
        cl.DenseSIFT(step=7, device="cpu").stream(find_images(inputs.scenes())), n_patches
    )
    tags = [nouns[(3600 * rng.random(7) ** 2).astype(int)].tolist() for _ in range(len(bags))]

    def train_and_index(device: str) -> Any:
        book = cl.WeaklySupervisedCodebook(inputs.size(10_000, 500), device=device).fit(bags, tags)
        return cl.InvertedIndex(device=device).add(
            cl.BagOfWords(book, levels=0, device=device).fit_transform(bags)
        )

    row = Row(
        "weak supervision and indexing",
        f"{bags.counts.sum():,} patches, {len(np.unique(tags)):,} tags",
    )
    row.ours(lambda device: partial(train_and_index, device))
    return row


def _in_bags_of_300(batches: Any, n_patches: int) -> Any:
    arrays: list[Any] = []
    for bags in batches:
        descriptors = bags.descriptors
        arrays += list(descriptors[: len(descriptors) // 300 * 300].reshape(-1, 300, 128))
        if 300 * len(arrays) >= n_patches:
            break
    return cl.Bags.from_arrays(arrays[: -(-n_patches // 300)])


def _nouns() -> list[str]:
    """Nouns from WordNet's tagged texts, which have more senses than the average one."""
    with ZipFile(str(files("codebooklearn.supervision") / "wordnet_data/wordnet.zip")) as archive:
        lines = archive.read("wordnet/cntlist.rev").decode().splitlines()
    return (
        np.random.default_rng(0)
        .permutation(sorted({line.partition("%")[0] for line in lines}))[:3600]
        .tolist()
    )
