"""sync, teach, info, duplicates, pairs, and the pages of a search."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import codebooklearn as cl

AWKWARD = "<b>&'é\""


@pytest.fixture
def album(run, pictures):
    """A folder of six photos, and an index of it."""
    (folder := Path("project/album").absolute()).mkdir(parents=True)
    for number, picture in enumerate(pictures[:6]):
        picture.save(folder / f"{number}.png")
    run(
        "train",
        "task=search",
        f"data={folder}",
        "output=project/index",
        "kinds=false",
        "features.max_keypoints=200",
    )
    return folder


def test_an_index_is_moved_synced_and_added_to(run, album, pictures):
    shutil.move("project", "moved")
    assert (
        str(Path("moved/album/2.png").absolute())
        in run("search", "model=moved/index", "data=moved/album/2.png", "k=1").out
    )
    Path("moved/album/0.png").unlink(), pictures[6].save("moved/album/6.png")
    assert (
        run("sync", "model=moved/index").out
        == "added 1, changed 0, renamed 0, removed 1; the index holds 6\n"
    )
    assert "0.png" not in Path("moved/index/report.html").read_text()
    shutil.move("moved/album", "elsewhere")
    assert "data=" in run("sync", "model=moved/index", status=2).err
    assert "renamed 6" in run("sync", "model=moved/index", "data=elsewhere").out
    pictures[7].save("elsewhere/7.png")
    said = run("add", "model=moved/index", "data=elsewhere")
    assert (said.out, "passed over 6" in said.err) == ("added 1; the index holds 7\n", True)
    assert not cl.load("moved/index").skip_unreadable


def test_an_object_is_taught_from_copies_and_from_new_photos(run, album, pictures):
    Path("mug").mkdir()
    shutil.copy(album / "1.png", "mug/copy.png"), pictures[1].rotate(9).save("mug/new.png")
    assert "added 1 of" in run("teach", "model=project/index", f"name={AWKWARD}", "data=mug").err
    facts = json.loads(run("info", "model=project/index", "format=json").out)
    assert (facts["photos"], facts["objects"], facts["folder"]) == (7, {AWKWARD: 2}, str(album))
    assert (
        "1.png"
        in run("search", "model=project/index", "data=mug/new.png", f"object={AWKWARD}", "k=2").out
    )
    assert (
        "two photos"
        in run("teach", "model=project/index", "name=a", "data=mug/new.png", status=2).err
    )


@pytest.mark.parametrize(
    "folder",
    sorted(Path(__file__).parents[1].glob("fixtures/format_1/classes/*/")),
    ids=lambda path: path.name,
)
def test_info_describes_any_model(run, folder):
    lines = dict(line.split("  ", 1) for line in run("info", f"model={folder}").out.splitlines())
    assert hasattr(cl, lines["model"].strip()) and lines["format"].strip() == "1"


def test_duplicates_are_listed_and_drawn_and_none_is_deleted(run, album, pictures):
    pictures[2].resize((180, 135)).save(copy := album / f"{AWKWARD}.jpg")
    run("sync", "model=project/index")
    rows = list(
        csv.reader(run("duplicates", "model=project/index", "report=sheet.html").out.splitlines())
    )
    assert rows == [
        ["group", "id", "best"],
        ["1", str(album / "2.png"), "yes"],
        ["1", str(copy), "no"],
    ]
    assert json.loads(run("duplicates", f"data={album}", "format=json").out) == [
        {"best": rows[1][1], "ids": [rows[1][1], rows[2][1]]}
    ]
    page = Path("sheet.html").read_text()
    assert (page.count("<img"), "<b>" in page, len(list(album.iterdir()))) == (2, False, 7)


def test_a_search_draws_its_hits_even_if_a_file_is_gone(run, album, pictures):
    pictures[3].rotate(5).save(query := f"{AWKWARD}.png")
    (album / "3.png").unlink()
    for _ in range(2):
        run("search", "model=project/index", f"data={query}", "k=2", "report=pages/hits.html")
    page = Path("pages/hits.html").read_text()
    assert (page.count('<img src="data:'), "<b>" in page, "cannot be read" in page) == (
        3,
        False,
        True,
    )
    Path("mine.html").write_text("my own page")
    for report in ("mine.html", query):
        run("search", "model=project/index", f"data={query}", f"report={report}", status=2)
    assert Path("mine.html").read_text() == "my own page"


def test_pairs_have_relative_names_that_the_format_can_hold(run, album, pictures):
    (album / "more").mkdir()
    pictures[0].rotate(5).save(album / "more" / "turned.png")
    run("sync", "model=project/index")
    for source in ("model=project/index", f"data={album}"):
        said = run("pairs", source, "k=1")
        assert "0.png more/turned.png" in said.out.splitlines()
        assert said.err.count("unconnected: ") == 5
    assert "album/0.png album/more" in run("pairs", "model=project/index", "images=project").out
    for name in ("a b.png", "#1.png"):
        pictures[7].save(album / name)
        said = run("pairs", f"data={album}", status=2)
        assert (said.out, repr(name) in said.err) == ("", True)
        (album / name).unlink()
