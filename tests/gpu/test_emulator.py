"""The emulator refuses what CUDA refuses, and counts what a GPU would be asked to do."""

import pytest
import torch

from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.threads import map_threads
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.matvec import matvec
from codebooklearn.kernels.variants import using
from tests.emulator import H100, T4, Card, emulated

pytestmark = pytest.mark.usefixtures("emulator")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda on_gpu, on_host: on_gpu + on_host,
        lambda on_gpu, on_host: on_gpu[:2] + on_gpu.to("cuda:1")[:2],
        lambda on_gpu, on_host: torch.cat([on_gpu, on_host]),
        lambda on_gpu, on_host: on_host[on_gpu.long()],
        lambda on_gpu, on_host: on_gpu.numpy(),
        lambda on_gpu, on_host: on_gpu.long() @ on_gpu.long(),
        lambda on_gpu, on_host: list(map_threads(on_gpu.add, [on_host] * 2)),
    ],
)
def test_mistakes_are_errors(mistake):
    with emulated(T4, T4), pytest.raises((RuntimeError, TypeError), match=r"device|numpy|CUDA"):
        mistake(torch.ones(3, device="cuda"), torch.ones(3))


def test_traffic_is_counted():
    with emulated(T4) as gpu:
        queued = to_device(torch.ones(256), torch.device("cuda"))
        doubled = (queued * 2)[10:]
        assert (gpu.counts.launches, gpu.counts.uploads, gpu.counts.waits) == (1, 1, 0)
        assert torch.ones(256).cuda().is_cuda
        assert doubled.nonzero().cpu().is_cpu
        assert (gpu.counts.uploaded_bytes, gpu.counts.downloads, gpu.counts.waits) == (2048, 1, 3)


def test_memory_runs_out_and_is_given_back():
    with emulated(Card("tiny", (8, 6), 2**-10)) as gpu:
        held = torch.empty(200_000, device="cuda")
        assert held.cpu().isnan().all()
        with pytest.raises(torch.OutOfMemoryError):
            held + 1
        del held
        assert (gpu.used_bytes, gpu.counts.peak_bytes) == ([0], 800_000)


def test_convolutions_use_tf32_as_cudnn_does():
    value = torch.full((1, 1, 1), 1 + 2**-13)
    with emulated(H100):
        assert torch.conv1d(value.cuda(), value.cuda()).item() == 1


def test_a_kernel_cannot_read_out_of_bounds():
    rows = SparseRows(torch.tensor([0, 1]), torch.tensor([10**9]).int(), torch.ones(1), 4)
    with emulated(H100), using("cuda"), pytest.raises(Exception, match="illegal memory access"):
        matvec(rows.to(torch.device("cuda", 0)), torch.ones(4, device="cuda"))
