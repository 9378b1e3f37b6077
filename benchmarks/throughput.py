"""Inputs that are large enough to fill a GPU. Without a GPU, these are skipped."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from typing import Any

import codebooklearn as cl
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work, needs_gpu
from codebooklearn.cli.main import main


@needs_gpu
def many_descriptors(inputs: Inputs) -> Iterator[Row]:
    """The descriptors start on the device that is timed, unless the row says otherwise."""
    on_gpu = inputs.many_descriptors(18_000_000)
    on = {"cuda": on_gpu, "cpu": on_gpu.cpu()}
    flat = cl.KMeansCodebook(2000, device="cuda").fit(on_gpu)

    def assigning(book: cl.Codebook, points: Any, device: str) -> Work:
        return partial(book.set_params(device=device).predict, points)

    n = 4_000_000
    row = Row("nearest word", f"{n:,} SIFT, 2,000 words")
    row.ours(lambda device: assigning(flat, on[device][:n], device))
    yield row.with_rate(n, "descriptors")
    row = Row("nearest word", "the same, from and to the host")
    row.ours(partial(assigning, flat, on["cpu"][:n]))
    yield row.with_rate(n, "descriptors")

    row = Row("graph codebook: fit and assign", f"{len(on_gpu):,} SIFT, 10,000 words")
    row.ours(
        lambda device: (
            lambda: cl.GraphCodebook(10_000, device=device).fit(on[device]).predict(on[device])
        ),
        compare=False,
    )
    graph = cl.GraphCodebook(10_000, device="cuda").fit(on_gpu)
    ours, theirs = (assigning(graph, points[:n], device)() for device, points in on.items())
    row.notes["words that differ between devices, from one codebook"] = int(
        (ours.cpu() != theirs).sum()
    )
    yield row


@needs_gpu
def many_photos(inputs: Inputs) -> Iterator[Row]:
    """The photos are arrays on the host, so the uploads are counted."""
    photos = inputs.decoded(2048, (320, 240))
    features = cl.DenseSIFT(colour=True, max_side=320, device="cuda")
    encoder = cl.FisherVectors(device="cuda").fit(features.transform(photos[:256]))

    def encoding(device: str) -> Work:
        features.device = encoder.device = device
        return lambda: encoder.encode(features.transform(photos)).values

    row = Row("dense SIFT and Fisher vectors", f"{len(photos):,} decoded photos of 320 x 240")
    row.ours(encoding)
    yield row.with_rate(len(photos), "photos")


@needs_gpu
def dinov2(inputs: Inputs) -> Iterator[Row]:
    """The weights are random, so that nothing is downloaded. They do not affect the speed."""
    from transformers import Dinov2Config, Dinov2Model

    small = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    Dinov2Model(small).save_pretrained(folder := inputs.scratch / "dinov2")

    def describing(photos: list[Any], device: str) -> Work:
        return partial(cl.DINOv2(str(folder), max_side=224, device=device).transform, photos)

    photos = inputs.decoded(2048, (224, 224))
    for some, devices in ((photos[:128], ["cpu", "cuda"]), (photos, ["cuda"])):
        row = Row("DINOv2-small", f"{len(some):,} decoded photos of 224 x 224")
        row.ours(partial(describing, some), devices=devices)
        yield row.with_rate(len(some), "photos")


@needs_gpu
def training(inputs: Inputs) -> Iterator[Row]:
    """The `train` command with its defaults, in a process that has run it before."""
    stages: dict[str, dict[str, float]] = defaultdict(dict)
    data = inputs.scenes() if inputs.data else inputs.table(1500)

    def train(device: str) -> None:
        run = inputs.scratch / "run"
        words = ["train", f"data={data}", f"output={run}", "overwrite=true", f"device={device}"]
        with redirect_stdout(io.StringIO()), redirect_stderr(messages := io.StringIO()):
            if main([*words, "report=false"]):
                raise RuntimeError(messages.getvalue())
        metrics = json.loads((run / "metrics.json").read_text(encoding="utf-8"))
        whole.input = f"{metrics['n_photos']:,} JPEG files"
        whole.notes[f"held-out accuracy on {device}"] = round(
            metrics["validation"][0]["accuracy"], 3
        )
        for name, seconds in metrics["seconds"].items():
            stages[name][device] = seconds

    whole = Row("train, without its report", "")
    whole.ours(lambda device: partial(train, device), least_runs=2)
    yield whole
    yield from (Row(f"train: {name}", whole.input, seconds) for name, seconds in stages.items())
