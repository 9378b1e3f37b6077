"""Descriptors projected onto some axes, with further columns appended."""

import torch
from torch import Tensor

from codebooklearn.core.memory import in_chunks
from codebooklearn.kernels.dispatch import primitive


@primitive
def project(descriptors: Tensor, centre: Tensor, axes: Tensor, appended: Tensor) -> Tensor:
    """The float32 rows [(descriptor - centre) @ axes, appended], centred in `centre`'s type."""

    def projected(rows: slice) -> Tensor:
        return torch.cat([(descriptors[rows] - centre).float() @ axes, appended[rows]], dim=1)

    return in_chunks(projected, len(descriptors), 16 * descriptors.shape[1], descriptors.device)
