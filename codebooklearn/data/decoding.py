"""Opening photo files, and saying why one cannot be read."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO, cast

import numpy as np
from PIL import Image

from codebooklearn.core.checks import MAX_PIXELS
from codebooklearn.core.errors import InputError, UnreadableImageError
from codebooklearn.core.locks import fork_safe_lock
from codebooklearn.data import tiff
from codebooklearn.data.pixels import check_size, from_samples

# Pillow's names. JXL is there only once the user has loaded its plug-in.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "JXL")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

_END_OF_JPEG = b"\xff\xd9"
_pillows_limit = fork_safe_lock()


def open_photo(file: BinaryIO) -> Image.Image:
    """The photo, perhaps not yet decoded. Its format is told from its content, not its name."""
    Image.init()
    signature = file.read(64)
    file.seek(0)
    if signature[8:12] in HEIF_BRANDS and b"avif" not in signature:
        from pillow_heif import HeifImageFile

        return cast(Image.Image, HeifImageFile(file))
    if signature.startswith(tiff.SIGNATURES):
        if (bands := tiff.read_bands(file)) is not None:
            return bands
        file.seek(0)
    for name in FORMATS:
        opener, recognises = Image.OPEN.get(name, (None, None))
        if opener and recognises and recognises(signature) is True:
            with _our_limit_of_pixels():
                photo = opener(file, "")
            return _in_full_depth(photo, file) if _has_deep_colour(photo) else photo
    if not signature:
        raise InputError("the file is empty: copy it again")
    raise InputError("not an image in a known format: convert it to JPEG or PNG")


def _has_deep_colour(photo: Any) -> bool:
    """Tell whether Pillow would keep only the high bytes, in which 12-bit data are almost black."""
    if photo.mode not in ("RGB", "RGBA") or photo.format not in ("PNG", "PPM"):
        return False
    layout = photo.tile[0][3]
    return bool(";16" in layout if isinstance(layout, str) else layout[-1] == 2**16 - 1)


def _in_full_depth(header: Image.Image, file: BinaryIO) -> Image.Image:
    import cv2

    check_size(*header.size)
    header.load()  # Pillow says what is wrong with a damaged file, where OpenCV only prints
    file.seek(0)
    samples: Any = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    photo = from_samples(samples[..., 2::-1], samples[..., 3] if samples.shape[2] == 4 else None)
    photo.info = {key: value for key, value in header.info.items() if key != "transparency"}
    return photo


def with_end_marker(file: BinaryIO) -> BinaryIO | None:
    """Return a mended copy of a JPEG file that lacks only its end marker, or else None.

    A decoder fills in whatever is missing before that marker, so adding it proves nothing. The file
    is whole if the picture stays the same when other bytes are put in front of the marker.
    """
    file.seek(0)
    content = file.read().removesuffix(b"\xff")  # half of the marker may be there
    restarts = b"".join(bytes([0xFF, 0xD0 + number]) + b"\x55" * 8 for number in range(8))
    pictures = []
    for filler in (b"", b"\xaa" * 64 + restarts):
        photo = open_photo(io.BytesIO(content + filler + _END_OF_JPEG))
        decode(photo)
        pictures.append(photo.tobytes())
    return io.BytesIO(content + _END_OF_JPEG) if pictures[0] == pictures[1] else None


def decode(photo: Image.Image) -> None:
    """Loads the pixels of a photo that is within our limit."""
    # TIFF's decoder checks the size again. Ordinary photos must not queue for the lock.
    with _our_limit_of_pixels() if photo.format == "TIFF" and _is_large(photo) else nullcontext():
        photo.load()


def _is_large(photo: Image.Image) -> bool:
    with _pillows_limit:
        return photo.width * photo.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)


@contextmanager
def _our_limit_of_pixels() -> Iterator[None]:
    """Pillow warns from 89 megapixels and refuses 179, which is fewer than phones take.

    Only a global setting changes that, so it is raised for no longer than the block.
    """
    with _pillows_limit:
        theirs = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = theirs and max(theirs, MAX_PIXELS)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Turns a failure to read a photo into an error that names it."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # on damaged bytes, Pillow's decoders raise almost anything
        raise UnreadableImageError(f"cannot read {name}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, FileNotFoundError):
        return "no such file: check the path"
    if isinstance(error, IsADirectoryError):
        return "it is a folder: give the photos inside it"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels: scale the photo down first"
    return f"the file is damaged or truncated ({error}): copy it again"
