"""`localize`: an overlay for each photo and tag, the boxes as CSV and, if asked, the masks."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codebooklearn.cli.loading import open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import note
from codebooklearn.core.distributed import map_blocks, on_rank_zero
from codebooklearn.core.errors import InputError, UnreadableImageError
from codebooklearn.core.files import write_text
from codebooklearn.core.outputs import MARK, has_mark, is_overlay
from codebooklearn.data.coco import annotation_of
from codebooklearn.data.datasets import read_optionally_tagged, split_tags
from codebooklearn.data.folders import absolute
from codebooklearn.data.label_maps import write_label_map
from codebooklearn.data.labels import as_known
from codebooklearn.data.tables import write_table
from codebooklearn.localization.affinity import Affinities
from codebooklearn.localization.result import Localization
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.report.drawing import RED, Canvas

_OVERLAY_SIDE = 1024
_COCO = "masks.json"
_HEADER = ["path", "tag", "left", "top", "right", "bottom", "overlay", "problem"]


class _Written(NamedTuple):
    """What one photo adds to the CSV, to the folder, and to the COCO file."""

    rows: list[list[Any]]
    files: list[Path]
    images: list[dict[str, Any]]
    annotations: list[dict[str, Any]]


def localize(
    *,
    model: Text,
    data: Text,
    tags: Text | None = None,
    output: Text = Text("overlays"),
    masks: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    photos, listed = read_optionally_tagged(data)
    localizer = open_model(model, TagLocalizer, device).set_params(skip_unreadable=False)
    asked = [localizer.tags_[tag] for tag in localizer.tag_numbers(split_tags(tags or ""))]
    listed = listed and [list(dict.fromkeys(as_known(own, localizer.tags_))) for own in listed]
    folder = Path(output).expanduser()
    earlier = _earlier_output(folder, masks, overwrite)
    on_rank_zero(lambda: folder.mkdir(parents=True, exist_ok=True))
    for photo, own in zip(photos, listed or [], strict=False):
        for unknown in (tag for tag in own if tag not in localizer.tags_):
            note(f"{photo}: the model has not learnt the tag {unknown!r}")

    def of_block(block: slice) -> Iterator[_Written]:
        for number, photo in enumerate(photos[block], block.start):
            known = [tag for tag in (listed[number] if listed else []) if tag in localizer.tags_]
            try:
                located, shown = _locate(localizer, photo, asked, known)
            except UnreadableImageError as error:
                yield _Written([[photo, *[None] * 6, str(error)]], [], [], [])
                continue
            stem = folder / f"{number:04}-{_safe(photo.stem)}"
            written = _draw_overlays(located, shown, photo, stem)
            yield (
                _with_masks(written, located, shown, localizer.tags_, photo, stem, number + 1)
                if masks
                else written
            )

    images, annotations = [], []

    def rows() -> Iterator[list[Any]]:
        for written in map_blocks(of_block, len(photos)):
            earlier.difference_update(written.files)
            images.extend(written.images)
            annotations.extend(written.annotations)
            if problem := written.rows[0][-1]:
                note(f"skipped: {problem}")
            yield from written.rows

    write_table(sys.stdout, _HEADER, rows())
    if masks:
        earlier.discard(folder / _COCO)
        on_rank_zero(lambda: _write_coco(folder / _COCO, images, annotations, localizer.tags_))
    for stale in earlier:
        stale.unlink(missing_ok=True)


def _earlier_output(folder: Path, masks: bool, overwrite: bool) -> set[Path]:
    earlier = set(filter(is_overlay, folder.glob("*")))
    if has_mark(coco := folder / _COCO):
        earlier.add(coco)
    elif masks and coco.exists():
        raise InputError(f"{coco} is not a file that localize wrote: choose another output=")
    if earlier and not overwrite:
        raise InputError(
            f"{folder} holds overlays already: choose another output=, or add overwrite=true"
        )
    return earlier


def _locate(
    localizer: TagLocalizer, photo: Path, asked: list[str], known: list[str]
) -> tuple[Localization, list[str]]:
    """Locate the tags that were asked for, or else the table's, or else the predicted ones."""
    bag, shown = localizer.bag_of(photo), asked or known
    if isinstance(localizer.scorer_, Affinities):
        # Under label propagation a lone tag has nothing to compete with, so likely tags join it.
        rivals = localizer.suggest_tags(bag, 3) if len(shown) < 2 else []
        return localizer.locate(bag, [*shown, *rivals] or None), shown or rivals
    located = localizer.locate(bag, shown or None, are_present=bool(known) and not asked)
    return located, shown or list(located.competing)


def _draw_overlays(located: Localization, shown: list[str], photo: Path, stem: Path) -> _Written:
    rows, files, small = [], [], located.within(_OVERLAY_SIDE)
    for place, tag in enumerate(shown):
        boxes = located.boxes(tag)
        files.append(overlay := stem.with_name(f"{stem.name}-{place}-{_safe(tag)}.jpg"))
        canvas = Canvas(photo, _OVERLAY_SIDE).glow(small.mask(tag)).outline(boxes, RED)
        canvas.photo.save(overlay, quality=90, comment=MARK)
        rows += [[photo, tag, *box, overlay, None] for box in boxes]
        rows += [[photo, tag, *[None] * 4, overlay, None]] * (not boxes)
    return _Written(rows or [[photo, *[None] * 7]], files, [], [])


def _with_masks(
    written: _Written,
    located: Localization,
    shown: list[str],
    tags: list[str],
    photo: Path,
    stem: Path,
    image_id: int,
) -> _Written:
    """Write the photo's label map, whose values are also the ids of the COCO categories."""
    values = 1 + located.label_map(
        {tag: tags.index(tag) if tag in shown else -1 for tag in located.competing}
    )
    write_label_map(path := stem.with_name(f"{stem.name}-0-labels.png"), values, len(tags))
    height, width = values.shape
    image = {"id": image_id, "file_name": str(absolute(photo)), "height": height, "width": width}
    annotations = [
        {"image_id": image_id, "category_id": value} | annotation_of(values == value)
        for value in np.flatnonzero(np.bincount(values.ravel())).tolist()
        if value
    ]
    return _Written(written.rows, [*written.files, path], [image], annotations)


def _write_coco(path: Path, images: list[Any], annotations: list[Any], tags: list[str]) -> None:
    coco = {
        "info": {"description": MARK},
        "categories": [{"id": value, "name": tag} for value, tag in enumerate(tags, 1)],
        "images": images,
        "annotations": [{"id": number} | each for number, each in enumerate(annotations, 1)],
    }
    write_text(path, json.dumps(coco))


def _safe(name: str) -> str:
    return re.sub(r"\W+", "_", name)[:28]
