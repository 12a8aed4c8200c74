"""Codes of each sensor's edges, which match where two sensors see the same scene."""

from collections.abc import Callable
from itertools import combinations

import torch
from mmengine.model import BaseModule
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, pad, relu

STRIDE = 4
# In cells: the largest shift that is looked for, and the side of a region.
_REACH, _REGION = 7, 15
_WIDTH, _LENGTH = 24, 16
# Codes that are more alike than this cosine speak for one scene, and others against it.
_NEUTRAL = 0.3


def edges(frames: Tensor) -> Tensor:
    """Differences of neighbours, relative to the frame's own, so that night looks like day."""
    down, across = frames[:, :, 1:] - frames[:, :, :-1], frames[..., 1:] - frames[..., :-1]
    steps = torch.cat([pad(down, (0, 0, 0, 1)), pad(across, (0, 1))], dim=1)
    # In place, because new memory of this size costs a CPU more than the arithmetic does.
    sizes = steps.abs()
    usual = sizes.mean((1, 2, 3), keepdim=True) + 0.01
    steps.mul_(sizes.add_(usual).mul_(usual).rsqrt_())
    return steps.contiguous(memory_format=torch.channels_last)


class Coder(BaseModule):
    """Five convolutions without biases, so a place with no edges has a code of 0, and no opinion.

    The weights are buffers. They are fitted apart from the model, and its optimiser never has them.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        first, wide = (_LENGTH, 2 * channels, 4, 4), (_WIDTH, _WIDTH, 3, 3)
        shapes = first, (_WIDTH, _LENGTH, 4, 4), wide, wide, (_LENGTH, _WIDTH, 1, 1)
        for index, shape in enumerate(shapes):
            self.register_buffer(f"kernel_{index}", torch.zeros(shape))

    def forward(self, frames: Tensor) -> Tensor:
        """``(N, 17, H/4, W/4)``: a vector no longer than 1 for each cell, and then its length."""
        first, second, near, far, last = self.buffers()
        x = relu(conv2d(edges(frames), first, stride=2, padding=1))
        x = relu(conv2d(x, second, stride=2, padding=1))
        x = x + relu(conv2d(x, near, padding=1))
        vectors = conv2d(x + relu(conv2d(x, far, padding=2, dilation=2)), last).contiguous()
        squares = vectors.square().sum(1, keepdim=True)
        return torch.cat([vectors, (squares + 1e-12).sqrt()], dim=1) * (1 + squares).rsqrt()


def probe(codes: Tensor) -> Tensor:
    """What to multiply another sensor's codes by, so that their sum is the evidence."""
    return torch.cat([codes[:, :-1], -_NEUTRAL * codes[:, -1:]], dim=1)


def evidence(first: Tensor, second: Tensor) -> Tensor:
    """``(N, 1, h, w)``: above 0 where two sensors agree, below where they do not, else 0."""
    return (probe(first) * second).sum(1, keepdim=True)


def evidence_by_shift(first: Tensor, second: Tensor, reach: int) -> Tensor:
    """The mean evidence ``(N, S, S)`` for each shift of ``second``, up to ``reach`` cells."""
    (height, width), steps = first.shape[2:], range(2 * reach + 1)
    rows, columns = pad(probe(first), (0, 0, reach, reach)), pad(second, (reach, reach))
    # One is moved along the rows and the other along the columns, so one product has every pair.
    down = torch.stack([rows.narrow(2, n, height) for n in reversed(steps)], dim=1)
    across = torch.stack([columns.narrow(3, n, width) for n in steps], dim=1)
    distance = (torch.arange(len(steps), device=first.device) - reach).abs()
    # A sliver of overlap counts as half the frame, or its chance matches would win.
    shared = [(1 - distance / length).clamp_min(0.5) * length for length in (height, width)]
    return down.flatten(2) @ across.flatten(2).transpose(1, 2) / (shared[0][:, None] * shared[1])


def _pairwise(codes: Tensor, measure: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """From ``(N, M, 17, h, w)`` to ``(N, M, M, ...)``, with zeros but above the diagonal."""
    sensors = range(codes.shape[1])
    pairs = {(i, j): measure(codes[:, i], codes[:, j]) for i, j in combinations(sensors, 2)}
    zeros = torch.zeros_like(pairs[0, 1])
    entries = [pairs.get((i, j), zeros) for i in sensors for j in sensors]
    return torch.stack(entries, dim=1).unflatten(1, (len(sensors), len(sensors)))


def evidence_maps(codes: Tensor) -> Tensor:
    """``(N, M, M, h, w)``: each pair's evidence in each cell."""
    upper = _pairwise(codes, lambda first, second: evidence(first, second)[:, 0])
    return upper + upper.transpose(1, 2)


def surfaces_of(codes: Tensor, reach: int = _REACH) -> Tensor:
    """``(N, M, M, S, S)``: the evidence for each shift of the second sensor against the first."""
    upper = _pairwise(codes, lambda first, second: evidence_by_shift(first, second, reach))
    return upper + upper.transpose(1, 2).flip(3, 4)


def regions_of(maps: Tensor) -> Tensor:
    """The mean over a square around each cell. It fades at the border, where it has fewer cells."""

    def mean(planes: Tensor) -> Tensor:
        rows = avg_pool2d(planes, (1, _REGION), 1, (0, _REGION // 2))
        return avg_pool2d(rows, (_REGION, 1), 1, (_REGION // 2, 0))

    planes = maps.flatten(1, 2)
    regions = mean(planes) * mean(torch.ones_like(planes[:, :1])).rsqrt()
    return regions.unflatten(1, maps.shape[1:3])
