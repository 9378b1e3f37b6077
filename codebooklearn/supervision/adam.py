"""Adam (Kingma and Ba 2015), for gradients that are derived by hand.

Autograd is not used for two reasons. On a GPU, its gradient of an indexed tensor is summed in an
order that differs between runs, and it is switched off wherever a caller has turned it off.
"""

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.99
_WARM_UP = 10


class Adam:
    """Moves `values` in place. The rate rises for ten steps, then falls to 0 at `n_steps`."""

    def __init__(self, values: Tensor, rate: float, n_steps: int, decay: float = 0) -> None:
        self.values, self.rate, self.n_steps, self.decay = values, rate, n_steps, decay
        self.mean, self.mean_square = torch.zeros_like(values), torch.zeros_like(values)
        self.n_taken = 0

    def step(self, gradient: Tensor) -> None:
        rate = self.rate * min((self.n_taken + 1) / _WARM_UP, 1 - self.n_taken / self.n_steps)
        self.n_taken += 1
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.mean_square.lerp_(gradient.square(), 1 - _MEMORY)
        spread = (self.mean_square / (1 - _MEMORY**self.n_taken)).sqrt_().add_(1e-8)
        self.values.mul_(1 - rate * self.decay)
        self.values.addcdiv_(self.mean, spread, value=-rate / (1 - _MOMENTUM**self.n_taken))
