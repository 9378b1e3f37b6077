"""Reading any photo as an image viewer would show it: upright, in 8-bit RGB."""

import math
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from codebooklearn.core.checks import check_box, check_integer
from codebooklearn.core.errors import InputError
from codebooklearn.data.decoding import blaming, decode, open_photo, with_end_marker
from codebooklearn.data.folders import RAW_SUFFIXES
from codebooklearn.data.pixels import check_size, flatten, from_array

if TYPE_CHECKING:
    import torch


class ScaledImage(NamedTuple):
    """Upright RGB pixels, and the photo's (height, width) before they were scaled."""

    pixels: NDArray[np.uint8]
    size: tuple[int, int]


class Region(NamedTuple):
    """The part of a photo inside a box of (left, top, right, bottom), in upright pixels."""

    image: "ImageLike"
    box: tuple[int, int, int, int]

    @classmethod
    def of(cls, image: "ImageLike", box: Sequence[float]) -> "Region":
        left, top, right, bottom = check_box(box)
        corners = math.floor(max(left, 0)), math.floor(max(top, 0))
        return cls(image, (*corners, math.ceil(right), math.ceil(bottom)))


type ImageLike = (
    str | os.PathLike[str] | Image.Image | NDArray[Any] | "torch.Tensor" | ScaledImage | Region
)

# A photo is first shrunk cheaply by a whole factor, down to this multiple of the final size, and a
# proper filter does the rest. The result is hard to tell from filtering all the way.
REDUCING_GAP = 2
DRAFTING_GAP = 1.5  # the same for the JPEG decoder's own shrinking, which filters as it goes
_SMOOTH_SIDE = 640  # from this size on, a photo is smooth enough for the decoder to go all the way

TURN_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)


def read_image(image: ImageLike, max_side: int | None = None) -> NDArray[np.uint8]:
    """Read a photo as an upright 8-bit RGB array.

    The EXIF orientation is applied, and transparent areas become white, unless that would hide a
    drawing in light ink. Extractors and models read photos in the same way.

    Parameters
    ----------
    image : str, path-like, PIL image, array or tensor
        The photo. An array has shape (height, width) or (height, width, channels), with 1 to 4
        channels. It can hold booleans, floats from 0 to 1, numbers from 0 to 255, or uint16 values
        of any bit depth.
    max_side : int, default=None
        A photo whose longer side exceeds this many pixels is first scaled down to it. None keeps
        the photo's size.

    Returns
    -------
    ndarray of shape (height, width, 3)
        A new uint8 array.

    Raises
    ------
    UnreadableImageError
        If a file cannot be opened or decoded.
    InputError
        If an array cannot be used as an image.

    Examples
    --------
    >>> import numpy as np
    >>> import codebooklearn as cl
    >>> cl.read_image(np.zeros((300, 400)), max_side=100).shape
    (75, 100, 3)
    """
    return read_scaled(image, max_side)[0]


def read_scaled(image: ImageLike, max_side: int | None) -> ScaledImage:
    """Return the pixels that `read_image` gives, and the upright (height, width) before scaling."""
    if max_side is not None:
        max_side = check_integer("max_side", max_side)
    if isinstance(image, str | os.PathLike):
        with blaming(image), Path(image).expanduser().open("rb") as file:
            # Many RAW files pass for a TIFF, whose first picture is only a thumbnail.
            if Path(image).suffix.lower() in RAW_SUFFIXES:
                raise InputError("it is a camera RAW file: export it as JPEG or TIFF")
            return _read_file(file, max_side)
    if isinstance(image, Region):
        return _read_region(image, max_side)
    if isinstance(image, ScaledImage):
        return ScaledImage(_render(from_array(image.pixels), max_side).pixels, image.size)
    if isinstance(image, Image.Image):
        with blaming(getattr(image, "filename", "") or "the PIL image"):
            return _render(image, max_side)
    return _render(from_array(image), max_side)


def _read_file(file: BinaryIO, max_side: int | None) -> ScaledImage:
    photo = open_photo(file)
    try:
        return _render(photo, max_side, may_draft=True)
    except OSError:
        if photo.format != "JPEG" or (whole := with_end_marker(file)) is None:
            raise
    return _render(open_photo(whole), max_side, may_draft=True)


def _read_region(region: Region, max_side: int | None) -> ScaledImage:
    """Crop the photo before it is scaled down, so that the region keeps its detail."""
    pixels, (height, width) = read_scaled(region.image, None)
    left, top, right, bottom = region.box
    if not (left < min(right, width) and top < min(bottom, height)):
        raise InputError(
            f"the box {list(region.box)} lies outside its photo of {width} x {height} pixels: "
            "give left, top, right and bottom in pixels of the upright photo"
        )
    return _render(from_array(pixels[top:bottom, left:right]), max_side)


def _render(photo: Image.Image, max_side: int | None, may_draft: bool = False) -> ScaledImage:
    """Decode the photo, scale it down and turn it upright.

    With `may_draft`, a JPEG may be decoded at a half to an eighth of its size, which alters
    `photo`.
    """
    width, height = photo.size
    check_size(width, height)
    size = fit_within(width, height, max_side)
    extent = None
    if may_draft and size != photo.size:
        is_halved = (width, height) == (2 * size[0], 2 * size[1])  # so no filter need follow
        gap = 1 if is_halved or max(size) >= _SMOOTH_SIDE else DRAFTING_GAP
        draft = photo.draft(None, (int(size[0] * gap), int(size[1] * gap)))
        extent = draft[1] if draft else None
    decode(photo)
    # This must follow decoding, because the TIFF decoder applies the orientation and removes it.
    orientation = _orientation(photo)

    pixels = _resized(flatten(photo), size, extent)
    if orientation in TURN_UPRIGHT:
        pixels = np.array(Image.fromarray(pixels).transpose(TURN_UPRIGHT[orientation]))
    return ScaledImage(pixels, (width, height) if orientation in SIDEWAYS else (height, width))


def _resized(photo: Image.Image, size: tuple[int, int], extent: Any) -> NDArray[np.uint8]:
    """Scale a grey or RGB photo, or its `extent`, to a new RGB array of this (width, height)."""
    is_whole = extent in (None, (0, 0, *photo.size))
    needs_reducing = max(np.divide(photo.size, size)) >= 2 * REDUCING_GAP
    if size != photo.size and photo.mode == "RGB" and is_whole and not needs_reducing:
        import torch

        # torch has Pillow's filter too, with the same result to a grey level, in half the time.
        planes = torch.from_numpy(np.array(photo)[None]).permute(0, 3, 1, 2)
        scaled = torch.nn.functional.interpolate(planes, size[::-1], mode="bicubic", antialias=True)
        return np.ascontiguousarray(scaled.permute(0, 2, 3, 1)[0].numpy())
    if size != photo.size:
        photo = photo.resize(size, Image.Resampling.BICUBIC, extent, REDUCING_GAP)
    return np.array(photo if photo.mode == "RGB" else photo.convert("RGB"))


def fit_within(width: int, height: int, max_side: int | None) -> tuple[int, int]:
    if max_side is None or max(width, height) <= max_side:
        return width, height
    scale = max_side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def _orientation(photo: Image.Image) -> int:
    try:
        orientation: int = photo.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show a photo whose EXIF is broken
        return 1
    return orientation
