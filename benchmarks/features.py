"""Decoding, and dense and keypoint SIFT."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import codebooklearn as cl
from benchmarks import vlfeat
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, Work
from codebooklearn.core.devices import map_threads
from codebooklearn.features.extractor import grey_of


def decoding(inputs: Inputs) -> Iterator[Row]:
    import cv2

    def theirs(path: Any, flag: int) -> Any:
        return cv2.resize(cv2.imread(str(path), flag), (320, 240), interpolation=cv2.INTER_AREA)

    for (width, height), flag in (
        ((4000, 3000), cv2.IMREAD_REDUCED_COLOR_8),
        ((640, 480), cv2.IMREAD_COLOR),
    ):
        path = inputs.photo((width, height))
        row = Row("decoding, by Pillow", f"a JPEG of {width:,} x {height:,}, to 320 pixels")
        row.ours(lambda _, path=path: partial(cl.read_image, path, 320))
        row.peer("OpenCV", lambda path=path, flag=flag: partial(theirs, path, flag))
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


def keypoints(inputs: Inputs) -> Iterator[Row]:
    import cv2

    def theirs(images: Any) -> Any:
        detector = cv2.SIFT.create(5000, 3, 0.01, 10, 1.6, cv2.CV_8U, True)
        return [detector.detectAndCompute(grey_of(image), None) for image in images]

    for images in map(inputs.arrays, (1, inputs.size(32, 8))):
        row = Row("keypoint SIFT, by OpenCV", f"{len(images)} of 640 x 480")
        row.ours(lambda device, x=images: partial(cl.KeypointSIFT(device=device).transform, x))
        row.peer("OpenCV, photo by photo", lambda images=images: partial(theirs, images))
        yield row
