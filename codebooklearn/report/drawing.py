"""Results drawn on photos. Coordinates are those of the upright, unscaled photo."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from codebooklearn.data.images import ImageLike, read_scaled

RED, BLUE, YELLOW = "#ff3b30", "#2f9bff", "#ffd60a"
Box = Sequence[float]


class Canvas:
    """A photo scaled down to `side`, to draw on."""

    def __init__(self, image: ImageLike, side: int = 320) -> None:
        pixels, (height, width) = read_scaled(image, side)
        self.photo = Image.fromarray(pixels)
        self.scale = max(self.photo.size) / max(height, width)

    def outline(self, boxes: Iterable[Box], colour: str) -> "Canvas":
        pen = ImageDraw.Draw(self.photo)
        for box in boxes:
            pen.rectangle([self.scale * edge for edge in box], outline=colour, width=2)
        return self

    def glow(self, heat: NDArray[Any]) -> "Canvas":
        """Dim the photo where the heat, from 0 to 1, is low, and warm it where it is high."""
        mask = Image.fromarray((255 * heat).astype(np.uint8)).resize(
            self.photo.size, Image.Resampling.BILINEAR
        )
        cold = ImageOps.colorize(self.photo.convert("L"), "#050a1e", "#46557d")
        warm = Image.blend(self.photo, Image.new("RGB", self.photo.size, YELLOW), 0.15)
        self.photo = Image.composite(warm, cold, mask)
        return self

    def crop(self, box: Box, side: int) -> Image.Image:
        left, top, right, bottom = (round(self.scale * edge) for edge in box)
        return self.photo.crop((left, top, max(right, left + 1), max(bottom, top + 1))).resize(
            (side, side)
        )


def patch_box(frame: Sequence[float]) -> Box:
    x, y, width = frame[:3]
    return x - width / 2, y - width / 2, x + width / 2, y + width / 2


def mosaic(tiles: Sequence[Image.Image], columns: int = 4) -> Image.Image:
    step = tiles[0].width + 2
    sheet = Image.new("RGB", (columns * step, -(-len(tiles) // columns) * step), "white")
    for place, tile in enumerate(tiles):
        sheet.paste(tile, (place % columns * step, place // columns * step))
    return sheet


def matches(query: ImageLike, hit: ImageLike, points: NDArray[Any]) -> Image.Image:
    """Two photos side by side, with lines between up to 40 of their matching keypoints."""
    left, right = Canvas(query), Canvas(hit)
    (width, height), (other_width, other_height) = left.photo.size, right.photo.size
    sheet = Image.new("RGB", (width + other_width, max(height, other_height)), "white")
    sheet.paste(left.photo)
    sheet.paste(right.photo, (width, 0))
    scales, pen = np.repeat([left.scale, right.scale], 2), ImageDraw.Draw(sheet)
    for ends in points[:: len(points) // 40 + 1] * scales + np.array([0, 0, width, 0]):
        pen.line(ends.tolist(), YELLOW)
    return sheet
