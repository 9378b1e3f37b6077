"""Machines, cards and settings that differ never crash a run or change its answers."""

import csv
import warnings

import numpy as np
import pytest
import torch

import codebooklearn as cl
from codebooklearn.cli.main import main
from codebooklearn.core.devices import resolve_device
from codebooklearn.kernels import verdicts
from tests.emulator import H100, T4, TOO_OLD, Card, emulated

pytestmark = pytest.mark.usefixtures("emulator")

ROWS = [[1, 2, 0], [0, 1, 3]]
INTERSECTIONS = [[3, 1], [1, 4]]


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def tf32_flags():
    all_flags = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]
    before = [flags.fp32_precision for flags in all_flags]
    yield all_flags
    for flags, precision in zip(all_flags, before, strict=True):
        flags.fp32_precision = precision


def without_a_compiler(patches):
    def launch(*_, **__):
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")

    patches.setattr("triton.runtime.jit.JITFunction.run", launch)


def with_a_wrong_kernel(patches):
    def ones(left, right):
        return left.values.new_ones(len(left), len(right))

    patches.setattr("codebooklearn.kernels.intersection.cuda.intersection", ones)


def intersections():
    return cl.intersection_kernel(ROWS, device="cuda").tolist()


def test_a_kernel_is_checked_once_on_a_machine():
    launches = []
    for card in (H100, H100, Card("A100", (8, 0), 40)):
        with emulated(card, first_use=True) as gpu:
            assert intersections() == INTERSECTIONS
        launches.append(gpu.counts.triton_launches)
    assert launches == [3, 1, 3]


@pytest.mark.parametrize("first_use", [True, False])
def test_without_a_compiler_the_plain_forms_run_with_one_warning(first_use, thumbnails):
    with (
        emulated(H100, first_use=first_use),
        pytest.MonkeyPatch.context() as patches,
        pytest.warns(UserWarning, match="C compiler") as caught,
    ):
        without_a_compiler(patches)
        assert intersections() == intersections() == INTERSECTIONS
        assert cl.DenseSIFT((16,), device="cuda").transform(thumbnails[:1]).descriptors.any()
    assert len(caught) == 1
    with emulated(H100, first_use=True) as gpu:  # now one is installed
        assert intersections() == INTERSECTIONS
    assert gpu.counts.triton_launches


def test_a_kernel_that_answers_wrongly_is_never_used(monkeypatch):
    with_a_wrong_kernel(monkeypatch)
    for _ in range(2):
        with (
            emulated(H100, first_use=True),
            pytest.warns(match="intersection gives wrong") as caught,
        ):
            assert intersections() == intersections() == INTERSECTIONS
        assert len(caught) == 1
        monkeypatch.setattr(verdicts, "kernel_agrees", None)  # the verdict was kept


def test_verdicts_need_no_writable_folder(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with emulated(H100, first_use=True) as gpu, warnings.catch_warnings(action="error"):
        assert intersections() == INTERSECTIONS
    assert gpu.counts.triton_launches


def test_auto_passes_over_a_card_that_torch_was_not_built_for():
    for cards, expected in (([TOO_OLD], "cpu"), ([TOO_OLD, T4], "cuda:1")):
        with emulated(*cards), pytest.warns(match=r"not built for cuda:0.*GTX 1080") as caught:
            assert [str(resolve_device("auto")) for _ in range(2)] == [expected] * 2
            with pytest.raises(cl.InputError, match=r"sm_61.*device=cpu"):
                resolve_device("cuda")
        assert len(caught) == 1
    with emulated(Card("RTX 4090", (8, 9), 24)):  # it runs the code for sm_86
        assert str(resolve_device("auto")) == "cuda:0"


@pytest.mark.parametrize("extractor", [cl.DenseSIFT((8, 16), colour=True), cl.KorniaSIFT(30)])
def test_tf32_changes_no_descriptor(extractor, scenes, tf32_flags):
    found = []
    for precision in ("ieee", "tf32"):
        for flags in tf32_flags:
            flags.fp32_precision = precision
        with emulated(T4):
            bags = extractor.set_params(device="cuda").transform([scenes[0].pixels[:96, :96]])
            found.append(bags.descriptors)
    assert found[0].any()
    assert np.array_equal(*found)


def test_a_network_that_overflows_half_precision_runs_in_full(scenes):
    network = torch.nn.Conv2d(3, 20, 16, 16).requires_grad_(False)
    network.weight *= 1e6
    with emulated(H100):
        ours, theirs = (
            cl.ModuleFeatures(network, device=device).transform([scenes[0].pixels]).descriptors
            for device in ("cuda", "cpu")
        )
    np.testing.assert_allclose(ours, theirs, atol=3e-3)


def test_a_batch_that_does_not_fit_is_halved(scenes):
    images, extractor = [scene.pixels for scene in scenes[:32]], cl.DenseSIFT((32,), step=32)
    expected = extractor.transform(images).descriptors
    with emulated(Card("small", (8, 6), 2**-6), interpret=False) as gpu:
        assert np.array_equal(extractor.transform(images).descriptors, expected)
    assert gpu.counts.triton_launches > 4


@pytest.mark.parametrize(
    ("model_device", "codebook_device"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda:0", "cuda:1")]
)
def test_a_localisers_codebook_can_be_on_another_device(
    bags, scenes, model_device, codebook_device
):
    with emulated(T4, T4):
        codebook = cl.WeaklySupervisedCodebook(30, n_iterations=2, device=codebook_device)
        model = cl.TagLocalizer(codebook=codebook, device=model_device)
        model.fit(bags[:12], [scene.tags for scene in scenes[:12]])
        heat, mask = model.heatmap(bags[0], "cat", scenes[0].tags), scenes[0].masks["cat"]
    assert heat[mask].mean() > heat[~mask].mean()


def test_an_index_follows_a_change_of_device_or_of_the_current_gpu(pictures):
    def works_on(index):
        before = list(gpu.used_bytes)
        model.add(pictures[model.n_added_ : model.n_added_ + 1])
        assert model.search(pictures[: model.n_added_], 1).ids == [
            [n] for n in range(model.n_added_)
        ]
        return index is None or gpu.used_bytes[index] > before[index]  # the words went there

    with emulated(T4, T4, T4) as gpu:
        model = cl.ImageSearch(features=cl.KeypointSIFT(100), device="cpu").fit(pictures[:3])
        model.set_params(device="cuda")
        assert works_on(0)
        with torch.cuda.device(1):
            assert works_on(1)
        model.set_params(device="cuda:2")
        assert works_on(2)
        model.set_params(device="cpu")
        counts = gpu.restart_counts()
        assert works_on(None)
        assert counts.launches == 0


def test_fitted_stages_follow_their_model_but_a_given_one_is_left_alone(bags, scenes):
    labels, codebook = [scene.label for scene in scenes], cl.KMeansCodebook(20, device="cuda")
    with emulated(T4) as gpu:
        model = cl.ImageClassifier(
            codebook=codebook.fit(bags[:4]), weights="idf", classifier="knn", device="cuda"
        )
        expected = model.fit(bags[:9], labels[:9]).predict(bags[:9])
        counts = gpu.restart_counts()
        assert np.array_equal(model.set_params(device="cpu").predict(bags[:9]), expected)
    assert (counts.uploads, codebook.device) == (0, "cuda")


def test_train_and_predict_on_the_command_line(folder, tmp_path, capsys):
    small = ["codebook.n_words=40", "features.patch_sizes=[32]", "weights=idf", "device=cuda"]
    with emulated(T4) as gpu:
        assert main(["train", f"data={folder}", f"output={tmp_path / 'run'}", *small]) == 0
        capsys.readouterr()
        counts = gpu.restart_counts()
        assert main(["predict", f"model={tmp_path / 'run'}", f"data={folder}", "device=cuda"]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert np.mean([f"/{row['label']}/" in row["path"] for row in rows]) > 0.9
    assert counts.launches


def test_running_out_of_memory_is_one_line(folder, tmp_path, capsys):
    with emulated(Card("tiny", (7, 5), 2**-12)):
        assert main(["train", f"data={folder}", f"output={tmp_path}", "device=cuda"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: the GPU ran out of memory")


def test_doctor_goes_on_after_each_kind_of_failure(monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("cusolver error")

    with_a_wrong_kernel(monkeypatch)
    monkeypatch.setattr("codebooklearn.kernels.matvec.cuda.matvec", fail)
    monkeypatch.setattr(
        "codebooklearn.cli.doctor.primitives_on", lambda _: ["intersection", "matvec", "triplets"]
    )
    monkeypatch.setattr(torch.linalg, "eigh", fail)
    with emulated(TOO_OLD, H100, first_use=True):
        assert main(["doctor"]) == 2
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert lines >= {
        "intersection cuda:1 torch ok",
        "intersection cuda:1 Triton WRONG",
        "matvec cuda:1 Triton FAILED: cusolver error",
        "triplets cuda:1 Triton ok",
        "linear algebra cuda:1 torch FAILED: cusolver error",
    }
    assert any(line.startswith("torch cuda:0 FAILED") for line in lines)
