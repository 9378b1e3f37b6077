"""A network's linear layer."""

from torch import Tensor, addmm

from codebooklearn.kernels.dispatch import primitive
from codebooklearn.kernels.nearest import Vectors


@primitive
def linear(inputs: Tensor, weights: Vectors, biases: Tensor) -> Tensor:
    """inputs @ weightsᵀ + biases. Variants may round each row to about 1e-4 of its length."""
    return addmm(biases, inputs, weights.vectors.T)
