import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import codebooklearn as cl

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture
def saved(tmp_path):
    cl.save(cl.InvertedIndex().add([[1, 0], [0, 1]], ["a", "b"]), tmp_path / "index")
    return tmp_path / "index"


def answers(folder, device="auto"):
    """What each model in the folder says of its photo."""
    classifier, search, localizer = (
        cl.load(folder / name, device) for name in ("classifier", "search", "localizer")
    )
    photo = folder / "photo.png"
    hits = search.search([photo], 3, object="cat")
    return {
        "label": classifier.predict([photo])[0],
        "hits": hits.ids[0],
        "class scores": classifier.classify([photo]).scores[0].tolist(),
        "hit scores": hits.scores[0],
        "heat": localizer.heatmap(photo, "cat")[::48, ::64].ravel().tolist(),
    }


def test_models_of_format_1_give_the_answers_that_they_always_gave(device):
    found = answers(FORMAT_1, device)
    for name, expected in json.loads((FORMAT_1 / "answers.json").read_text()).items():
        assert found[name] == pytest.approx(expected, abs=0.02), name


def test_a_saved_model_is_the_same_model(photos, scenes, tmp_path, device):
    settings = {
        "features": cl.DenseSIFT((16,), step=12),
        "codebook": cl.WeaklySupervisedCodebook(30),
        "weights": "learnt",
    }
    model = cl.ImageClassifier(**settings, device=device).fit(photos, np.arange(24) % 3)
    cl.save(model, tmp_path / "run/model")
    for where in {"cpu", device}:
        again = cl.load(tmp_path / "run", where)
        assert again.features_.patch_sizes == (16,)
        assert again.validation_ == model.validation_
        np.testing.assert_allclose(
            again.classify(photos).scores,
            model.classify(photos).scores,
            atol=0 if where == device else 0.05,
        )


def test_the_folder_is_a_whole_model_at_every_step_of_a_save(saved, tmp_path, monkeypatch):
    """A copy taken before each rename and each deletion is what a kill there would leave."""
    copies = []
    for name in ("replace", "unlink"):

        def copying(*arguments, original=getattr(os, name), **options):  # noqa: B008
            copies.append(shutil.copytree(saved, tmp_path / f"killed-{len(copies)}"))
            return original(*arguments, **options)

        monkeypatch.setattr(os, name, copying)
    with cl.editing(saved) as index:
        index.add([[1, 1]], ["c"]).remove(["a"])
    monkeypatch.undo()
    assert {tuple(cl.load(copy).search([[1, 1]]).ids[0]) for copy in copies} == {
        ("a", "b"),
        ("c", "b"),
    }
    with cl.editing(copies[0]):
        pass
    assert not list(copies[0].glob("*.partial"))  # the next save clears what was left


def test_a_full_disk_leaves_the_old_model(saved, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", no_room)
    with pytest.raises(OSError, match="No space"), cl.editing(saved) as index:
        index.add([[1, 1]], ["c"])
    assert cl.load(saved).ids == ["a", "b"]


def test_writers_take_turns_and_a_stale_one_is_refused(saved):
    def add(name):
        with cl.editing(saved) as index:
            index.add([[1, 1]], [name])

    stale = cl.load(saved)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(8)))
    with pytest.raises(cl.ModelFileError, match="another program"):
        cl.save(stale, saved)
    assert set(cl.load(saved).ids) == {"a", "b", *range(8)}


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("*.safetensors", lambda content: content[:-3], "damaged"),
        ("model.json", lambda content: content[:50], "cut short"),
        ("model.json", lambda content: b'{"weights": 1}', "another program"),
        (
            "model.json",
            lambda content: content.replace(b'"version": 2', b'"version": 3'),
            "upgrade",
        ),
        ("model.json", lambda content: content.replace(b'"idf"', b'"equal"'), "checksum"),
    ],
)
def test_damaged_foreign_and_newer_models_are_refused_by_name(saved, pattern, damage, message):
    file = next(saved.glob(pattern))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(cl.ModelFileError, match=message) as error:
        cl.load(saved)
    assert str(saved) in str(error.value)


def test_other_peoples_files_are_left_alone(tmp_path):
    (tmp_path / "weights.safetensors").write_text("theirs")
    cl.save(cl.DenseSIFT(), tmp_path)
    assert (tmp_path / "weights.safetensors").read_text() == "theirs"
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(cl.ModelFileError, match="another program"):
        cl.save(cl.DenseSIFT(), tmp_path)
    with pytest.raises(cl.InputError, match="cannot be saved"):
        cl.save(object(), tmp_path / "other")
