"""An emulated GPU, which runs the real `device="cuda"` path on the CPU under CUDA's rules.

    with emulated(H100) as gpu:
        cl.DenseSIFT(device="cuda").transform(photos)
    print(gpu.counts)

It shows wrong answers, mixed devices and wasteful traffic. It says nothing about speed, and it does
not exercise cuBLAS, cuDNN or NCCL.
"""

from tests.emulator.cards import EIGHT_GB, H100, T4, TOO_OLD, Card
from tests.emulator.gpu import Counts, Gpu
from tests.emulator.machine import emulated

__all__ = ["EIGHT_GB", "H100", "T4", "TOO_OLD", "Card", "Counts", "Gpu", "emulated"]
