"""What the processes of test_team.py run: `programs.py NAME ARGUMENT...`."""

import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np

import codebooklearn as cl
from codebooklearn.cli.main import main
from codebooklearn.codebooks import climbing
from codebooklearn.data.datasets import read_tagged


def counting(owner, name, size=lambda *_: 1):
    """A list that gets the size of each call of a function."""
    calls, function = [], getattr(owner, name)
    setattr(owner, name, lambda *given: calls.append(size(*given)) or function(*given))
    return calls


def error_of(function, argument):
    try:
        function(argument)
    except cl.InputError as error:
        return str(error)
    return None


def library(folder):
    """Every task's answers, and how much of each kind of work this process did."""
    photos, tags = read_tagged(Path(folder, "tags.csv"))
    work = {
        "described": counting(cl.DenseSIFT, "_describe"),
        "searched": counting(climbing, "beam", lambda points, *_: len(points)),
        "encoded": counting(cl.BagOfWords, "pyramids", lambda _, chunk, __: len(chunk)),
    }
    features, queries = cl.DenseSIFT((16,), colour=True), [*photos[:4], "missing.jpg"]
    with cl.together() as rank:
        classifier = cl.ImageClassifier(
            features=features, codebook=cl.KMeansCodebook(60), skip_unreadable=True
        ).fit(photos, [own[0] for own in tags])
        search = cl.ImageSearch(
            features=cl.KeypointSIFT(200), codebook=cl.GraphCodebook(100, n_layers=2)
        ).fit(photos)
        localizer = cl.TagLocalizer(
            features=features, codebook=cl.WeaklySupervisedCodebook(40, correlation=None)
        ).fit(photos, tags)
        hits = search.search(photos[:3], 3, [None, [0, 0, 150, 150], None], exclude=[photos[1]])
        points = np.random.default_rng(0).normal(size=(300, 2)) + np.arange(300)[:, None] % 3 * 9
        answers = {
            "k-means": classifier.encoder_.codebook_.words_,
            "graph": search.codebook_.words_,
            "weak": localizer.codebook_.words_,
            "modes": cl.MeanShift(3).fit(points).cluster_centers_,
            "class scores": classifier.classify(queries).scores,
            "hits": [[photos.index(Path(name)) for name in ids] for ids in hits.ids],
            "hit scores": hits.scores,
            "heat": localizer.heatmap(photos[0], "cat"),
        }
        unseeded = cl.VocabularyTree(20, random_state=None).fit(points).words_
    done = {name: sum(calls) for name, calls in work.items()}
    with cl.together():
        problems = [
            error_of(features.transform, given) for given in (queries, photos[:: 1 - 2 * rank])
        ]
    Path(f"{rank}.pickle").write_bytes(pickle.dumps((answers, done, unseeded, problems)))


def commands(*lines):
    sys.exit(max(main(line.split("\t")) for line in lines))


def mortal(*words):
    """A command in which the second process is killed at its fifth photo, the first time."""

    def describe(*_):
        with Path("described").open("a") as log:
            log.write(".")
        if os.environ["RANK"] == "1" and len(calls) == 4 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    calls = counting(cl.DenseSIFT, "_describe", describe)
    sys.exit(main(words))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
