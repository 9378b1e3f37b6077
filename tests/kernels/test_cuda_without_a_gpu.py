"""The CUDA path, as far as a machine without a GPU can check it."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
import torch

import codebooklearn as cl
from codebooklearn.codebooks import kmeans
from codebooklearn.kernels.dispatch import using
from codebooklearn.kernels.selfcheck import PRIMITIVES, agrees
from codebooklearn.weights import dual_solvers, solve
from codebooklearn.weights.sampling import random_triplets

ROOT = Path(__file__).parents[2]
needs_triton = pytest.mark.skipif(
    not find_spec("triton"), reason="Triton has no wheel for this platform"
)


def python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@needs_triton
def test_triton_kernels_agree_in_the_interpreter():
    names = [path.parent.name for path in ROOT.glob("kernels/*/cuda.py")]
    script = f"""
import json
from codebooklearn.kernels.selfcheck import CPU, agrees, using
with using("cuda"):
    print(json.dumps({{name: agrees(name, CPU, 0) and agrees(name, CPU, 1) for name in {names}}}))
"""
    assert len(names) == 6
    assert python("-c", script, TRITON_INTERPRET="1") == dict.fromkeys(names, True)


@needs_triton
def test_triton_kernels_compile_without_spills():
    usage = python("-m", "tests.kernels.compile_triton")
    assert len(usage) == 14
    assert {
        name: used for name, used in usage.items() if used["STACK"] or used["SHARED"] > 99_000
    } == {}


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Plain kernels and the GPU's solver; a tensor made without a device is an error."""
    monkeypatch.setattr(solve, "fastest_for", lambda device: "gradient")
    torch.set_default_device("meta")
    with using("plain"):
        yield
    torch.set_default_device(None)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_plain_kernels_name_their_device(name, as_on_a_gpu):
    assert agrees(name, torch.device("cpu"))


def test_the_classifier_runs_as_on_a_gpu(scenes, as_on_a_gpu):
    images, labels = [scene.pixels for scene in scenes[:12]], [scene.label for scene in scenes[:12]]
    features = cl.DenseSIFT((32,), step=16, colour=True)
    model = cl.ImageClassifier(features=features, codebook=cl.KMeansCodebook(40), device="cpu")
    assert model.fit(images, labels).score(images, labels) == 1


def test_search_runs_as_on_a_gpu(pictures, as_on_a_gpu):
    model = cl.ImageSearch(
        features=cl.KeypointSIFT(150), codebook=cl.GraphCodebook(64, n_layers=2), device="cpu"
    )
    model.fit(pictures[:5]).add(pictures[5:6]).remove([0]).learn_object("thing", [1, 2])
    assert model.search([pictures[5].rotate(10)], object="thing", use_examples=False).ids[0][0] == 5


@pytest.mark.parametrize("rule", ["competition", "paper"])
def test_localising_runs_as_on_a_gpu(scenes, rule, as_on_a_gpu):
    book = cl.WeaklySupervisedCodebook(
        30, propagation=rule, metric_rule="paper" if rule == "paper" else "between"
    )
    model = cl.TagLocalizer(
        features=cl.DenseSIFT((32,), step=16, colour=True), codebook=book, device="cpu"
    )
    model.fit([scene.pixels for scene in scenes[:12]], [scene.tags for scene in scenes[:12]])
    heat, mask = model.heatmap(scenes[0].pixels, "cat", scenes[0].tags), scenes[0].masks["cat"]
    assert heat[mask].mean() > heat[~mask].mean()


def test_clustering_runs_as_on_a_gpu(rng, as_on_a_gpu):
    points = 20 * rng.integers(8, size=(4000, 1)) + rng.normal(size=(4000, 2))
    assert len(cl.MeanShift(5, max_seeds=100, device="cpu").fit(points).cluster_centers_) == 8
    assert cl.VocabularyTree(16, branching=4, device="cpu").fit(points).n_words_ == 16


@pytest.mark.parametrize("solver", ["coordinate", "gradient", "alternating"])
def test_solvers_reach_the_cpus_optimum_as_on_a_gpu(histograms, rng, solver, request):
    H, labels = histograms
    problem = (H, random_triplets(labels, 300, rng), 30.0)
    optimum = cl.solve_triplet_qp(*problem, tol=1e-8, device="cpu").objective
    request.getfixturevalue("as_on_a_gpu")
    assert cl.solve_triplet_qp(
        *problem, tol=1e-6, solver=solver, device="cpu"
    ).objective == pytest.approx(optimum, rel=1e-6)


def test_gradient_steps_never_wait_for_the_device(monkeypatch):
    """Meta tensors have no values, so reading one on the host would raise."""
    vector = torch.empty(5, dtype=torch.float64, device="meta")
    monkeypatch.setattr(dual_solvers, "matvec", lambda rows, factors, transpose=False: factors)
    problem = SimpleNamespace(squared_norms=vector, deltas=None, C=1.0, at=lambda alpha, v: alpha)
    assert next(
        dual_solvers.accelerated_gradient(problem, SimpleNamespace(alpha=vector, v=vector), None)
    ).is_meta


def test_faiss_is_given_the_one_gpu_asked_for(monkeypatch):
    asked = []
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 2)
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(faiss, "GpuIndexFlatConfig", SimpleNamespace, raising=False)
    monkeypatch.setattr(
        faiss,
        "GpuIndexFlatL2",
        lambda _, width, settings: asked.append(settings.device) or faiss.IndexFlatL2(width),
        raising=False,
    )
    flat_index = kmeans.flat_index
    monkeypatch.setattr(
        kmeans, "flat_index", lambda width, device: flat_index(width, torch.device("cuda", 1))
    )
    assert np.sort(cl.KMeansCodebook(2).fit([[0], [2], [20], [22]]).words_.ravel()).tolist() == [
        1,
        21,
    ]
    assert asked == [1]
    with pytest.warns(UserWarning, match="trains on the CPU"):
        flat_index(8, torch.device("cuda", 2))
