"""Every command as users run it, and how each task grows with the photos."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import codebooklearn as cl
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, gigabytes_of


class Task(NamedTuple):
    n_words: int | None
    command: str
    use: Callable[[Any, Path], Any]


TASKS = {
    "classify": Task(256, "predict", lambda model, photo: model.predict([photo])),
    "search": Task(None, "search", lambda model, photo: model.search([photo])),
    "localize": Task(1000, "localize", lambda model, photo: model.segment(photo)),
}
_QUERIES = 20


def start_up(inputs: Inputs) -> Iterator[Row]:
    demo = ["demo", f"output={inputs.scratch / 'demo'}", "overwrite=true"]
    yield command("--help", "", ["--help"])
    floor = Row("importing torch and scikit-learn", "what every other command needs")
    program = [sys.executable, "-c", "import torch, sklearn.base"]
    floor.ours(lambda _: partial(subprocess.run, program, check=True), devices=["cpu"])
    yield floor
    yield command("doctor", "", ["doctor"])
    yield command("demo", "90 composed scenes", demo)
    nothing_compiled = {"NUMBA_CACHE_DIR": str(inputs.scratch / "compiled")}
    yield command("demo", "the same, compiling its kernels", demo, variables=nothing_compiled)
    words = ["reproduce", "experiment=synthetic", f"output={inputs.scratch}", "overwrite=true"]
    yield command("reproduce", "synthetic", words)


def classifying(inputs: Inputs) -> Iterator[Row]:
    return _at_each_size(inputs, "classify")


def searching(inputs: Inputs) -> Iterator[Row]:
    return _at_each_size(inputs, "search")


def localizing(inputs: Inputs) -> Iterator[Row]:
    return _at_each_size(inputs, "localize")


def large_photos(inputs: Inputs) -> Iterator[Row]:
    """Scenes that are enlarged to a camera's size. Grain gives their files a camera's size too."""
    if not inputs.data:
        return
    rng, n_photos = np.random.default_rng(0), 60
    grain = rng.integers(-6, 7, (3000, 4000, 3), np.int16)
    labels = inputs.crops(n_photos, inputs.scratch / "small")
    for path, label in labels.items():
        (folder := inputs.scratch / "large" / label).mkdir(parents=True, exist_ok=True)
        pixels = np.array(Image.open(path).resize((4000, 3000)).convert("RGB")) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            photo := folder / path.name, quality=90
        )
    size = f"12 megapixels and {photo.stat().st_size / 1e6:.0f} MB"
    for task, (_, name, use) in TASKS.items():
        places = [f"data={folder.parent}", f"output={(run := inputs.scratch / 'run')}"]
        words = ["train", f"task={task}", *places, "overwrite=true"]
        yield command(f"train task={task}", f"{n_photos} JPEGs of {size}", words)
        row = Row(f"{name}, in a warm process", f"one JPEG of {size}")
        row.ours(lambda device, use=use, run=run: partial(use, cl.load(run, device), photo))
        yield row


def two_processes(inputs: Inputs) -> Iterator[Row]:
    """One thread each, against one process of one thread."""
    n_photos, one_thread = inputs.size(450, 30), {"OMP_NUM_THREADS": "1"}
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    for task in TASKS if inputs.data else ["classify"]:
        words, answers = [*_training(inputs, task, n_photos), "report=false"], []
        for name, launcher in (("one process", []), ("two processes", torchrun)):
            row = command(
                f"train task={task}",
                f"{n_photos} photos; {name} of one thread",
                words,
                launcher=launcher,
                variables=one_thread,
            )
            answers.append(_scores(cl.load(inputs.scratch / task), inputs.photo()))
            if launcher:
                difference = np.abs(answers[0] - answers[1]).max()
                row.notes["largest difference in a new photo's scores"] = f"{difference:.0e}"
            yield row


def _at_each_size(inputs: Inputs, task: str) -> Iterator[Row]:
    before = None
    for n_photos in (450, 4500, 45_000) if inputs.data else (30,):
        row = command(
            f"train task={task}", f"{n_photos:,} photos", _training(inputs, task, n_photos)
        )
        if before:
            row.notes["times as long as a tenth of them"] = round(row.seconds["cpu"] / before, 1)
        before = row.seconds["cpu"]
        yield row
        if n_photos != 4500:
            yield from _uses(inputs, task, f"a model of {n_photos:,}")


def _training(inputs: Inputs, task: str, n_photos: int) -> list[str]:
    places = [f"data={inputs.table(n_photos)}", f"output={inputs.scratch / task}", "overwrite=true"]
    n_words = TASKS[task].n_words if inputs.data else 200
    size = [f"codebook.n_words={n_words}"] if n_words else []
    encoder = ["encoder=fisher"] * (task == "classify")
    return ["train", f"task={task}", *encoder, *size, *places]


def _uses(inputs: Inputs, task: str, model_name: str) -> Iterator[Row]:
    (_, name, use), folder = TASKS[task], inputs.scratch / task
    photos = [inputs.photo(number=inputs.size(29, 2) * number) for number in range(_QUERIES)]
    words = [name, f"model={folder}"]
    words += [f"output={inputs.scratch / 'overlays'}", "overwrite=true"] * (task == "localize")
    yield command(name, f"one photo; {model_name}", [*words, f"data={photos[0]}"])
    if inputs.data:
        yield command(name, f"100 scenes; {model_name}", [*words, f"data={inputs.table(100)}"])

    if inputs.data and task != "search":
        places = [f"data={inputs.table(100)}", f"output={inputs.scratch / 'scores'}"]
        words = ["evaluate", f"model={folder}", *places, "overwrite=true"]
        yield command("evaluate", f"100 scenes; {model_name}", words)
    if task == "search":
        words = [*words, "mode=kind", f"data={photos[0]}"]
        yield command("search mode=kind", f"one photo; {model_name}", words)

    row = Row(f"{name}, in a warm process", f"one photo; {model_name}")
    row.ours(lambda device: partial(use, cl.load(folder, device), photos[0]))
    model, seconds = cl.load(folder, "cpu"), []
    for photo in photos[:1] + photos:
        start = time.perf_counter()
        use(model, photo)
        seconds.append(time.perf_counter() - start)
    row.notes[f"median and slowest of {_QUERIES} photos, in ms"] = [
        round(1000 * summary(seconds[1:])) for summary in (np.median, max)
    ]
    yield row

    copies = (inputs.scratch / f"copy-{number}" for number in count())
    for action, work in (
        ("load", lambda device: partial(cl.load, folder, device)),
        ("save", lambda _: lambda: cl.save(model, next(copies))),
    ):
        (row := Row(f"{action}: {task}", model_name)).ours(work)
        yield row
    if task == "search":
        crops = f"data={inputs.scratch / 'crops'}"
        yield command("sync", f"nothing to do; {model_name}", ["sync", f"model={folder}", crops])
        given = [f"model={folder}", f"data={photos[0]}"]
        yield command(
            "add, then remove", f"one photo; {model_name}", ["add", *given], ["remove", *given]
        )


def _scores(model: Any, photo: Path) -> Any:
    if isinstance(model, cl.ImageClassifier):
        return model.classify([photo]).scores
    if isinstance(model, cl.ImageSearch):
        return np.array(model.search([photo]).scores)
    return model.heatmap(photo, model.tags_[0])


def command(
    name: str,
    description: str,
    *lines: list[str],
    launcher: Sequence[str] = (),
    variables: dict[str, str] | None = None,
) -> Row:
    row, peaks = Row(f"codebooklearn {name}", description), {}

    def run(device: str) -> None:
        for words in lines:
            arguments = [sys.executable, *launcher, "-m", "codebooklearn", *words]
            # Hiding the GPUs chooses the device for every command, even one without that key.
            hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
            messages, peak = _watch(arguments, {**os.environ, **hidden, **(variables or {})})
            if device == "cpu" and not launcher:
                peaks["cpu"] = peak
                if stages := re.findall(r"^([a-z ]+): (\d\d+)\.\d s$", messages, re.M):
                    row.notes["seconds of the longer stages"] = dict(stages)

    row.ours(lambda device: partial(run, device))
    row.peak_gb = peaks
    return row


def _watch(arguments: list[str], environment: dict[str, str]) -> tuple[str, float]:
    """A program's messages, and the most memory that it held apart from mapped files."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=log, env=environment
        ) as child,
    ):
        peak = 0.0
        while child.poll() is None:
            peak = max(peak, gigabytes_of("RssAnon", child.pid))
            time.sleep(0.01)
        log.seek(0)
        if child.returncode:
            raise RuntimeError(log.read())
        return log.read(), peak
