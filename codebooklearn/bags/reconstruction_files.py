"""Reading the features that COLMAP and hloc have extracted for a 3D reconstruction."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from codebooklearn.bags.records import Bag, bag_from
from codebooklearn.core import spill
from codebooklearn.core.errors import InputError
from codebooklearn.core.ranking import natural_order

NamedBags = tuple[list[str], list[Bag]]

_SIZE_PER_SCALE = 12  # a SIFT descriptor spans this many times its keypoint's σ
_SIFT = 0  # COLMAP's number for the one type of descriptor that is bytes, not float32
_PHOTOS = """
    SELECT images.image_id, images.name, cameras.height, cameras.width
    FROM images LEFT JOIN cameras USING (camera_id)
"""


def read_colmap(path: str | os.PathLike[str]) -> NamedBags:
    address = f"{_existing(path).resolve().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            database.row_factory = sqlite3.Row
            photos = sorted(_photos_in(database), key=lambda photo: natural_order(photo[1]))
            bags = _held(_colmap_bag(database, *photo) for photo in photos)
    except sqlite3.Error as error:
        raise InputError(f"cannot read {path} as a COLMAP database: {error}") from None
    if not any(map(len, bags)):
        raise InputError(
            f"{path} holds no descriptors: run COLMAP's feature_extractor or, if hloc made this "
            "database, give its feature file"
        )
    return [photo[1] for photo in photos], bags


def _photos_in(database: sqlite3.Connection) -> list[Any]:
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'cameras'").fetchone():
        return database.execute(_PHOTOS).fetchall()
    return database.execute("SELECT image_id, name, NULL, NULL FROM images").fetchall()


def _colmap_bag(
    database: sqlite3.Connection, number: int, name: str, height: Any, width: Any
) -> Bag:
    keypoints, descriptors = (
        dict(
            database.execute(f"SELECT * FROM {table} WHERE image_id = ?", [number]).fetchone() or {}
        )
        for table in ("keypoints", "descriptors")
    )
    size = (height, width) if height and width else None
    if not descriptors.get("rows"):
        return bag_from(None, None, size)
    kind = np.uint8 if descriptors.get("type", _SIFT) <= _SIFT else np.float32
    try:
        points = np.frombuffer(keypoints["data"], np.float32).reshape(-1, keypoints["cols"])
        values = np.frombuffer(descriptors["data"], kind).reshape(descriptors["rows"], -1)
        return bag_from(values, _frames_of(points), size)
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"the keypoints of {name} do not fit its descriptors: extract them again"
        ) from None


def _frames_of(points: Any) -> Any:
    """Convert (x, y), (x, y, σ, angle) or (x, y, and a 2 x 2 affine shape) to our frames."""
    if points.shape[1] == 2:
        return points
    if points.shape[1] == 4:
        scales, angles = points[:, 2:].T
    else:
        shapes = points[:, 2:].reshape(-1, 2, 2)
        scales = np.linalg.norm(shapes, axis=1).mean(1)
        angles = np.arctan2(shapes[:, 1, 0], shapes[:, 0, 0])
    return np.column_stack([points[:, :2], _SIZE_PER_SCALE * scales, angles])


def read_hloc(path: str | os.PathLike[str]) -> NamedBags:
    import h5py

    if not h5py.is_hdf5(_existing(path)):
        raise InputError(f"{path} is not an HDF5 file: give the file of hloc's extract_features")
    with h5py.File(_existing(path), "r") as file:
        items: list[str] = []
        file.visit(items.append)
        groups = (
            item.removesuffix("/descriptors") for item in items if item.endswith("/descriptors")
        )
        names = sorted((name for name in groups if "keypoints" in file[name]), key=natural_order)
        if not names:
            raise InputError(
                f"{path} holds no keypoints with descriptors: give hloc's local features, not its "
                "matches or global descriptors"
            )
        return names, _held(_hloc_bag(file[name]) for name in names)


def _hloc_bag(group: Any) -> Bag:
    """hloc has a column for each descriptor, a pixel's centre at whole numbers, and width first."""
    size = group["image_size"][()][::-1] if "image_size" in group else None
    positions = group["keypoints"][()].astype(np.float32).reshape(-1, 2) + 0.5
    try:
        return bag_from(group["descriptors"][()].T if len(positions) else None, positions, size)
    except InputError as error:
        raise InputError(f"{group.name.lstrip('/')} in {group.file.filename}: {error}") from None


def _held(bags: Iterable[Bag]) -> list[Bag]:
    """Collect the bags. Past the memory budget, their descriptors wait on disk."""
    outlines: list[tuple[Bag, tuple[int, ...]]] = []

    def descriptors() -> Iterator[list[Tensor]]:
        for bag in bags:
            outlines.append(
                (replace(bag, descriptors=bag.descriptors[:0].clone()), bag.descriptors.shape)
            )
            if len(bag):
                yield [bag.descriptors.flatten()]

    if not (joined := spill.concatenate(descriptors())):
        return [bag for bag, _ in outlines]
    parts = joined[0].split([rows * n_dims for _, (rows, n_dims) in outlines])
    return [
        replace(bag, descriptors=part.view(shape))
        for (bag, shape), part in zip(outlines, parts, strict=True)
    ]


def _existing(path: str | os.PathLike[str]) -> Path:
    if not (file := Path(path).expanduser()).is_file():
        raise InputError(f"{path} is not a file: check the path")
    return file
