"""k-means, the tree, nearest words and pyramids."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import codebooklearn as cl
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work
from codebooklearn.data.folders import find_images


def kmeans(inputs: Inputs) -> Iterator[Row]:
    import faiss

    for n_words in (inputs.size(2000, 500), 50):
        points = inputs.descriptors(64 * n_words)
        name = f"{len(points):,} SIFT to {n_words:,} words"
        floats, theirs = points.astype(np.float32), faiss.Kmeans(128, n_words, niter=10)
        for stage, kind in (("k-means", cl.KMeansCodebook), ("tree", cl.VocabularyTree)):
            row = Row(stage, name)
            book = row.ours(
                lambda device, kind=kind, n=n_words, x=points: partial(
                    kind(n, device=device).fit, x
                )
            )
            if kind is cl.KMeansCodebook:
                row.peer("faiss.Kmeans", partial(partial, theirs.train, floats))
                ours, peers = (
                    faiss.knn(floats, words, 1)[0].mean()
                    for words in (book.words_, theirs.centroids)
                )
                row.notes["distortion over theirs"] = round(float(ours / peers), 4)
            yield row


def nearest(inputs: Inputs) -> Iterator[Row]:
    import faiss

    training = inputs.descriptors(64_000)
    queries = inputs.descriptors(inputs.size(200_000, 40_000), half=1)
    noise = np.random.default_rng(0).standard_normal((24_000, 384), np.float32)
    cases = [
        (f"{len(queries):,} SIFT", training, queries),
        ("100 SIFT", training, queries[:100]),
        ("20,000 of 384 floats, noise", noise[:4000], noise[4000:]),
    ]
    if inputs.data:
        photos = np.random.default_rng(0).permutation(np.array(find_images(inputs.scenes())))[:160]
        tokens = cl.DINOv2(max_side=224, device="cpu").transform(photos).descriptors
        cases.append(("15,000 DINOv2 patches", tokens[:-15_000], tokens[-15_000:]))
    for name, known, new in cases:
        book = cl.KMeansCodebook(2000, n_iterations=5, device="cpu").fit(known)
        row = Row("nearest word", f"{name}, 2,000 words")
        words = row.ours(
            lambda device, book=book, new=new: partial(
                book.set_params(device=device).predict, torch.tensor(new, device=device)
            ),
            flops=2 * new.size * book.n_words_,
            plain=True,
        )
        index, floats = faiss.IndexFlatL2(new.shape[1]), new.astype(np.float32)
        index.add(book.words_.astype(np.float32))
        theirs = row.peer(
            "faiss", lambda index=index, floats=floats: partial(index.search, floats, 1)
        )
        row.notes["same words as faiss"] = round(
            float(np.mean(words.numpy() == theirs[1][:, 0])), 5
        )
        yield row


def encoding(inputs: Inputs) -> Iterator[Row]:
    import faiss

    bags = cl.DenseSIFT(device="cpu").transform(find_images(inputs.scenes())[::3][:100])
    book = cl.KMeansCodebook(2000, n_iterations=1, device="cpu").fit(bags)
    words = book.words_

    def ours(bags: Any, device: str) -> Work:
        encoder = cl.BagOfWords(book.set_params(device=device), n_assignments=3, device=device)
        return partial(encoder.fit_transform, bags)

    def theirs(bags: Any) -> Any:
        ids = faiss.knn(bags.descriptors.astype(np.float32), words, 3)[1]
        quarters = (2 * bags.positions // np.repeat(bags.sizes, bags.counts, 0)[:, ::-1]) @ [1, 2]
        cells = 4 * np.repeat(np.arange(len(bags)), bags.counts) + quarters.astype(int)
        return np.bincount((cells[:, None] * len(words) + ids).ravel())

    for some in (bags, bags[:1]):
        row = Row("pyramids", f"{len(some)} of the scenes, 3 of 2,000 words a patch")
        row.ours(partial(ours, some))
        row.peer("faiss and numpy", lambda some=some: partial(theirs, some))
        yield row
