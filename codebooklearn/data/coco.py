"""COCO's JSON format for photos with boxes and masks (Lin et al. 2014)."""

import json
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codebooklearn.core.checks import MAX_PIXELS
from codebooklearn.core.errors import InputError
from codebooklearn.data.names import PhotoFinder
from codebooklearn.data.tables import read_text

Regions = dict[str, Any]
"""Each tag of a photo, with its mask, its boxes, or None."""


@dataclass(frozen=True, eq=False)
class EncodedMask:
    """A mask that stays run-length encoded until numpy is given it, since photos have many."""

    shape: tuple[int, int]
    runs: dict[str, Any]
    ndim = 2

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.bool_]:
        from pycocotools import mask

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # it asks numpy 2 in an old way
            return np.ascontiguousarray(mask.decode(self.runs), bool)


def read_coco(path: Path) -> tuple[list[Path], list[Regions]]:
    """List the photos of a COCO file, and the union of each category's regions in each."""
    try:
        return _read(json.loads(read_text(path)), PhotoFinder(path.parent))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except KeyError as error:
        raise InputError(f"{path} is not a whole COCO file: it lacks {error}") from error
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a COCO file of images and annotations: {error}") from error


def annotation_of(pixels: NDArray[np.bool_]) -> dict[str, Any]:
    """Return the fields of a COCO annotation that describe this mask."""
    from pycocotools import mask

    runs = mask.encode(np.asfortranarray(pixels, np.uint8))
    return {
        "segmentation": {"size": list(pixels.shape), "counts": runs["counts"].decode()},
        "bbox": mask.toBbox(runs).tolist(),
        "area": int(mask.area(runs)),
        "iscrowd": 0,
    }


def _read(coco: dict[str, Any], finder: PhotoFinder) -> tuple[list[Path], list[Regions]]:
    images = {image["id"]: image for image in coco["images"]}
    if len(images) < len(coco["images"]) or not images:
        raise InputError("it must list at least one image, and each under an id of its own")
    names = {category["id"]: str(category["name"]) for category in coco.get("categories", [])}
    groups: dict[Any, dict[str, list[Any]]] = {number: defaultdict(list) for number in images}
    for annotation in coco.get("annotations", []):
        for key, known in (("image_id", images), ("category_id", names)):
            if annotation[key] not in known:
                raise InputError(
                    f"an annotation has the {key} {annotation[key]!r}, which is not listed"
                )
        groups[annotation["image_id"]][names[annotation["category_id"]]].append(annotation)
    regions = [
        {name: _region(annotations, image) for name, annotations in groups[number].items()}
        for number, image in images.items()
    ]
    return [finder.find(image["file_name"]) for image in images.values()], regions


def _region(annotations: list[dict[str, Any]], image: dict[str, Any]) -> Any:
    """Return one mask if all have a segmentation, boxes if all have one, and otherwise None."""
    if all(each.get("segmentation") for each in annotations):
        from pycocotools import mask

        shape = int(image["height"]), int(image["width"])
        if min(shape) < 1 or shape[0] * shape[1] > MAX_PIXELS:
            raise InputError(f"{image['file_name']} cannot have {shape[1]} x {shape[0]} pixels")
        parts = [part for each in annotations for part in _runs(each["segmentation"], shape)]
        if parts:
            return EncodedMask(shape, mask.merge(parts))
    boxes = [each.get("bbox") or [0] * 4 for each in annotations]
    corners = [(x, y, x + width, y + height) for x, y, width, height in boxes if width and height]
    return np.array(corners, float) if len(corners) == len(boxes) else None


def _runs(segmentation: Any, shape: tuple[int, int]) -> list[dict[str, Any]]:
    """Encode polygons, or check runs. pycocotools trusts the sizes that it is given."""
    from pycocotools import mask

    if isinstance(segmentation, list):
        limit = 2 * max(shape)
        polygons = [
            np.clip(each, -limit, limit).tolist() for each in segmentation if len(each) >= 6
        ]
        return list(mask.frPyObjects(polygons, *shape)) if polygons else []
    counts = segmentation["counts"]
    is_listed = isinstance(counts, list)
    if tuple(segmentation["size"]) != shape or (is_listed and sum(counts) != shape[0] * shape[1]):
        raise InputError(f"a mask does not have its image's height and width, {shape}")
    runs = mask.frPyObjects(segmentation, *shape) if is_listed else segmentation
    np.asarray(EncodedMask(shape, runs))  # decoding refuses runs that go past the end
    return [runs]
