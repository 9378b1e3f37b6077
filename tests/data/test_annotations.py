"""Tables with a column for each tag, photos by their bare names, COCO files and label maps."""

import json

import numpy as np
import pytest
from PIL import Image

from codebooklearn.core.errors import InputError
from codebooklearn.data.coco import annotation_of
from codebooklearn.data.datasets import read_optionally_tagged, read_photos, read_tagged
from codebooklearn.data.folders import find_images
from codebooklearn.data.label_maps import LabelMaps, write_label_map


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / name for name in ("images/a.jpg", "images/deep/b.1.tif", "masks/a.png")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths[:2]


@pytest.fixture
def saved(tmp_path, photos):
    def save(content, name="table.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "path,cow,bare soil\nimages/a.jpg,1,1\nimages/deep/b.1.tif,0,0",
        "IMAGE\\LABEL\tcow\tbare soil\na\t1\t1\nb.1\t0\t0",
        "My photos\n\nname;cow;bare soil;notes\na.jpg;TRUE;x;dark\ndeep/b.1;FALSE;;",
        ",name,cow,bare soil,width\n0,a,1.0,1.00E+00,640\n1,b.1.tif,0.0,0.0,480",
        ",cow,bare soil\na,1,1\nb.1,0,0",
        "name,tags\na,cow;bare soil\nb.1,",
    ],
    ids=["paths", "bare names", "spreadsheet", "pandas", "no heading", "a tags column"],
)
def test_tables_of_flags_and_bare_names(saved, photos, text):
    assert read_tagged(saved(text)) == (photos, [["cow", "bare soil"], []])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,cow\na,1\nb.1,0\na,1\na,l", "row 5: the tag 'cow' has 'l'"),
        ("name,cow,cow\na,1,0", "two columns for the tag 'cow'"),
        ("name,cow\nother/a,1", "row 2: no photo at"),
        ("a,1,0\nb.1,0,1", "no header"),
    ],
)
def test_faults_are_named(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_tagged(saved(text))


def test_a_name_that_fits_two_photos_is_refused(saved, photos):
    photos[1].with_name("a.png").touch()
    with pytest.raises(InputError, match=r"'a' could be .*a\.jpg or .*a\.png"):
        read_tagged(saved("name,cow\na,1"))


def test_a_column_of_small_numbers_does_not_stop_a_search(saved, photos):
    with pytest.warns(UserWarning, match="no tags are read"):
        assert read_optionally_tagged(saved("path,fold\na,1\nb.1,1\na,1\na,2")) == (photos, None)


MASK = np.arange(24).reshape(4, 6) % 6 < 2


def coco(*annotations):
    return {
        "images": [
            {"id": 7, "file_name": "a.jpg", "height": 4, "width": 6},
            {"id": 3, "file_name": "b.1.tif", "height": 4, "width": 6},
        ],
        "categories": [{"id": 5, "name": "cow"}],
        "annotations": [{"image_id": 7, "category_id": 5} | each for each in annotations],
    }


@pytest.mark.parametrize(
    "annotations",
    [
        [annotation_of(MASK)],
        [{"segmentation": {"size": [4, 6], "counts": [0, 8, 16]}}],
        [
            {"segmentation": [[0, 0, 1, 0, 1, 4, 0, 4]]},
            {"segmentation": [[1, 0, 2, 0, 2, 4, 1, 4]]},
        ],
    ],
    ids=["compressed", "listed", "polygons"],
)
def test_coco_masks(saved, photos, annotations):
    found, tags = read_tagged(path := saved(coco(*annotations), "annotations/train.json"))
    assert found == photos == read_photos(path)
    assert [list(own) for own in tags] == [["cow"], []]
    assert np.array_equal(tags[0]["cow"], MASK)


def test_coco_boxes_and_bare_categories(saved):
    boxes = coco({"bbox": [1, 1, 2, 3], "segmentation": []}, {"bbox": [0, 0, 1, 1]})
    assert read_tagged(saved(boxes, "c.json"))[1][0]["cow"].tolist() == [[1, 1, 3, 4], [0, 0, 1, 1]]
    assert read_tagged(saved(coco({}), "c.json"))[1] == [{"cow": None}, {}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not a COCO file"),
        ([], "not a COCO file"),
        ({}, "lacks 'images'"),
        (coco({"category_id": 6}), "category_id 6"),
        (coco({"segmentation": {"size": [4, 6], "counts": [0, 99]}}), "height and width"),
        (
            coco(
                {"segmentation": annotation_of(np.ones((9, 9)))["segmentation"] | {"size": [4, 6]}}
            ),
            "RLE",
        ),
    ],
)
def test_faults_in_coco_files_are_named(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_tagged(saved(content, "c.json"))


@pytest.mark.parametrize("n_classes", [2, 300])
def test_label_maps_keep_their_values_and_are_not_photos(saved, photos, tmp_path, n_classes):
    saved("\n".join(map(str, range(n_classes + 1))), "classes.txt")
    for name in ("masks/a.png", "images/0000-a-0-labels.png"):
        write_label_map(tmp_path / name, n_classes * MASK, n_classes)
    ((name, mask),) = LabelMaps.inside(tmp_path).masks_of(photos[0]).items()
    assert (name, mask.tolist()) == (str(n_classes), MASK.tolist())
    assert find_images(tmp_path / "images") == photos
    Image.new("RGB", (6, 4)).save(tmp_path / "masks/a.png")
    with pytest.raises(InputError, match="holds colours"):
        LabelMaps.inside(tmp_path).masks_of(photos[0])
