"""`localize`: an overlay picture for each photo and tag, and the boxes as CSV."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codebooklearn.cli.loading import open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import note
from codebooklearn.core.distributed import map_blocks, on_rank_zero
from codebooklearn.core.errors import InputError, UnreadableImageError
from codebooklearn.core.outputs import MARK, is_overlay
from codebooklearn.data.datasets import read_optionally_tagged, split_tags
from codebooklearn.data.labels import as_known
from codebooklearn.data.tables import write_table
from codebooklearn.models.localizer import TagLocalizer
from codebooklearn.report.drawing import RED, Canvas

_OVERLAY_SIDE = 1024


def localize(
    *,
    model: Text,
    data: Text,
    tags: Text | None = None,
    output: Text = Text("overlays"),
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    photos, listed = read_optionally_tagged(data)
    localizer = open_model(model, TagLocalizer, device).set_params(skip_unreadable=False)
    asked = [localizer.tags_[tag] for tag in localizer.tag_numbers(split_tags(tags or ""))]
    listed = listed and [list(dict.fromkeys(as_known(own, localizer.tags_))) for own in listed]
    folder = Path(output).expanduser()
    earlier = set(filter(is_overlay, folder.glob("*.jpg")))
    if earlier and not overwrite:
        raise InputError(
            f"{folder} holds overlays already: choose another output=, or add overwrite=true"
        )
    on_rank_zero(lambda: folder.mkdir(parents=True, exist_ok=True))
    for photo, own in zip(photos, listed or [], strict=False):
        for unknown in (tag for tag in own if tag not in localizer.tags_):
            note(f"{photo}: the model has not learnt the tag {unknown!r}")

    def rows_of(block: slice) -> Iterator[list[Any]]:
        for number, photo in enumerate(photos[block], block.start):
            own = listed[number] if listed else []
            try:
                shown = asked or [tag for tag in own if tag in localizer.tags_]
                bag = localizer.bag_of(photo)
                # A lone tag has nothing to compete with, so the photo's likely tags join it.
                rivals = localizer.suggest_tags(bag, 3) if len(shown) < 2 else []
                located = localizer.locate(bag, [*shown, *rivals], max_side=_OVERLAY_SIDE)
            except UnreadableImageError as error:
                yield [photo, *[None] * 6, str(error)]
                continue
            for place, tag in enumerate(shown or rivals):
                boxes = located.boxes(tag)
                overlay = folder / f"{number:04}-{_safe(photo.stem)}-{place}-{_safe(tag)}.jpg"
                canvas = Canvas(photo, _OVERLAY_SIDE).glow(located.mask(tag)).outline(boxes, RED)
                canvas.photo.save(overlay, quality=90, comment=MARK)
                yield from ([photo, tag, *box, overlay, None] for box in boxes)
                if not boxes:
                    yield [photo, tag, *[None] * 4, overlay, None]

    header = ["path", "tag", "left", "top", "right", "bottom", "overlay", "problem"]

    def noted(row: list[Any]) -> list[Any]:
        *_, overlay, problem = row
        earlier.discard(overlay)
        if problem:
            note(f"skipped: {problem}")
        return row

    write_table(sys.stdout, header, map(noted, map_blocks(rows_of, len(photos))))
    for stale in earlier:
        stale.unlink(missing_ok=True)


def _safe(name: str) -> str:
    return re.sub(r"\W+", "_", name)[:28]
