"""Format 1 opens with the same answers, format 2 is declared, and damage is noticed."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import codebooklearn as cl
from codebooklearn.cli.main import main
from codebooklearn.core import registry
from codebooklearn.storage import format_1, manifest
from codebooklearn.storage.serialising import fields_of, parameters_of
from tests.storage.every_class import HISTOGRAMS, NETWORK, answers_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
CLASSES = FIXTURES / "format_1/classes"
ANSWERS = json.loads((CLASSES / "answers.json").read_text())
# These were defaults in format 1. They are kept, and so now show as settings.
ANSWERS["unfitted_model"] = (
    "ImageClassifier(levels=2, n_assignments=3, power=0.5, weights=CodewordWeights(c=5))"
)
ANSWERS["dinov2"] = ANSWERS["dinov2"].replace(")", ", precision='float32')", 1)
WITH_TENSORS = [name for name in ANSWERS if any((CLASSES / name).glob("*.safetensors"))]


def check_answers(name, folder):
    found, expected = answers_of(name, cl.load(folder, module=NETWORK)), ANSWERS[name]
    assert (
        found == expected if isinstance(expected, str) else np.allclose(found, expected, atol=2e-3)
    )


def in_format_2(name, folder):
    cl.save(cl.load(CLASSES / name, module=NETWORK), folder)
    return folder


def rewrite_manifest(folder, change):
    """An edit with a right checksum, as another version of a class would have saved it."""
    content = json.loads((folder / "model.json").read_text())
    del content["checksum"]
    change(content["model"])
    (folder / "model.json").write_text(manifest.manifest_text(content))


def test_the_fixtures_hold_every_class_of_format_1():
    texts = " ".join(path.read_text() for path in CLASSES.glob("*/model.json"))
    assert set(re.findall(r'"class": "(\w+)"', texts)) == set(format_1._KEYS)


@pytest.mark.parametrize("name", ANSWERS)
def test_format_1_gives_its_answers_and_keeps_them_when_saved_in_place(name, tmp_path):
    folder = shutil.copytree(CLASSES / name, tmp_path / name)
    check_answers(name, folder)
    with cl.editing(folder, module=NETWORK):
        pass
    assert json.loads((folder / "model.json").read_text())["version"] == 2
    check_answers(name, folder)


def test_the_classes_of_format_2_keep_their_saved_names():
    """If this fails, saved models would stop opening: add a format and a migration instead."""
    registry.import_built_ins()
    declared = {
        key: " ".join([*sorted(parameters_of(found.target)), "|", *sorted(fields_of(found.target))])
        for key, found in registry._registrations.items()
        if isinstance(found.target, type)
    }
    released = json.loads((FIXTURES / "format_2.json").read_text())
    assert {key: declared.get(key) for key in released} == released


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model["parameters"].pop("hubness"), "lacks the parameter 'hubness'"),
        (lambda model: model["parameters"].update(k=3), "unknown parameter 'k'"),
        (lambda model: model["fields"].pop("labels_"), "lacks the field 'labels_'"),
        (lambda model: model["fields"].update(votes_=1), "unknown field 'votes_'"),
        (lambda model: model.update({"class": "os/system"}), "not part of codebooklearn"),
        (lambda model: model["fields"].update(labels_={"tensor": ["../x", "0"]}), "bad file name"),
    ],
)
def test_a_missing_or_unknown_name_is_an_error(change, message, tmp_path):
    rewrite_manifest(in_format_2("knn", tmp_path), change)
    with pytest.raises(cl.ModelFileError, match=message) as error:
        cl.load(tmp_path)
    assert str(tmp_path) in str(error.value)


@pytest.mark.parametrize("version", [0, "1", None])
def test_an_unknown_older_format_is_not_called_newer(version, tmp_path):
    content = json.loads((in_format_2("idf", tmp_path) / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(content | {"version": version}))
    with pytest.raises(cl.ModelFileError, match="damaged"):
        cl.load(tmp_path)


def each_damaged_tensor(folder, rng):
    """Damages one tensor of the model at a time, in a few ways."""
    for path in sorted(folder.glob("*.safetensors")):
        tensors, content = load_file(path), path.read_bytes()
        for key in (key for key, tensor in tensors.items() if tensor.size):
            flipped, huge = tensors[key].copy(), tensors[key].copy()
            flipped.reshape(-1).view(np.uint8)[rng.integers(flipped.nbytes, size=3)] ^= 0x41
            huge.reshape(-1).view(np.uint8)[huge.nbytes // 2 : -huge.itemsize] = rng.choice(
                [0x7F, 0xFF]
            )
            for damaged in (flipped, huge, np.ascontiguousarray(tensors[key][1:])):
                path.unlink()  # a mapped file must not be written into
                save_file(tensors | {key: damaged}, path)
                yield
        path.unlink()
        path.write_bytes(content)


@pytest.mark.parametrize("name", WITH_TENSORS)
def test_a_damaged_tensor_is_refused_or_changes_nothing(name, tmp_path, rng):
    n_refused = 0
    for _ in each_damaged_tensor(in_format_2(name, tmp_path), rng):
        try:
            check_answers(name, tmp_path)
        except cl.ModelFileError:
            n_refused += 1
    assert n_refused
    check_answers(name, tmp_path)


def test_a_flipped_bit_of_the_manifest_is_refused_or_changes_nothing(tmp_path, rng):
    path = in_format_2("knn", tmp_path) / "model.json"
    text, n_refused = path.read_bytes(), 0
    for position in range(len(text)):
        (damaged := bytearray(text))[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            check_answers("knn", tmp_path)
        except cl.ModelFileError:
            n_refused += 1
    assert n_refused > 0.99 * len(text)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", WITH_TENSORS)
def test_without_checksums_no_file_makes_a_kernel_read_out_of_bounds(
    name, tmp_path, rng, monkeypatch
):
    """As for large files. The answers may change, but the process must live to report each one.

    An array of the wrong shape that no kernel reads is left to torch and numpy to refuse.
    """
    monkeypatch.setattr(manifest, "MOST_BYTES_CHECKED_ON_LOADING", 0)
    outcomes = set()
    for _ in each_damaged_tensor(in_format_2(name, tmp_path), rng):
        try:
            answers_of(name, cl.load(tmp_path, module=NETWORK))
            outcomes.add("answered")
        except cl.ModelFileError:
            outcomes.add("refused")
        except (RuntimeError, ValueError, IndexError):
            outcomes.add("refused by a library")
    assert "refused" in outcomes or name in ("equal", "idf", "learnt")


def test_doctor_checks_the_files_that_are_too_large_to_check_on_loading(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(manifest, "MOST_BYTES_CHECKED_ON_LOADING", 0)
    cl.save(cl.IdfWeights().fit(HISTOGRAMS), tmp_path)
    assert (
        main(["doctor", f"model={tmp_path}"]) == main(["doctor", f"model={CLASSES / 'idf'}"]) == 0
    )
    (file,) = tmp_path.glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    assert cl.load(tmp_path).n_features_in_ == 8
    assert main(["doctor", f"model={tmp_path}"]) == 2
    out, err = capsys.readouterr()
    assert "format 1 has no checksums" in out
    assert f"{file.name} does not match" in err
