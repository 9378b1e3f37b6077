"""Timing, peak memory, and the row that a benchmark gives."""

import contextlib
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from codebooklearn.core.arrays import as_numpy
from codebooklearn.kernels.variants import using

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
Work = Callable[[], Any]

_MOST_RUNS = 7
patience = ContextVar("patience", default=2.0)
"""The seconds for which work is repeated."""


@dataclass
class Row:
    """`seconds` is by device, `peers` by name; a peer that is not installed is None."""

    stage: str
    input: str
    seconds: dict[str, float] = field(default_factory=dict)
    peers: dict[str, float | None] = field(default_factory=dict)
    peak_gb: dict[str, float] = field(default_factory=dict)
    limit_share: dict[str, float] = field(default_factory=dict)
    device_difference: float | None = None
    notes: dict[str, Any] = field(default_factory=dict)

    def ours(
        self,
        prepare: Callable[[str], Work],
        flops: float = 0,
        moved: float = 0,
        plain: bool = False,
        compare: bool = True,
        devices: Sequence[str] = DEVICES,
        least_runs: int = 1,
    ) -> Any:
        """Time `prepare(device)()` on each device, and give the CPU's result.

        `flops` and bytes `moved` are those of the textbook algorithm. With `plain`, the GPU is also
        timed without its Triton kernels.
        """
        results = {}
        for device in devices:
            work = prepare(device)
            _reset_peak(device)
            self.seconds[device], results[device] = timed(work, least_runs)
            self.peak_gb[device] = _peak_gb(device)
            if flops or moved:
                most_flops, most_bytes = limits(device)
                self.limit_share[device] = (
                    max(flops / most_flops, moved / most_bytes) / self.seconds[device]
                )
            if plain and device == "cuda":
                with using("plain"):
                    self.seconds["cuda, plain torch"] = timed(work)[0]
        if compare and len(results) > 1:
            self.device_difference = difference(results["cpu"], results["cuda"])
        return results.get("cpu")

    def with_rate(self, n_items: int, name: str) -> Self:
        self.notes[f"{name} a second on CUDA"] = f"{n_items / self.seconds['cuda']:,.0f}"
        return self

    def peer(self, name: str, prepare: Callable[[], Work]) -> Any:
        try:
            work = prepare()
        except ImportError:
            self.peers[name] = None
            return None
        self.peers[name], result = timed(work)
        return result


def needs_gpu(benchmark: Callable[[Any], Iterator[Row]]) -> Callable[[Any], Iterator[Row]]:
    return wraps(benchmark)(lambda inputs: benchmark(inputs) if "cuda" in DEVICES else iter(()))


def timed(work: Work, least_runs: int = 1) -> tuple[float, Any]:
    """The median of up to seven runs after a warm-up. Long work is run `least_runs` times."""
    times: list[float] = []
    while len(times) < 2 or (len(times) <= _MOST_RUNS and sum(times[1:]) < patience.get()):
        start = time.perf_counter()
        result = work()
        if "cuda" in DEVICES:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        if times[0] > 4 * patience.get() and len(times) == least_runs:
            return times[-1], result
    return statistics.median(times[1:]), result


def difference(ours: Any, theirs: Any) -> float | None:
    """The share of ids that differ, or the largest difference of floats over their peak."""
    is_array = isinstance(ours, np.ndarray | torch.Tensor | float)
    if not is_array or np.shape(ours) != np.shape(theirs):
        return None
    ours, theirs = as_numpy(ours), as_numpy(theirs)
    if ours.dtype.kind == "f":
        return float(np.abs(ours - theirs).max() / np.abs(ours).max())
    return float(np.mean(ours != theirs))


@cache
def limits(device: str) -> tuple[float, float]:
    """Flops and bytes a second, as reached in a large float32 product and a large copy."""
    side = 8192 if device == "cuda" else 1536
    matrix, source = torch.ones(side, side, device=device), torch.ones(2**25, device=device)
    target = torch.empty_like(source)
    product, copy = (
        timed(work)[0] for work in (lambda: matrix @ matrix, lambda: target.copy_(source))
    )
    return 2 * side**3 / product, 2 * source.nbytes / copy


def _reset_peak(device: str) -> None:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _peak_gb(device: str) -> float:
    """The GPU's tensors or, on Linux, the whole process."""
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    return gigabytes_of("VmHWM", os.getpid())


def gigabytes_of(kind: str, process: int) -> float:
    """A line of Linux's account of a process's memory; NaN where there is none."""
    with contextlib.suppress(OSError, IndexError):
        status = Path(f"/proc/{process}/status").read_text()
        return 1024 * int(re.findall(rf"{kind}:\s*(\d+)", status)[0]) / 1e9
    return float("nan")
