import pytest

from codebooklearn.core.errors import InputError
from codebooklearn.data.datasets import read_labelled, read_photos, read_tagged
from codebooklearn.data.folders import find_images


def create(root, *names):
    paths = [root / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def test_photos_are_found_in_order_among_clutter(tmp_path):
    photos = create(tmp_path, "IMG.JPG", "a/deep/b.png", "a/phone.HEIC", "b.jpg/c.tif")
    create(tmp_path, ".DS_Store", "._x.jpg", "Thumbs.db", "notes.txt", "__MACOSX/a.jpg", ".x/a.jpg")
    assert find_images(tmp_path) == read_photos(tmp_path) == photos
    assert find_images(photos[0]) == read_photos(str(photos[0])) == photos[:1]


def test_links_are_followed_but_not_in_circles(tmp_path):
    create(tmp_path, "photos/cats/a.jpg", "elsewhere/b.jpg")
    root = tmp_path / "photos"
    (root / "dogs").symlink_to(tmp_path / "elsewhere")
    (root / "cats/up").symlink_to(tmp_path)
    (root / "dogs/back").symlink_to(root)
    assert find_images(root) == [root / "cats/a.jpg", root / "dogs/b.jpg"]


def test_nothing_to_find(tmp_path):
    with pytest.raises(InputError, match="no photos in"):
        find_images(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        find_images(tmp_path / "typo")


def test_top_folders_name_the_classes(tmp_path):
    photos = create(tmp_path, "007/a.jpg", "cafe\u0301/2020/b.jpg")
    assert read_labelled(tmp_path) == (photos, ["007", "café"])
    assert read_tagged(tmp_path) == (photos, [["007"], ["café"]])


def test_photos_without_a_class_are_refused(tmp_path):
    create(tmp_path, "cats/a.jpg", "b.jpg", "c.jpg")
    with pytest.raises(InputError, match=r"no class folder for .*b\.jpg and 1 more"):
        read_labelled(tmp_path)
    with pytest.raises(InputError, match="is one photo"):
        read_labelled(tmp_path / "b.jpg")
