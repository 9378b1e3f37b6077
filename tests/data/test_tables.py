import csv
import io
from pathlib import Path

import numpy as np
import pytest

from codebooklearn.core.errors import InputError
from codebooklearn.data.datasets import read_labelled, read_photos, read_tagged
from codebooklearn.data.tables import write_table


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in").mkdir()
    paths = [tmp_path / name for name in ("a.jpg", "in/b.jpg", "é.jpg")]
    for path in paths:
        path.touch()
    return paths


@pytest.fixture
def table(tmp_path, photos):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.jpg,NA\nin/b.jpg,007\né.jpg,café",
        "\ufeffCLASS;File Name\r\nNA;a.jpg\r\n007;in\\b.jpg\r\ncafé;é.jpg\r\n",
        "image\tcategory\ra.jpg\tNA\rin/b.jpg\t007\ré.jpg\tcafé\r",
        'Photos,,\n\n path , label ,\n a.jpg , "NA" ,\n,,\nin/b.jpg,007\né.jpg,café\n\n',
        ',photo,path,label,notes\n0,x,a.jpg,NA,"two\nlines"\n1,y,in/b.jpg,007\n2,z,é.jpg,café',
        "path,label\na.jpg,NA\nin/b.jpg,007\npath,label\n./a.jpg,NA\né.jpg,café",
        "path,label\na.jpg,NA\nin/b.jpg,007\ne\u0301.jpg,cafe\u0301",
    ],
    ids=["plain", "windows", "tabs", "untidy", "more columns", "concatenated", "macOS accents"],
)
def test_tables_as_spreadsheets_save_them(table, photos, text):
    found, labels = read_labelled(table(text))
    assert labels == ["NA", "007", "café"]
    assert all(path.samefile(photo) for path, photo in zip(found, photos, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("a.jpg,photo\nin/b.jpg,drawing", "no header"),
        ("path,label\n", "lists no photos"),
        ("path,size\na.jpg,3", "no label column"),
        ("path,class,category\na.jpg,x,y", "'class' and 'category' could each be"),
        ("Title\n\npath,label\nz.jpg,x", r"row 4: no photo at .*z\.jpg"),
        ("path,label\na.jpg", "row 2: the label is empty"),
        ("path,label\n,x", "row 2: the path is empty"),
        ("path,label\na.jpg,red,car", "row 2: more cells than headings"),
        ('path,label,notes\na.jpg,x,"oops\nin/b.jpg,y,', "row 2: a quote is never closed"),
        ('path,label\na.jpg,"x\nin/b.jpg,"y', "row 2: the label cell spans lines"),
        ("path,label\na.jpg,x\nin/../a.jpg,y", r"row 3: a\.jpg is 'y' here but 'x' in row 2"),
    ],
)
def test_faults_are_named(table, text, message):
    with pytest.raises(InputError, match=message):
        read_labelled(table(text))


def test_other_encodings_are_refused(table):
    with pytest.raises(InputError, match="row 3: not UTF-8"):
        read_labelled(table("path,label\na.jpg,x\nin/b.jpg,café\n", "cp1252"))


def test_tags_are_split_and_gathered(table, photos):
    text = 'file,Keywords\na.jpg,"cow, tall grass;sky|cow"\nin/b.jpg,\na.jpg,tree'
    assert read_tagged(table(text)) == (photos[:2], [["cow", "tall grass", "sky", "tree"], []])


def test_a_label_is_one_tag(table, photos):
    assert read_tagged(table("path;label\na.jpg;red, car")) == (photos[:1], [["red, car"]])


def test_listed_photos_keep_their_rows(table, photos):
    listed = read_photos(table(f"path\n{photos[1]}\na.jpg\na.jpg"))
    assert listed == [photos[1], photos[0], photos[0]]


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-1+A1", "'-1+A1"),
        (Path("+a.jpg"), "'+a.jpg"),
        ("a\r=1", "a\n=1"),
        ('red, "car"', 'red, "car"'),
        ("-1", "-1"),
        (-1e-9, "-1e-09"),
        (np.float32(-0.5), "-0.5"),
        (None, ""),
    ],
)
def test_written_text_cannot_be_a_formula(cell, written):
    stream = io.StringIO(newline="")
    write_table(stream, ["path", "=x"], [["a.jpg", cell]])
    stream.seek(0)
    assert list(csv.reader(stream)) == [["path", "'=x"], ["a.jpg", written]]
