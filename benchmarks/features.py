"""Decoding, dense and keypoint SIFT, and DINOv2."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.spatial import KDTree

import codebooklearn as cl
from benchmarks import vlfeat
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work
from codebooklearn.core.threads import map_threads
from codebooklearn.data.pixels import grey_of
from codebooklearn.features.checkpoints import IMAGENET_MEAN, IMAGENET_SPREAD
from codebooklearn.kernels.variants import using


def decoding(inputs: Inputs) -> Iterator[Row]:
    import cv2

    def theirs(path: Any, size: tuple[int, int], factor: int) -> Any:
        flag = getattr(cv2, f"IMREAD_REDUCED_COLOR_{factor}", cv2.IMREAD_COLOR)
        return cv2.resize(cv2.imread(str(path), flag), size, interpolation=cv2.INTER_AREA)

    sides = {4000: (1024, 320), 3072: (1024,), 2048: (1024,), 1024: (640, 320), 640: (448, 320)}
    for width, side in ((old, new) for old in sides for new in sides[old]):
        path = inputs.photo((width, width * 3 // 4))
        row = Row(
            "decoding, by Pillow", f"a JPEG of {width:,} x {width * 3 // 4:,}, to {side:,} pixels"
        )
        pixels = row.ours(
            lambda _, path=path, side=side: partial(cl.read_image, path, side), devices=["cpu"]
        )
        factor = min(2 ** int(np.log2(width / side)), 8)
        row.peer("OpenCV", partial(partial, theirs, path, pixels.shape[1::-1], factor))
        of_array = cl.read_image(cl.read_image(path), side)
        row.notes["grey levels from its array"] = round(
            np.abs(pixels - of_array.astype(int)).mean(), 2
        )
        yield row


def sift(inputs: Inputs) -> Iterator[Row]:
    for n_photos in (1, 32):
        images = inputs.arrays(n_photos)
        row = Row("dense SIFT", f"{n_photos} of 640 x 480, 16-pixel patches, step 8")

        def ours(device: str, images: Any = images) -> Work:
            extractor = cl.DenseSIFT((16,), step=8, min_contrast=1e-3, device=device)
            return lambda: extractor.transform(images)

        def theirs(images: Any = images) -> Work:
            vlfeat.library()
            return lambda: list(
                map_threads(lambda image: vlfeat.dense_root_sift(grey_of(image), 16, 8)[0], images)
            )

        found = row.ours(ours).descriptors.astype(float)
        if references := row.peer("VLFeat, flat window", theirs):
            reference = np.vstack(references)
            norms = np.linalg.norm(found, axis=1) * np.linalg.norm(reference, axis=1)
            row.notes["median cosine"] = round(
                float(np.median((found * reference).sum(1) / norms.clip(min=1e-9))), 4
            )
        yield row


def network(inputs: Inputs) -> Iterator[Row]:
    """The peers get batches of eight photos, which the same threads decode and scale."""
    if not inputs.data:  # the quick run downloads nothing
        return
    from transformers import AutoModel

    paths, extractor = inputs.objects()[:32], cl.DINOv2(max_side=224)
    model = AutoModel.from_pretrained(extractor.name).eval().requires_grad_(False)

    def pixels(path: Any) -> Any:
        photo = Image.open(path).convert("RGB").resize((224, 168), Image.Resampling.BICUBIC)
        return np.float32((np.array(photo) / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD).transpose(
            2, 0, 1
        )

    def in_batches(run: Any) -> Work:
        return lambda: np.vstack(
            [run(batch) for batch in np.split(np.stack([*map_threads(pixels, paths)]), 4)]
        )

    def by_onnx_runtime() -> Work:
        import onnxruntime

        torch.onnx.export(
            model,
            (torch.zeros(8, 3, 168, 224),),
            file := inputs.scratch / "network.onnx",
            verbose=False,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(file, options)
        return in_batches(lambda batch: session.run(None, {"pixel_values": batch})[0])

    row = Row("DINOv2-small from files", f"{len(paths)} JPEGs of 640 x 480, to 224 pixels")
    ours = row.ours(lambda device: partial(extractor.set_params(device=device).transform, paths))
    theirs = row.peer(
        "transformers",
        lambda: in_batches(lambda batch: model(torch.from_numpy(batch)).last_hidden_state),
    )
    row.peer("ONNX Runtime", by_onnx_runtime)
    tokens = theirs[:, 1:].reshape(-1, 384)
    cosines = (ours.descriptors * tokens).sum(1) / np.linalg.norm(tokens, axis=1)
    row.notes["mean cosine to transformers"] = round(float(cosines.mean()), 5)
    yield row


def keypoints(inputs: Inputs) -> Iterator[Row]:
    """The peer is our own extractor, on OpenCV's SIFT."""

    def by_opencv(images: Any) -> Any:
        with using("plain"):
            return cl.KeypointSIFT(device="cpu").transform(images)

    for images in map(inputs.arrays, (inputs.size(32, 8), 1)):
        row = Row("keypoint SIFT", f"{len(images)} of 640 x 480")
        ours = row.ours(
            lambda device, x=images: partial(cl.KeypointSIFT(device=device).transform, x)
        )
        theirs = row.peer("OpenCV", lambda images=images: partial(by_opencv, images))
        distances = [
            KDTree(b.frames).query(a.frames.cpu())[0] for a, b in zip(ours, theirs, strict=True)
        ]
        row.notes["share that OpenCV finds too"] = round(
            float(np.mean(np.hstack(distances) < 0.1)), 4
        )
        yield row
