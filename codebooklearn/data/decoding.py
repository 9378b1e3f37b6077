"""Opening photo files, and saying why one cannot be read."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from PIL import Image

from codebooklearn.core.errors import InputError, UnreadableImageError

# Pillow's names. HEIF and JXL are there only once the user has loaded their plug-ins.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF", "JXL")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

_warning_filters = threading.Lock()


def read_header(file: BinaryIO) -> Image.Image:
    """The photo, not yet decoded. Its format is told from its content, whatever its name.

    `Image.open` warns from 89 megapixels and refuses 179, fewer than phones take, and only a
    global setting lifts that. So its decoders are called directly, under our own limit.
    """
    Image.init()
    signature = file.read(16)
    file.seek(0)
    for name in FORMATS:
        opener, recognises = Image.OPEN.get(name, (None, None))
        if opener and recognises and recognises(signature) is True:
            return opener(file, "")
    if not signature:
        raise InputError("the file is empty: copy it again")
    if signature[8:12] in HEIF_BRANDS:
        raise InputError(
            "HEIC needs a plug-in: convert it to JPEG, "
            "or install pillow-heif and call pillow_heif.register_heif_opener()"
        )
    raise InputError("not an image in a known format: convert it to JPEG or PNG")


def decode(photo: Image.Image) -> None:
    """Loads the pixels, without the warning about size that the TIFF decoder repeats."""
    warns_above = Image.MAX_IMAGE_PIXELS
    if photo.format == "TIFF" and warns_above and photo.width * photo.height > warns_above:
        # Warning filters are shared between threads, so ordinary photos must not come this way.
        with (
            _warning_filters,
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ):
            photo.load()
    else:
        photo.load()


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
        return "over Pillow's limit of pixels for this format: save it as JPEG or PNG"
    return f"the file is damaged or truncated ({error}): copy it again"
