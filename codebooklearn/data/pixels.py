"""Arrays and PIL images of any depth or colour mode, brought to opaque 8-bit grey or RGB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from codebooklearn.core.checks import MAX_PIXELS
from codebooklearn.core.errors import InputError
from codebooklearn.data.levels import array_to_bytes, measurements_to_bytes, opacity_to_bytes

# Ink that is lighter than this is lost on white paper, and ink that is darker is lost on black.
_LIGHT, _DARK = 192, 64


def check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise InputError(f"the image is empty ({width} x {height} pixels): check its crop")
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{width:,} x {height:,} pixels is over the limit of {MAX_PIXELS:,}: "
            "scale the photo down first"
        )


def from_array(image: Any) -> Image.Image:
    """A PIL image of an array or tensor that is height x width, with or without channels."""
    array = _as_numpy(image)
    _check_shape(array.shape)
    if array.dtype != np.uint8 and array.shape[2:] in ((2,), (4,)):
        return _picture(array_to_bytes(array[..., :-1]), opacity_to_bytes(array[..., -1]))
    return _picture(array_to_bytes(array))


def from_samples(
    colours: NDArray[Any],
    alpha: NDArray[Any] | None = None,
    *,
    is_inverted: bool = False,
    is_premultiplied: bool = False,
) -> Image.Image:
    """A PIL image of a file's grey or RGB samples, which may have any type and range."""
    pixels = measurements_to_bytes(colours)
    photo = _picture(
        255 - pixels if is_inverted else pixels, None if alpha is None else opacity_to_bytes(alpha)
    )
    if not is_premultiplied:
        return photo
    return Image.frombytes(photo.mode[:-1] + "a", photo.size, photo.tobytes()).convert(photo.mode)


def flatten(photo: Image.Image) -> Image.Image:
    """The photo in mode L or RGB, over plain paper where it is transparent."""
    if photo.mode == "F" or photo.mode.startswith("I"):  # Pillow's own conversion would clip these
        values, key = np.asarray(photo), photo.info.get("transparency")
        is_opaque = None if key is None else values != key
        photo = from_samples(values if key is None else values * is_opaque, is_opaque)
    if photo.has_transparency_data:
        layer = photo if photo.mode == "RGBA" else photo.convert("RGBA")
        paper = Image.new("RGB", photo.size, _paper_for(layer))
        paper.paste(layer, mask=layer)
        return paper
    # Grey stays grey until the end, which makes scaling it three times cheaper.
    return photo if photo.mode in ("L", "RGB") else photo.convert("RGB")


def _paper_for(layer: Image.Image) -> str:
    """Choose white, unless the picture is mostly transparent and white would hide its ink."""
    alpha = layer.getchannel("A")
    opacities = np.array(alpha.histogram())
    if opacities @ np.arange(256) > 127.5 * opacities.sum():
        return "white"
    ink = np.array(layer.convert("L").histogram(mask=alpha))
    if ink[_LIGHT:].sum() <= ink.sum() / 4:
        return "white"
    return "grey" if ink[:_DARK].sum() > ink.sum() / 10 else "black"


def _picture(colours: NDArray[np.uint8], alpha: NDArray[np.uint8] | None = None) -> Image.Image:
    pixels = colours if alpha is None else np.dstack([colours, alpha])
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _as_numpy(image: Any) -> NDArray[Any]:
    if hasattr(image, "detach"):  # a tensor, known without importing torch
        tensor = image.detach().cpu()
        image = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if not hasattr(image, "__array__") or np.asarray(image).dtype.kind not in "buif":
        raise InputError(
            f"cannot use this {type(image).__name__} as an image: "
            "give a path, a PIL image or an array of real numbers"
        )
    return np.asarray(image)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 or (len(shape) == 3 and 1 <= shape[2] <= 4):
        check_size(shape[1], shape[0])
    elif len(shape) == 3 and 1 <= shape[0] <= 4 and shape[2] > 4:
        raise InputError(
            f"the image of shape {shape} has its channels first: move them last, "
            "with np.moveaxis(image, 0, -1) or image.permute(1, 2, 0)"
        )
    else:
        raise InputError(
            f"an array of shape {shape} is not one image: "
            "give height x width, or height x width x 1 to 4 channels"
        )


def grey_of(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.array(Image.fromarray(pixels).convert("L"))
