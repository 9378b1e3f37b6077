"""What the commands say of their data, and what they leave in their folders."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import codebooklearn as cl

QUICK = ("codebook.n_words=20", "features.step=16")


def copied(photos, folder):
    for photo in photos:
        Path(folder, photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, Path(folder, photo.parent.name))


def files_in(folder):
    return {
        path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()
    }


def test_a_split_layout_is_trained_tested_and_questioned(run, photos):
    copied(photos[:12], "data/train")
    copied(photos[11:18], "data/test")
    Path("data/test/cup").rename("data/test/owl")
    Path("data/test/cat").rename("data/test/Cat")
    said = run("train", "data=data", "codebook.n_words=300", "weights=equal")
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["classes"], metrics["class_sizes"]) == (["cat", "cup", "rocket"], [4, 4, 4])
    assert ["cat", "4"] in [line.split()[:2] for line in said.out.splitlines()]
    assert "2 test photos are of classes that training lacks, and count as wrong: 'owl'" in said.err
    assert (
        "1 test photos are training photos or copies of them, such as data/test/rocket/11"
        in said.err
    )
    assert "training lacks" in Path("run/report.html").read_text()


def test_the_report_shows_learnt_weights_only_if_they_are_the_models(run, photos):
    copied(photos[:9], "data")
    for weights, is_shown in (("auto", False), ("learnt", True)):
        run("train", "data=data", *QUICK, f"weights={weights}", f"output={weights}")
        assert cl.load(weights).learnt_weights_ is not None
        assert ("highest-weighted" in Path(weights, "report.html").read_text()) == is_shown


def test_remove_leaves_no_trace_in_the_run(run, photos):
    copied(photos[:5], "data")
    run("train", "task=search", "data=data", "cache=run/cache")
    assert all(name in Path("run/report.html").read_text() for name in ("00.png", "03.png"))
    run("remove", "model=run", "data=data/cat/00.png")
    assert not any(b"00.png" in Path("run", name).read_bytes() for name in files_in("run"))
    assert "03.png" in Path("run/report.html").read_text()
    assert len(files_in("run/cache")) == 4
    with cl.editing("run") as index:
        index.remove([str(Path("data/cat/03.png").absolute())])
    assert not any(b"03.png" in Path("run", name).read_bytes() for name in files_in("run"))


def test_a_new_run_replaces_all_our_files_and_none_of_the_users(run, folder):
    train = ("train", f"data={folder}", *QUICK, "weights=equal", "overwrite=true")
    run(*train)
    theirs = {"notes.txt", ".descriptors/notes.txt", "1/notes.txt"}
    for name in theirs:
        Path("run", name).parent.mkdir(exist_ok=True)
        Path("run", name).touch()

    def tops():
        assert theirs <= files_in("run")
        return {name.partition("/")[0] for name in files_in("run") - theirs}

    run(*train, "report=false", "levels=0,1", "--multirun")
    assert tops() == {"0", "1", "multirun.yaml", "sweep.csv"}
    run(*train, "report=false", "levels=0", "--multirun")
    assert tops() == {"0", "multirun.yaml", "sweep.csv"}
    run(*train, "report=false")
    assert tops() == {"model", "config.yaml", "metrics.json"}


def test_overlays_are_replaced_and_never_taken_for_photos(run, folder, photos):
    run("train", "task=localize", f"data={folder}/tags.csv", *QUICK, "report=false")
    Path("new").mkdir()
    shutil.copy(photos[0], "new/2024-holiday-1-beach.jpg")
    localize = ("localize", "model=run", "data=new", "output=new")
    run(*localize, "tags=cat;Grass")
    run(*localize, "tags=cup", status=2)
    run(*localize, "tags=cup", "overwrite=true")
    assert files_in("new") == {"2024-holiday-1-beach.jpg", "0000-2024_holiday_1_beach-0-cup.jpg"}


def test_a_classifier_is_questioned_extended_and_evaluated(run, photos):
    copied([photo for photo in photos[:21] if photo.parent.name != "rocket"], "data")
    Path("data/cat/00.png").rename("data/cup/00.png")
    assert (
        "features=dinov2" in run("train", "data=data", "encoder=fisher", "codebook.n_words=128").err
    )
    suspects = json.loads(Path("run/metrics.json").read_text())["suspects"]
    assert suspects[0] == {"path": "data/cup/00.png", "label": "cup", "looks_like": "cat"}
    page = Path("run/report.html").read_text()
    assert all(title in page for title in ("look mislabelled", "What spoke for the class"))

    copied(photos[2:21:3], "more")
    assert "rocket  7" in run("add", "model=run", "data=more").out
    copied(photos[21:], "new")
    Image.new("RGB", (99, 99), "blue").save("blank.png")
    rows = list(csv.DictReader(run("predict", "model=run", "data=new", "top=9").out.splitlines()))
    assert [row["label"] for row in rows] == ["cat", "cup", "rocket"]
    chances = [float(rows[0][f"probability{rank}"]) for rank in ("", "_2", "_3")]
    assert (sum(chances), chances) == (pytest.approx(1, abs=1e-3), sorted(chances, reverse=True))
    assert run("predict", "model=run", "data=blank.png").out.endswith(",no\n")

    Path("new/cat/21.png").rename("new/cup/21.png")
    for _ in range(2):
        table = [line.split() for line in run("evaluate", "model=run", "data=new").out.splitlines()]
    assert ["cup", "2", "100%", "50%"] in table
    assert Path("evaluation/confusion.csv").read_text().splitlines()[2] == "cup,1,1,0"
    assert "precision" in Path("evaluation/report.html").read_text()
    run("evaluate", "model=run", "data=new", "output=run", "overwrite=true", status=2)
