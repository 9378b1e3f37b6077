"""Making coarse probabilities follow the edges of a photo."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

from codebooklearn.localization.colours import opponent_colours

_FIELD_SIDE = 40  # the number of nodes along the longer side; every pair of them interacts
_FIELD_ROUNDS, _FIELD_WEIGHT = 5, 8.0
_FIELD_COLOUR = 3.0  # the difference in colour over which two nodes' pull on each other fades
_ENLARGING_COLOUR, _ENLARGING_REACH = 3.0, 2


def follow_edges(chances: Tensor, pixels: Tensor, reach: float) -> Tensor:
    """Turn labels x rows x columns into probabilities for each of the uint8 RGB `pixels`.

    Mean-field inference in a fully connected random field (Krähenbühl and Koltun 2011) makes places
    agree that have similar colours and are within about `reach`, a share of the longer side. It
    runs on a coarse grid, and the pixels then take their labels from nearby nodes of their own
    colour (joint bilateral upsampling, Kopf et al. 2007).
    """
    fine = opponent_colours(pixels)
    shape = [max(1, round(_FIELD_SIDE * side / max(fine.shape[1:]))) for side in fine.shape[1:]]
    coarse = adaptive_avg_pool2d(fine, (shape[0], shape[1]))
    steps = [torch.arange(side, device=fine.device) / (_FIELD_SIDE * reach) for side in shape]
    nodes = torch.cat([coarse.flatten(1).T / _FIELD_COLOUR, torch.cartesian_prod(*steps)], dim=1)
    halves = nodes.square().sum(1) / 2
    pulls = torch.addmm(-halves, nodes, nodes.T).sub_(halves[:, None]).clamp_(min=-30).exp_()
    scales = _FIELD_WEIGHT / pulls.sum(0)

    logits = enlarged(chances.clamp(min=1e-12).log(), shape).flatten(1)
    beliefs = logits.softmax(0)
    for _ in range(_FIELD_ROUNDS):
        beliefs = (logits + beliefs @ pulls * scales).softmax(0)
    return _guided(beliefs.view(-1, *shape), coarse, fine)


def enlarged(maps: Tensor, shape: list[int]) -> Tensor:
    resized: Tensor = interpolate(maps[None], shape, mode="bilinear")[0]
    return resized


def _guided(beliefs: Tensor, coarse: Tensor, fine: Tensor) -> Tensor:
    """Give each pixel the mean belief of the nodes around it, weighted by nearness and colour."""
    width = 2 * _ENLARGING_REACH + 1
    offsets = torch.arange(width, device=fine.device)[:, None]

    def around(n_pixels: int, n_nodes: int) -> tuple[Tensor, Tensor]:
        """For each of a window's offsets and each pixel: a padded node, and its log weight."""
        places = (torch.arange(n_pixels, device=fine.device) + 0.5) * (n_nodes / n_pixels)
        nodes = places.long() + offsets
        return nodes, -0.5 * (nodes + 0.5 - _ENLARGING_REACH - places).square()

    (rows, down), (columns, across) = map(around, fine.shape[1:], coarse.shape[1:])
    padded = pad(torch.cat([coarse, beliefs]), [_ENLARGING_REACH] * 4, mode="replicate")
    # Its shape is (channels, offsets down, height, offsets across, width).
    windows = padded[:, :, columns][:, rows]
    differences = (windows[:3] - fine[:, None, :, None]).square_().sum(0)
    logits = down[:, :, None, None] + across - differences / (2 * _ENLARGING_COLOUR**2)
    weights = (logits - logits.amax((0, 2), keepdim=True)).clamp_(min=-30).exp_()
    return (windows[3:] * weights).sum((1, 3)) / weights.sum((0, 2))
