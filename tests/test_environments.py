"""Forked workers, read-only containers and macOS. Each needs a process of its own."""

import os
import subprocess
import sys

import pytest


def run(program, **variables):
    command = [sys.executable, "-c", program]
    subprocess.run(command, check=True, timeout=200, env=os.environ | variables)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_forked_workers_predict_after_the_parent_has_used_threads():
    run("""
import multiprocessing, torch, codebooklearn as cl
from codebooklearn.data.demo import compose_scenes
torch.set_num_threads(2)
images, labels = zip(*((scene.pixels, scene.label) for scene in compose_scenes(6)))
model = cl.ImageClassifier(codebook=cl.KMeansCodebook(50), device="cpu")

def train_and_predict(_):
    return model.fit(images, labels).predict(images).tolist()

expected = train_and_predict(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(train_and_predict, range(2)).get(60) == [expected] * 2
assert torch.get_num_threads() == 2
""")


def test_kernels_run_where_no_folder_is_writable_and_macos_never_loads_faiss():
    """Permissions do not bind root, so numba is told that every folder refuses it."""
    run("""
import sys, numpy as np, numba.core.caching as caching, sklearn.cluster, codebooklearn as cl
import codebooklearn.core.platforms as platforms, types

def refuse(self):
    raise PermissionError

for kind in vars(caching).values():
    if isinstance(kind, type) and "ensure_cache_path" in vars(kind):
        kind.ensure_cache_path = refuse
platforms.sys = types.SimpleNamespace(platform="darwin")

points = np.repeat([[0.0, 0], [9, 0], [0, 9]], 30, 0) + np.random.default_rng(0).random((90, 2))
for model in (cl.KMeansCodebook(12, device="cpu"), cl.MeanShift(3, device="cpu")):
    words = model.fit(points).predict(points).reshape(3, 30)
    assert sum(len(set(own)) for own in words) == len(np.unique(words))
assert len(np.unique(words)) == 3
assert "faiss" not in sys.modules
""")
