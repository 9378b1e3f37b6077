"""TIFF files with deep samples or extra bands, which tifffile reads and Pillow misreads."""

from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from codebooklearn.core.checks import MAX_PIXELS
from codebooklearn.core.errors import InputError
from codebooklearn.data.pixels import check_size, from_samples

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MOST_SAMPLES = 4 * MAX_PIXELS
_MOST_BANDS_AS_COLUMNS = 16


def read_bands(file: BinaryIO) -> Image.Image | None:
    """Decode the first picture, or return None for an ordinary 8-bit one, which Pillow reads.

    The first three bands are taken as red, green and blue. A band is alpha only if the tags say so.
    """
    import tifffile

    with tifffile.TiffFile(file, name="photo") as tiff:
        page = tiff.pages.first
        # Unless it is told otherwise, tifffile writes height x width x bands as a page for each
        # row.
        is_split_into_rows = (
            tiff.is_shaped
            and len(shape := tiff.series[0].shape) == 3
            and shape[1:] == page.shape
            and shape[2] <= _MOST_BANDS_AS_COLUMNS < min(shape[:2])
        )
        if not is_split_into_rows and _is_ordinary(page):
            return None
        source = tiff.series[0] if is_split_into_rows else page
        check_size(page.imagewidth, page.imagelength)
        if source.size > _MOST_SAMPLES:
            raise InputError(
                f"its bands hold {source.size:,} values, over the limit of {_MOST_SAMPLES:,}: "
                "scale it down, or keep only three bands"
            )
        if is_split_into_rows:
            return _picture_of(source.asarray(), page)
        planes = page.asarray(squeeze=False)[:, 0]  # planes x height x width x interleaved bands
        return _picture_of(np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1), page)


def _is_ordinary(page: Any) -> bool:
    from tifffile import PHOTOMETRIC

    if page.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        return True  # a palette, CMYK, YCbCr or Lab, all of which Pillow converts
    n_colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    return bool(page.samplesperpixel == n_colours and page.dtype in (np.uint8, np.bool_))


def _picture_of(bands: Any, page: Any) -> Image.Image:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    extras = dict(enumerate(page.extrasamples, bands.shape[2] - len(page.extrasamples)))
    alphas = [band for band, kind in extras.items() if kind != EXTRASAMPLE.UNSPECIFIED]
    others = [band for band in range(bands.shape[2]) if band not in alphas]
    colours = bands[..., others[: 3 if len(others) >= 3 else 1]]
    if "GDAL_NODATA" in page.tags and colours.dtype != np.uint8:
        colours = np.where(colours == page.nodata, np.float32("nan"), colours)
    photo = from_samples(
        colours,
        bands[..., alphas[0]] if alphas else None,
        is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        is_premultiplied=bool(alphas) and extras[alphas[0]] == EXTRASAMPLE.ASSOCALPHA,
    )
    photo.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return photo
