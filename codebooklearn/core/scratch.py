"""Results that outgrow memory are written to the temporary folder, and mapped back from there."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.memory import holding_budget, joined


def gathered(parts: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    """The first vectors of all parts end to end, then the second ones, and so on.

    Past the budget, they lie in nameless files, which vanish with the tensors or the process.
    Those on a GPU stay there.
    """
    held: list[Sequence[Tensor]] = []
    files: list[IO[bytes]] = []
    n_bytes = 0
    with ExitStack() as stack:
        for part in parts:
            held.append(part)
            n_bytes += sum(vector.nbytes for vector in part)
            if part[0].is_cpu and n_bytes > holding_budget(part[0].device):
                files = files or [stack.enter_context(TemporaryFile()) for _ in part]
                for file, vectors in zip(files, zip(*held, strict=True), strict=True):
                    file.writelines(vector.contiguous().numpy().data for vector in vectors)
                held.clear()
        if files:
            return [_mapped(file, like) for file, like in zip(files, part, strict=True)]
    return [joined(list(vectors)) for vectors in zip(*held, strict=True)]


def _mapped(file: IO[bytes], like: Tensor) -> Tensor:
    if not file.tell():  # an empty file cannot be mapped
        return like
    file.flush()
    return torch.from_numpy(np.memmap(file, like.numpy().dtype, "r+"))
