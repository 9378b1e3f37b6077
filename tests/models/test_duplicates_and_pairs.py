import sqlite3
from contextlib import closing

import h5py
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy.ndimage import map_coordinates

import codebooklearn as cl
from benchmarks.duplicates import EDITS
from codebooklearn.cli.main import main

FEATURES = cl.KeypointSIFT(400)


def fitted(photos, features=FEATURES, **settings):
    return cl.ImageSearch(features=features, kinds=False, **settings).fit(
        photos.values(), ids=photos
    )


def from_one_side(photo):
    """Another shot of a flat thing, which is the hardest kind to tell from a copy."""
    return photo.transform(
        photo.size, Image.Transform.PERSPECTIVE, (1, 0.02, 0, 0.03, 1, 0, 5e-4, 2e-4), 3
    )


@pytest.fixture(scope="module")
def strip():
    noise = np.random.default_rng(2).integers(256, size=(20, 110), dtype=np.uint8)
    return Image.fromarray(noise).resize((880, 160), Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def views(strip):
    """Twelve views along a wall. Each overlaps the three on either side of it."""
    return {f"view{n}.png": strip.crop((60 * n, 0, 60 * n + 220, 160)) for n in range(12)}


def gaps(pairs):
    return [abs(int(a[4:-4]) - int(b[4:-4])) for a, b, *_ in pairs]


def test_each_edit_is_a_copy_and_another_shot_is_not(pictures, rng, device):
    originals = [ImageOps.scale(picture, 1.5).convert("RGB") for picture in pictures[: len(EDITS)]]
    photos = {}
    for edit, original in zip(EDITS, originals, strict=True):
        name = edit.__name__
        photos |= {name: original, f"{name} copy": edit(original.copy(), rng)}
        photos[f"{name} shot"] = from_one_side(original)
    groups = fitted(photos, device=device).duplicates()
    assert sorted(map(sorted, groups)) == sorted([e.__name__, f"{e.__name__} copy"] for e in EDITS)
    assert {"cropped", "resized"} <= {group[0] for group in groups}


def test_a_shot_from_the_same_spot_through_another_lens_is_no_copy(pictures):
    photo = np.array(ImageOps.scale(pictures[0], 3), float)
    points = np.indices(photo.shape) - np.reshape(photo.shape, (2, 1, 1)) / 2
    barrel = 14 * points * np.square(points).sum(0) / np.hypot(*points).max() ** 3
    shot = map_coordinates(photo, np.indices(photo.shape) + barrel, order=1, mode="nearest")
    assert fitted({"photo": photo, "shot": shot}).duplicates() == []


def test_a_shared_caption_makes_no_copies(pictures):
    photos = {
        n: picture.point(lambda level: 100 + level // 5) for n, picture in enumerate(pictures[:4])
    }
    for photo in photos.values():
        ImageDraw.Draw(photo).text((9, 150), "Holiday 2019", 255, ImageFont.load_default(36))
    assert fitted(photos).duplicates() == []


def test_clusters_of_equal_copies_are_joined_and_removed_photos_left_out(pictures):
    photos = {n: ImageOps.scale(pictures[0], 1 if n < 8 else 0.7) for n in range(16)}
    index = fitted(photos | {16: pictures[1], 17: pictures[1], 18: pictures[2]})
    assert index.remove([17]).duplicates() == [list(range(16))]


def test_equal_files_are_copies_without_keypoints_or_sift(pictures, tmp_path):
    blank = Image.new("L", (90, 90))
    for name, photo in {
        "a": blank,
        "b": blank,
        "c": pictures[0],
        "d": pictures[0].crop((0, 0, 200, 150)),
    }.items():
        photo.save(tmp_path / f"{name}.png")
    groups = (
        cl.ImageSearch(features="orb", kinds=False).fit(sorted(tmp_path.iterdir())).duplicates()
    )
    assert [sorted(name[-5] for name in group) for group in groups] == [["a", "b"], ["c", "d"]]
    with pytest.raises(cl.InputError, match="SIFT keypoints"):
        fitted(dict(enumerate(pictures[:2])), cl.ORB()).duplicates()


def test_pairs_overlap_come_once_and_name_the_unconnected(views, pictures, device):
    pairs = fitted(views | {"stranger": pictures[0]}, device=device).pairs(k=2)
    assert len({frozenset(pair[:2]) for pair in pairs}) == len(pairs)
    assert (pairs.unconnected, pairs.components[0]) == (["stranger"], list(views))
    within = [pair for pair in pairs if "stranger" not in pair]
    assert sorted(gaps(within)) == [1] * 11 + [2] * 2
    assert all(0 < pair[2] <= 1 for pair in pairs)


def test_clusters_that_overlap_are_joined(views):
    photos = {
        f"{name} {n}": views[name].rotate(n)
        for name in ("view0.png", "view2.png")
        for n in range(4)
    }
    pairs = fitted(photos).pairs(k=2)
    assert sum(a[:5] != b[:5] for a, b, _ in pairs) == len(pairs.components) == 1


def test_a_video_gets_its_neighbours_and_its_loop_closures(views, tmp_path):
    frames = [*list(views.values())[::2], *list(views.values())[:2]]
    for number, frame in enumerate(frames, 5):  # frame10 must follow frame9
        frame.save(tmp_path / f"frame{number}.png")
    index = cl.ImageSearch(features=FEATURES, kinds=False).fit(sorted(tmp_path.iterdir()))
    numbers = {
        tuple(int(name.rpartition("frame")[2][:-4]) for name in pair[:2])
        for pair in index.pairs(k=1, sequential=1)
    }
    closures = numbers - {(n, n + 1) for n in range(5, 12)}
    assert len(numbers) - len(closures) == 7
    assert (5, 11) in closures and closures <= {(5, 11), (5, 12), (6, 11), (6, 12)}
    assert len(index.pairs(k=0, sequential=2)) == 13


@pytest.mark.parametrize("n_columns", [2, 4, 6])
@pytest.mark.parametrize("kind", ["sift", "floats", "old"])
def test_a_colmap_database_is_read_as_it_is(views, n_columns, kind, tmp_path):
    bags = FEATURES.transform(list(views.values())[:3])
    with closing(sqlite3.connect(path := tmp_path / "a #1?.db")) as database, database:
        database.executescript("""
            CREATE TABLE cameras (camera_id, width, height);
            INSERT INTO cameras VALUES (1, 220, 160);
            CREATE TABLE images (image_id, name, camera_id); INSERT INTO images VALUES (9, 'x', 1);
            CREATE TABLE keypoints (image_id, rows, cols, data);
            CREATE TABLE descriptors (image_id, rows, cols, data, type);
        """)
        for number, bag in enumerate(bags):
            x, y, size, angle = bag.frames.numpy().T
            cos, sin = size / 12 * np.cos(angle), size / 12 * np.sin(angle)
            points = {2: [x, y], 4: [x, y, size / 12, angle], 6: [x, y, cos, -sin, sin, cos]}[
                n_columns
            ]
            values = bag.descriptors.numpy().astype(np.float32 if kind == "floats" else np.uint8)
            for table, row in {
                "images": (f"{10 - number}.jpg", 1),
                "keypoints": (len(x), n_columns, np.column_stack(points).tobytes()),
                "descriptors": (len(x), values[0].nbytes, values.tobytes(), int(kind == "floats")),
            }.items():
                database.execute(
                    f"INSERT INTO {table} VALUES (?{', ?' * len(row)})", (number, *row)
                )
        if kind == "old":
            database.execute("ALTER TABLE descriptors DROP COLUMN type")
    read = cl.Bags.from_colmap(path)
    assert (read.names, read.sizes) == (["8.jpg", "9.jpg", "10.jpg", "x"], [(160, 220)] * 4)
    assert np.array_equal(read[2].descriptors, bags[0].descriptors)
    np.testing.assert_allclose(read[2].frames[:, :3], bags[0].frames[:, : min(n_columns, 3)], 1e-5)
    if n_columns > 2:
        assert (read[2].frames[:, 3] - bags[0].frames[:, 3]).cos().min() > 0.9999


def test_pairs_from_an_hloc_file(views, tmp_path, capsys):
    with h5py.File(path := tmp_path / "features.h5", "w") as file:
        for name, bag in zip(views, FEATURES.transform(views.values()), strict=True):
            group = file.create_group(f"db/{name}")
            group["descriptors"] = np.float16(bag.descriptors.numpy().T / 512)
            group["keypoints"], group["image_size"] = (
                np.float16(bag.positions.numpy() - 0.5),
                [220, 160],
            )
    read = cl.Bags.from_hloc(path)
    assert (read.names[2], read[-1:].names, read.sizes[0]) == (
        "db/view2.png",
        ["db/view11.png"],
        (160, 220),
    )
    np.testing.assert_allclose(read[11].positions, bag.positions, atol=0.1)
    assert main(["pairs", f"data={path}", "k=2"]) == 0
    lines = capsys.readouterr().out.replace("db/", "").splitlines()
    found = gaps(map(str.split, lines))
    assert (found.count(1), max(found)) == (11, 2)


def test_files_of_another_kind_are_refused(tmp_path):
    (text := tmp_path / "text").write_text("no database " * 99)
    with h5py.File(whole := tmp_path / "global.h5", "w") as file:
        file["a.jpg/global_descriptor"] = np.ones(9)
    for read, path, message in (
        (cl.Bags.from_colmap, text, "as a COLMAP database"),
        (cl.Bags.from_colmap, tmp_path / "missing.db", "not a file"),
        (cl.Bags.from_hloc, text, "not an HDF5"),
        (cl.Bags.from_hloc, whole, "local features"),
    ):
        with pytest.raises(cl.InputError, match=message):
            read(path)
    assert not (tmp_path / "missing.db").exists()


def test_colmap_imports_our_list(views, tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    (images := tmp_path / "images" / "côté").mkdir(parents=True)
    for name in list(views)[:5]:
        views[name].save(images / name)
    database, listing = tmp_path / "database.db", tmp_path / "pairs.txt"
    pycolmap.extract_features(database, images.parent)
    assert main(["pairs", f"data={database}", "k=1", f"output={listing}"]) == 0
    options = pycolmap.ImportedPairingOptions(match_list_path=listing)
    pycolmap.match_image_pairs(database, pairing_options=options)
    with pycolmap.Database.open(database) as opened:
        _, inliers = opened.read_two_view_geometry_num_inliers()
    assert len(inliers) == len(listing.read_bytes().splitlines()) == 4
    assert min(inliers) >= 15
