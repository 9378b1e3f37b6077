"""Collections that change: live video, and the commands that work on a whole index."""

import shutil
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import codebooklearn as cl
from benchmarks.commands import command
from benchmarks.inputs import Inputs
from benchmarks.measuring import DEVICES, Row

_FRAME, _TIMED = (640, 480), 200


def video(inputs: Inputs) -> Iterator[Row]:
    """The scenes come round again, so most of the timed frames close a loop."""
    n_frames, features = inputs.size(10_000, 400), cl.ORB()
    bags = cl.Bags(
        [
            bag
            for first in range(0, n_frames, _TIMED)
            for bag in features.transform(inputs.decoded(_TIMED, _FRAME, first))
        ]
    )
    codebook = cl.ImageSearch(features=features, kinds=False).fit(bags[: n_frames // 2]).codebook_
    frames = inputs.decoded(_TIMED, _FRAME, n_frames)
    row = Row("ORB video: describe, query and add", f"a frame of 640 x 480, after {n_frames:,}")
    for device in DEVICES:
        index = cl.ImageSearch(features=features, codebook=codebook, device=device)
        for frame in range(n_frames):
            index.add(bags[frame : frame + 1])
        seconds = np.array([_step(index, frame) for frame in frames])[5:]
        row.seconds[device] = float(np.median(seconds))
        row.notes[f"mean, 95th percentile and slowest on {device}, in ms"] = [
            round(1000 * value) for value in (seconds.mean(), *np.percentile(seconds, [95, 100]))
        ]
    yield row


def _step(index: cl.ImageSearch, frame: Any) -> float:
    start = time.perf_counter()
    bags = index.features_.transform([frame])
    index.search(bags, 5)
    index.add(bags)
    return time.perf_counter() - start


def upkeep(inputs: Inputs) -> Iterator[Row]:
    """The photos are crops of the scenes, so from 4,485 on, ever more of them are copies."""
    folder, index, earlier = inputs.scratch / "album", inputs.scratch / "index", {}
    for n_photos in (1000, 10_000) if inputs.data else (30,):
        photos = list(inputs.crops(n_photos, folder))
        places = [f"data={folder}", f"output={index}", "overwrite=true"]
        size, model = f"{n_photos:,} photos", f"model={index}"
        (examples := inputs.scratch / "examples.csv").write_text(
            "\n".join(["path", *map(str, photos[:4])])
        )
        page = f"report={inputs.scratch / 'page.html'}"
        for name, words in (
            ("train task=search", ["train", "task=search", *places]),
            ("sync, with nothing to do", ["sync", model]),
            ("duplicates", ["duplicates", model]),
            ("pairs", ["pairs", model]),
            ("pairs sequential=5", ["pairs", model, "sequential=5"]),
            ("teach", ["teach", model, "name=thing", f"data={examples}"]),
            ("search report=", ["search", model, f"data={photos[0]}", page]),
            ("info", ["info", model]),
        ):
            row = command(name, size, words)
            if name in earlier:
                row.notes["times as long as a tenth of them"] = round(
                    row.seconds["cpu"] / earlier[name], 1
                )
            earlier[name] = row.seconds["cpu"]
            yield row
        shutil.rmtree(folder)
