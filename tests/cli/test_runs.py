"""Settings from files, sweeps, and vocabularies that are used again."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import codebooklearn as cl

QUICK = ["codebook.n_words=30", "features.patch_sizes=[32]", "weights=idf", "report=false"]


def settings(run, *words):
    return yaml.safe_load(run("train", "--cfg", *words).out)


def test_a_runs_config_repeats_it_from_another_folder(run, folder, photos, monkeypatch):
    shutil.copytree(folder, "my ${photos}")
    run("train", "data=my ${photos}", *QUICK, "classifier=paper", "levels=2", "random_state=7")
    first = cl.load("run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run("train", "config=../run/config.yaml", "report=false")
    assert np.array_equal(cl.load("run").classify(photos).scores, first.classify(photos).scores)
    assert Path("run/config.yaml").read_text() == Path("../run/config.yaml").read_text()


def test_a_users_file_lies_between_the_defaults_and_the_command_line(run):
    Path("my, settings/photos").mkdir(parents=True)
    (file := Path("my, settings/a.yaml")).write_text(
        "\ufeffdata: photos\r\noutput: out\nlevels: 2\nweights: {kind: learnt, c: 1e4}\n"
        "codebook: tree\ncodebook.branching: 4\nfeatures:\n  step: 5\n  colour: false\n",
        encoding="utf-8",
    )
    found = settings(run, f"config={file}", "features.step=6")
    assert (found["data"], found["output"]) == ("my, settings/photos", "my, settings/out")
    assert (found["levels"], found["weights"]["c"], found["codebook"]["branching"]) == (2, 1e4, 4)
    assert (found["features"]["step"], found["features"]["colour"]) == (6, False)
    replaced = settings(run, f"config={file}", "codebook=graph", "levels=0")
    assert (replaced["codebook"]["kind"], replaced["levels"]) == ("graph", 0)
    assert "branching" not in replaced["codebook"]
    file.write_text("codebook: {n_words: 7}")
    assert settings(run, f"config={file}", "codebook=tree")["codebook"]["n_words"] == 7


def test_the_config_of_a_run_of_version_0_1_is_read(run):
    Path("config.yaml").write_text(
        "data: photos\ntest: null\ndevice: auto\nrandom_state: 0\nkind: ImageClassifier\n"
        "levels: 0\ncodebook:\n  kind: GraphCodebook\n  n_words: 9\nweights: {}\nclassifier: {}\n"
    )
    found = settings(run, "config=config.yaml")
    assert (found["task"], found["codebook"]["kind"], found["weights"]) == ("classify", "graph", {})
    assert (found["data"], found["levels"], found["codebook"]["n_words"]) == ("photos", 0, 9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("level: 2", "did you mean 'levels'"),
        ("codebook: {nwords: 2}", "did you mean 'codebook.n_words'"),
        ("codebook: grpah", "did you mean 'graph'"),
        ("task: search\nweights: idf", "weights"),
        ("levels: [1", "not valid YAML"),
        ("levels: 1\nlevels: 2", "duplicate key"),
        ("- a\n- b", "must hold settings"),
        ("just words", "must hold settings|unknown key"),
    ],
)
def test_a_bad_file_gets_one_line(run, text, message):
    Path("a.yaml").write_text(text)
    error = run("train", "config=a.yaml", status=2).err
    assert any(part in error for part in message.split("|"))
    assert error.count("\n") == 1


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="hydra cannot sweep there")
def test_a_sweep_ends_with_a_table_of_its_own_runs(run, folder):
    Path("a.yaml").write_text("n_assignments: 1\nlevels: 1")
    words = ["train", "-m", "config=a.yaml", f"data={folder}", f"test={folder}", *QUICK]
    run(*words, "levels=0,1,2")
    out = run(*words, "levels=2,0", "overwrite=true").out
    rows = list(csv.DictReader(Path("run/sweep.csv").read_text().splitlines()))
    assert [(row["run"], row["levels"]) for row in rows] == [("0", "2"), ("1", "0")]
    assert list(rows[0]) == [
        "run",
        "levels",
        "held_out_accuracy",
        "test_accuracy",
        "test_balanced_accuracy",
        "n_words",
        "seconds",
    ]
    metrics = json.loads(Path("run/1/metrics.json").read_text())
    assert float(rows[1]["test_accuracy"]) == pytest.approx(metrics["test_accuracy"], abs=1e-4)
    assert out.splitlines()[-3].split() == list(rows[0])
    assert (cl.load("run/0").levels, cl.load("run/0").n_assignments) == (2, 1)


def test_a_saved_vocabulary_is_used_again(run, folder, photos):
    run("train", f"data={folder}", "output=first, run", *QUICK)
    again = ["train", f"data={folder}", "codebook=first, run", *QUICK[1:]]
    assert "codebook:" not in run(*again, "random_state=5").err
    words, labels = cl.load("first, run").codebook_.words_, ["a", "b"] * 2
    in_python = cl.ImageClassifier(codebook=Path("first, run")).fit(photos[:4], labels)
    assert "leave out codebook.n_words" in run(*again, "codebook.n_words=5", status=2).err
    assert "same features" in run(*again[:3], "task=search", "output=other", status=2).err
    run("train", "config=run/config.yaml", "output=repeated", "report=false")
    shutil.rmtree("first, run")
    for model in (cl.load("run"), cl.load("repeated"), in_python):
        assert np.array_equal(model.codebook_.words_, words)
        assert len(model.predict(photos[:2])) == 2


def test_a_reader_that_stops_early_does_not_cost_the_model(folder, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    words = ["train", "task=search", "kinds=false", f"data={folder}", f"output={tmp_path / 'run'}"]
    subprocess.run([sys.executable, "-um", "codebooklearn", *words], stdout=writer, check=True)
    os.close(writer)
    assert cl.load(tmp_path / "run").index_.n_photos == 24
