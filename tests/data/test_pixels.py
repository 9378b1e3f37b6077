"""Value ranges, TIFF tags, transparency and formats, as cameras and programs really write them."""

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageDraw

import codebooklearn as cl
from codebooklearn.data.demo import compose_scenes
from codebooklearn.data.folders import find_images

pytestmark = pytest.mark.filterwarnings("error")

PHOTO = compose_scenes(1)[0].pixels
GREY = PHOTO[..., 1]
NOISE = np.random.default_rng(0).integers(256, size=GREY.shape, dtype=np.uint8)


def error_of(image, expected=PHOTO):
    return np.abs(cl.read_image(image).astype(int) - np.atleast_3d(expected)).mean()


def as_tiff(folder, samples, **options):
    tifffile.imwrite(folder / "a.tif", samples, **options)
    return folder / "a.tif"


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["tif", "png", "pnm"])
@pytest.mark.parametrize("pixels", [GREY, PHOTO], ids=["grey", "colour"])
def test_any_bit_depth_in_sixteen_bits_reads_as_the_photo(tmp_path, bits, suffix, pixels):
    samples = (pixels / 255 * (2**bits - 1)).round().astype(np.uint16)
    cv2.imwrite(
        path := tmp_path / f"a.{suffix}", samples[..., ::-1] if pixels.ndim == 3 else samples
    )
    assert error_of(path, pixels) == error_of(samples, pixels) == 0


def test_a_dark_photo_that_was_widened_stays_dark(tmp_path):
    dark = GREY // 20
    for samples in (dark.astype(np.uint16) * 257, np.float32(dark / 255)):
        assert error_of(as_tiff(tmp_path, samples), dark) == error_of(samples, dark) == 0


@pytest.mark.parametrize("stray", [3, 200, 1e30, -9999])
@pytest.mark.parametrize("white", [1, 255])
def test_a_stray_value_changes_only_its_own_pixel(tmp_path, stray, white):
    samples = np.float32(PHOTO / 255 * white)
    samples[5, 5] = stray
    assert error_of(as_tiff(tmp_path, samples, photometric="rgb")) == error_of(samples) < 0.01


def test_hot_pixels_and_missing_data(tmp_path):
    samples = GREY.astype(np.uint16) * 16
    samples[7, 7] = 65_535
    assert error_of(samples, GREY) < 1
    floats, expected = np.float32(GREY / 255), GREY.copy()
    floats[:40], floats[50, 50], expected[:40] = -9999, np.nan, 0
    assert (
        error_of(as_tiff(tmp_path, floats, extratags=[(42113, "s", 0, "-9999")]), expected) < 0.01
    )


@pytest.mark.parametrize(
    "samples",
    [
        GREY.astype(np.uint16) * 4 + 29_000,
        GREY.astype(np.int16) * 8 - 1000,
        np.float32(GREY / 20 + 290),
        np.float32(GREY * 1e-7),
        GREY.astype(np.uint32) << 20,
    ],
    ids=["thermal", "signed", "kelvin", "tiny", "32 bits"],
)
def test_measurements_in_any_unit_fill_the_range(tmp_path, samples):
    pixels = cl.read_image(as_tiff(tmp_path, samples))[..., 0]
    assert np.corrcoef(pixels.ravel(), GREY.ravel())[0, 1] > 0.999
    assert (pixels.min(), pixels.max()) == (0, 255)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (np.dstack([PHOTO, NOISE]), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (np.dstack([PHOTO, NOISE]), {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.float32(PHOTO / 255), {"photometric": "rgb", "compression": "lzw", "predictor": True}),
        (np.float64(PHOTO), {"photometric": "rgb", "bigtiff": True, "tile": (64, 64)}),
        (np.dstack([PHOTO, 255 - PHOTO]), {"planarconfig": "contig"}),
        (np.dstack([PHOTO, 255 - PHOTO]), {}),
        (
            np.dstack([PHOTO, PHOTO]).transpose(2, 0, 1) * np.uint16(257),
            {"planarconfig": "separate"},
        ),
        (np.rot90(PHOTO) * np.uint16(257), {"extratags": [(274, "H", 1, 6)]}),
    ],
)
def test_a_tiffs_tags_say_what_its_bands_are(tmp_path, samples, options):
    assert error_of(as_tiff(tmp_path, samples, **options)) == 0


def test_declared_alpha_and_inverted_grey(tmp_path):
    for kind, red in (("unassalpha", 200), ("assocalpha", 40)):
        samples = np.uint8([[[red, 0, 0, 51]]])
        path = as_tiff(tmp_path, samples, photometric="rgb", extrasamples=[kind])
        assert cl.read_image(path).tolist() == [[[244, 204, 204]]]
    inverted = (255 - GREY) * np.uint16(257)
    assert error_of(as_tiff(tmp_path, inverted, photometric="miniswhite"), GREY) == 0


@pytest.mark.parametrize("inks", [["black"], ["white"], ["yellow"], ["grey"], ["white", "black"]])
@pytest.mark.parametrize("suffix", ["png", "gif", "tif"])
def test_line_art_shows_whatever_its_ink(tmp_path, inks, suffix):
    art = Image.new("RGBA", (60, 60))
    for number, ink in enumerate(inks):
        ImageDraw.Draw(art).line([(0, 10 + 20 * number), (59, 10 + 20 * number)], ink, 3)
    art.save(path := tmp_path / f"a.{suffix}")
    column = cl.read_image(path)[:, 30].mean(1)
    assert all(abs(column[10 + 20 * number] - column[55]) > 100 for number in range(len(inks)))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_without_its_end_marker_is_whole_but_a_shorter_one_is_not(tmp_path, options):
    Image.fromarray(PHOTO).save(path := tmp_path / "a.jpg", **options)
    content, expected = path.read_bytes(), [cl.read_image(path), cl.read_image(path, 50)]
    for n_lost in (1, 2):
        path.write_bytes(content[:-n_lost])
        assert np.array_equal(cl.read_image(path), expected[0])
        assert np.array_equal(cl.read_image(path, 50), expected[1])
    for length in (len(content) - 50, len(content) // 2, content.rfind(b"\xff\xd3")):
        if options.get("restart_marker_rows") or length > len(content) // 3:
            path.write_bytes(content[:length])
            with pytest.raises(cl.UnreadableImageError, match="truncated"):
                cl.read_image(path)


def test_heic_is_read_upright_without_a_plug_in(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    stored = pillow_heif.from_bytes("RGB", PHOTO.shape[:2], np.rot90(PHOTO).tobytes())
    stored.save(path := tmp_path / "IMG.HEIC", quality=90, exif=exif.tobytes())
    assert error_of(path) < 4


def test_raw_files_are_named_and_never_read_as_their_thumbnails(tmp_path):
    for name in ("a.NEF", "b.dng", "b.jpg"):
        Image.fromarray(PHOTO).save(tmp_path / name, "TIFF")
    with pytest.warns(UserWarning, match=r"1 camera RAW files, such as .*b\.dng"):
        assert [path.name for path in find_images(tmp_path)] == ["a.NEF", "b.jpg"]
    with pytest.raises(cl.UnreadableImageError, match="camera RAW"):
        cl.read_image(tmp_path / "a.NEF")
