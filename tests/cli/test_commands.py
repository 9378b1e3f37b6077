import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import codebooklearn as cl
from codebooklearn.cli.help import COMMANDS
from codebooklearn.cli.schemas import build_model
from codebooklearn.core.registry import registrations_in
from codebooklearn.experiments.baselines import PAPERS_ALGORITHM
from codebooklearn.models.choices import GROUPS, choices_in

CONF = Path(__file__).parents[2] / "conf"
QUICK = ("codebook.n_words=40", "features.patch_sizes=[16]", "report=false")


def rows(text):
    return list(csv.DictReader(text.splitlines()))


def test_train_and_predict_on_a_folder_as_users_keep_it(run, folder, tmp_path):
    data = shutil.copytree(folder, tmp_path / "été (2), a=b ${x} #'")
    (data / "cup").rename(data / "=cup")
    (data / "cat/broken.jpg").write_bytes(b"\xff\xd8\xff")
    trained = run("train", f"data={data}", "output=my run, 1", *QUICK)
    metrics = json.loads(Path("my run, 1/metrics.json").read_text())
    assert "kept" in trained.out
    assert "broken.jpg" in trained.err
    assert "\r" not in trained.err
    assert (
        metrics["n_photos"],
        len(metrics["validation"]),
        Path(metrics["skipped"][0]["path"]).name,
    ) == (24, 6, "broken.jpg")
    assert yaml.safe_load(Path("my run, 1/config.yaml").read_text())["codebook"]["n_words"] == 40
    assert sorted(path.name for path in Path("my run, 1").iterdir()) == [
        "config.yaml",
        "metrics.json",
        "model",
    ]

    predicted = rows(run("predict", "model=my run, 1", f"data={data}").out)
    assert [row["label"] for row in predicted[:18]] == ["'=cup"] * 8 + ["cat"] * 8 + ["", "rocket"]
    assert "broken.jpg" in predicted[16]["problem"]
    assert "overwrite=true" in run("train", f"data={data}", "output=my run, 1", status=2).err
    assert "needs ImageSearch" in run("search", "model=my run, 1", f"data={data}", status=2).err


def test_an_interrupted_run_resumes(run, folder, monkeypatch):
    calls, describe = [], cl.DenseSIFT.describe

    def stopping(*arguments):
        calls.append(1)
        if len(calls) == 15:
            raise KeyboardInterrupt
        return describe(*arguments)

    monkeypatch.setattr(cl.DenseSIFT, "describe", stopping)
    run("train", f"data={folder}", *QUICK, status=130)
    run("train", f"data={folder}", *QUICK)
    assert len(calls) == 24 + 1


def test_search_add_and_remove(run, folder, photos):
    run("train", "task=search", f"data={folder / 'cat'}", "features.max_keypoints=300")
    assert "holds 16" in run("add", "model=run", f"data={folder / 'cup'}").out
    assert "added 0" in run("add", "model=run", f"data={photos[1]}").out
    (answer,) = json.loads(
        run(
            "search", "model=run", f"data={photos[1]}", "k=2", "box=[0,0,200,150]", "format=json"
        ).out
    )
    assert (answer["hits"][0]["id"], answer["hits"][0]["is_match"]) == (str(photos[1]), True)
    alike = rows(run("search", "model=run", f"data={photos[1]}", "mode=kind", "format=csv").out)
    assert (len(alike), alike[0]["id"]) == (10, str(photos[1]))
    assert "removed 8" in run("remove", "model=run", f"data={folder / 'cup'}").out
    assert "not in the index" in run("remove", "model=run", f"data={photos[1]}", status=2).err
    assert all(
        "cat" in row["id"]
        for row in rows(run("search", "model=run", f"data={photos[1]}", "format=csv").out)
    )
    assert "inliers" in Path("run/report.html").read_text()


def test_a_model_of_tags_through_every_command(run, folder, photos, scenes):
    from pycocotools.coco import COCO

    table = f"{folder / 'tags.csv'}"
    out = run(
        "train", "task=localize", f"data={table}", f"test={table}", "codebook.n_words=100"
    ).out
    assert "cat.n.01" in out
    assert json.loads(Path("run/metrics.json").read_text())["test_mean_f1"] > 0.95
    (tagged,) = rows(run("predict", "model=run", f"data={photos[0]}", "top=5").out)
    assert sorted(tagged["tags"].split(";")) == sorted(scenes[0].tags)
    assert float(tagged["probability_1"]) > 0.5 > float(tagged["probability_5"])
    assert (
        "classifier" in run("predict", "model=run", f"data={table}", "known_share=1", status=2).err
    )

    box, *_ = rows(run("localize", "model=run", f"data={photos[0]}", "tags=cat").out)
    assert int(box["left"]) < int(box["right"])
    assert cl.read_image(box["overlay"]).shape == (192, 256, 3)
    assert "overwrite=true" in run("localize", "model=run", f"data={photos[0]}", status=2).err
    found = rows(
        run("localize", "model=run", f"data={photos[0]}", "overwrite=true", "masks=true").out
    )
    assert {row["tag"] for row in found} == set(scenes[0].tags)

    model, coco = cl.load("run"), COCO("overlays/masks.json")
    with Image.open("overlays/0000-00-0-labels.png") as picture:
        assert picture.mode == "P"
        assert np.array_equal(values := np.array(picture), 1 + model.segment(photos[0]))
    assert {coco.cats[each["category_id"]]["name"] for each in coco.anns.values()} == set(
        scenes[0].tags
    )
    assert all(
        np.array_equal(coco.annToMask(each), values == each["category_id"])
        for each in coco.anns.values()
    )
    assert "mean IoU 100.0%" in run("evaluate", "model=run", "data=overlays/masks.json").out
    assert "mean IoU" in Path("evaluation/report.html").read_text()
    run("localize", "model=run", f"data={photos[0]}", "overwrite=true", "tags=cup")
    assert [path.name for path in Path("overlays").iterdir()] == ["0000-00-0-cup.jpg"]
    assert "feline" in Path("run/report.html").read_text()


def test_the_demo_says_what_it_is_and_learns(run):
    assert "composed" in run("demo").out
    assert json.loads(Path("demo/metrics.json").read_text())["test_accuracy"] > 0.9


def test_a_sweep_gives_a_run_for_each_value(run, folder):
    run(
        "train",
        "--multirun",
        f"data={folder}",
        "output=a, b",
        "levels=0,2",
        "weights=equal",
        *QUICK,
    )
    assert [cl.load(f"a, b/{job}").levels for job in (0, 1)] == [0, 2]
    assert [path.name for path in Path().iterdir()] == ["a, b"]


def settings_of(stage):
    return json.dumps(stage.get_params(), default=repr)  # which spells lists and tuples alike


def built(run, *words):
    settings = yaml.safe_load(run("train", "--cfg", *words).out)
    for key in ("data", "output", "test", "cache", "overwrite", "report", "plugins"):
        del settings[key]
    shared = {key: settings.pop(key) for key in ("device", "random_state")}
    return build_model(settings, **shared)


@pytest.mark.parametrize(
    "option", [f"{group}={name}" for group in ("task", *GROUPS) for name in choices_in(group)]
)
def test_every_option_builds(run, option):
    group, name = option.split("=")
    model = built(run, option, *["task=localize"] * (group == "propagator"))
    model.check_settings()
    if group == "task":
        assert type(model) is registrations_in("task")[name].target
        assert (model.codebook is None) == (name == "classify")  # whose encoder chooses it
        for part, default in (
            (model.features, model.default_features),
            (model.codebook or model.default_codebook, model.default_codebook),
        ):
            assert settings_of(part) == settings_of(default)
    else:
        # The same name in Python gives the same stage.
        typed, named = (model._stage(group, given) for given in (getattr(model, group), name))
        assert (typed is named is None) == (name == "auto")
        assert type(typed) is type(named)
        assert name == "auto" or settings_of(typed) == settings_of(named)


def test_the_papers_config_is_the_one_that_the_experiments_run(run):
    assert (
        built(run, "codebook=weak_paper").codebook.get_params()
        == cl.WeaklySupervisedCodebook(**PAPERS_ALGORITHM).get_params()
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trian"], "did you mean 'train'"),
        (["train"], "needs data="),
        (["train", "dta=été (2)"], "did you mean 'data'"),
        (["train", "data=absent"], "absent"),
        (["train", "data=my", "photos"], "quotes"),
        (["train", "codebook.nwords=5"], "did you mean 'codebook.n_words'"),
        (["train", "codebook=grpah"], "did you mean 'graph'"),
        (["train", "task=serch"], "did you mean 'search'"),
        (["train", "task=search", "weights=idf"], "weights"),
        (["train", "levels=1,2"], "--multirun"),
        (["train", "levels=[1"], "cannot apply"),
        (["train", "data=.", "levels=many"], "whole number"),
        (["train", "data=.", "overwrite=no"], "true or false"),
        (["train", "data=.", "device=cuda:99"], "needs a GPU"),
        (["predict", "model=.", "data={photo}"], "not a codebooklearn model"),
        (["reproduce"], "needs experiment="),
        (["reproduce", "experiment=graz"], "needs data="),
    ],
)
def test_a_mistake_gets_one_line(run, photos, words, message):
    answer = run(*(word.format(photo=photos[0]) for word in words), status=2)
    assert message in answer.err
    assert (answer.out, answer.err.count("\n"), list(Path().iterdir())) == ("", 1, [])


def test_help_imports_nothing_heavy():
    script = f"""
import sys
from codebooklearn.cli.main import main
assert not any(main([name, "--help"]) for name in {list(COMMANDS)} if name != "train")
assert not {{"torch", "numpy", "hydra"}} & set(sys.modules)
main(["train", "--help"])
"""
    assert subprocess.check_output(
        [sys.executable, "-c", script], cwd=CONF.parent, text=True
    ).count("usage:") == len(COMMANDS)


def test_doctor_checks_every_kernel(run):
    assert run("doctor").out.count(" ok") >= 10
