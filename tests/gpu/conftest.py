from importlib.util import find_spec

import pytest
import torch


@pytest.fixture(scope="module")
def emulator():
    # Triton cannot compile once it has interpreted, and the other tests need it to on a real GPU.
    if torch.cuda.is_available():
        pytest.skip("with a real GPU, nothing is emulated")
    if not find_spec("triton"):
        pytest.skip("Triton has no wheel for this platform")


@pytest.fixture(scope="session")
def thumbnails(scenes):
    """Twelve scenes of mixed sizes, small enough for Triton's interpreter."""
    return [
        scene.pixels[::4, ::4][: 48 - n % 3 * 5, n % 4 * 3 :] for n, scene in enumerate(scenes[:12])
    ]
