import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from codebooklearn.core.errors import InputError, UnreadableImageError
from codebooklearn.data.demo import compose_scenes
from codebooklearn.data.images import read_image, read_scaled

pytestmark = pytest.mark.filterwarnings("error")

PHOTO = compose_scenes(1)[0].pixels
GREY = np.array([[0, 51], [102, 255]], dtype=np.uint8)
STORED_AS = {
    1: PHOTO,
    2: PHOTO[:, ::-1],
    3: PHOTO[::-1, ::-1],
    4: PHOTO[::-1],
    5: PHOTO.swapaxes(0, 1),
    6: np.rot90(PHOTO),
    7: PHOTO[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PHOTO, -1),
}


def saved(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


def oriented(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_photos_come_out_upright(tmp_path, orientation, suffix):
    path = saved(tmp_path / f"a.{suffix}", STORED_AS[orientation], exif=oriented(orientation))
    assert difference(read_image(path), PHOTO) <= (6 if suffix == "jpg" else 0)
    small, size = read_scaled(path, 32)
    assert size == (192, 256)
    assert difference(small, read_image(PHOTO, 32)) < 2


def test_broken_exif_is_ignored(tmp_path):
    path = saved(tmp_path / "a.png", PHOTO, exif=b"Exif\0\0nonsense")
    assert np.array_equal(read_image(path), PHOTO)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_scaled(tmp_path, suffix):
    path = saved(tmp_path / f"a.{suffix}", GREY.astype(np.uint16) * 257)
    assert np.array_equal(read_image(path), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (np.uint8([[[200, 0, 0, 0], [200, 0, 0, 51]]]), {}, [[255] * 3, [244, 204, 204]]),
        (np.uint8([[[0, 0], [9, 255]]]), {}, [[255] * 3, [9] * 3]),
        (np.uint8([[[1, 2, 3], [4, 5, 6]]]), {"transparency": (1, 2, 3)}, [[255] * 3, [4, 5, 6]]),
        (np.uint16([[7, 2570]]), {"transparency": 7}, [[255] * 3, [10] * 3]),
    ],
)
def test_transparency_shows_white(tmp_path, pixels, options, expected):
    assert read_image(saved(tmp_path / "a.png", pixels, **options)).tolist() == [expected]


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "jpg"), ("P", "gif"), ("RGB", "webp")])
def test_colour_modes_at_one_pixel(tmp_path, mode, suffix):
    Image.new("RGB", (1, 1), (204, 51, 0)).convert(mode).save(tmp_path / f"a.{suffix}")
    assert read_image(tmp_path / f"a.{suffix}")[0, 0] == pytest.approx([204, 51, 0], abs=3)


def test_content_decides_the_format_and_home_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    saved(tmp_path / "IMG.JPG", PHOTO, format="PNG")
    assert np.array_equal(read_image("~/IMG.JPG"), PHOTO)


@pytest.mark.parametrize(
    "array",
    [
        GREY,
        GREY[..., None],
        np.asfortranarray(GREY),
        np.broadcast_to(GREY[..., None], (2, 2, 3)),
        np.dstack([GREY, GREY * 0 + 255]),
        GREY.astype(np.int64),
        GREY.astype(np.uint16) * 257,
        (GREY.astype(np.uint16) * 256 + 128).astype(">u2"),
        GREY.astype(np.float32),
        GREY / 255,
        (GREY / 255).astype(np.float16),
        np.array([[0, 0.2], [0.4, 1.05]]),
    ],
)
def test_arrays_of_any_type_and_layout(array):
    pixels = read_image(array)
    assert np.array_equal(pixels, np.dstack([GREY] * 3))
    assert pixels.dtype == np.uint8 and pixels.flags.c_contiguous and pixels.flags.writeable
    assert not np.shares_memory(pixels, array)


def test_booleans_are_black_and_white():
    assert read_image(np.array([[False, True]])).tolist() == [[[0] * 3, [255] * 3]]


def test_tensors():
    import torch

    assert np.array_equal(read_image(torch.tensor(PHOTO / 255, requires_grad=True)), PHOTO)
    assert difference(read_image(torch.tensor(PHOTO / 255).bfloat16()), PHOTO) < 0.5


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.full((5, 5), np.nan), "NaN"),
        (np.full((5, 5), -0.5), "negative"),
        (np.full((5, 5), 300), "above 255"),
        (np.zeros((0, 5, 3)), "empty"),
        (np.zeros((3, 8, 8)), "channels first"),
        (np.zeros((2, 8, 8, 3)), "not one image"),
        (np.zeros((5, 5), dtype=complex), "real numbers"),
        (np.broadcast_to(0.0, (20_000, 20_000)), "over the limit"),
        (None, "give a path"),
    ],
)
def test_unusable_arrays_are_refused(image, cause):
    with pytest.raises(InputError, match=cause):
        read_image(image)


@pytest.mark.parametrize(
    ("shape", "scaled"), [((300, 400), (75, 100)), ((30, 40), (30, 40)), ((1, 900), (1, 100))]
)
def test_scaling_only_shrinks(shape, scaled):
    pixels, size = read_scaled(np.zeros(shape), 100)
    assert (pixels.shape, size) == ((*scaled, 3), shape)


def test_scaling_is_antialiased():
    stripes = np.tile([False, True], (200, 100))
    assert read_image(stripes, 50) == pytest.approx(128, abs=2)


def test_a_path_its_pil_image_and_its_array_agree(tmp_path):
    path = saved(tmp_path / "a.jpg", PHOTO[:189, :251], exif=oriented(6))
    with Image.open(path) as photo:
        assert difference(read_image(photo, 60), read_image(path, 60)) < 1.5
        assert photo.size == (251, 189)
        assert photo.getexif()[ExifTags.Base.Orientation] == 6
    assert difference(read_image(read_image(path), 60), read_image(path, 60)) < 1.5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "not an image"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "damaged or truncated"),
    ],
)
def test_unreadable_files_are_named_with_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "holiday.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=rf"holiday\.jpg: .*{cause}"):
        read_image(tmp_path / "holiday.jpg")


@pytest.mark.parametrize("kept", [20, 3000])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp"])
def test_truncated_files(tmp_path, suffix, kept):
    path = saved(tmp_path / f"a.{suffix}", PHOTO)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(path)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    path = saved(tmp_path / "a.png", GREY)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(UnreadableImageError, match="20,000 x 20,000 pixels is over the limit"):
        read_image(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("guard", [100, 30_000])
def test_photos_that_pillow_finds_large_read_quietly(tmp_path, monkeypatch, suffix, guard):
    path = saved(tmp_path / f"a.{suffix}", PHOTO)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", guard)
    assert read_scaled(path, 64)[1] == (192, 256)
    assert guard == Image.MAX_IMAGE_PIXELS
