"""Codes of each sensor's edges, which match where two sensors see the same scene."""

import torch
from mmengine.model import BaseModule
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, pad, relu

STRIDE = 4
_WIDTH, _LENGTH = 24, 16
# Codes that are more alike than this cosine speak for one scene, and others against it.
_NEUTRAL = 0.3


def _edges(frames: Tensor) -> Tensor:
    """Differences of neighbours, relative to the frame's own, so that night looks like day."""
    padded = pad(frames, (0, 1, 0, 1), mode="replicate")
    steps = torch.cat([padded[..., 1:, :-1] - frames, padded[..., :-1, 1:] - frames], dim=1)
    steps = steps / (steps.abs().mean((1, 2, 3), keepdim=True) + 0.01)
    return (steps * (1 + steps.abs()).rsqrt()).contiguous(memory_format=torch.channels_last)


class Coder(BaseModule):
    """Five convolutions without biases, so a place with no edges has a code of 0, and no opinion.

    The weights are buffers. They are fitted apart from the model, and its optimiser never has them.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        first, wide = (_LENGTH, 2 * channels, 4, 4), (_WIDTH, _WIDTH, 3, 3)
        shapes = first, (_WIDTH, _LENGTH, 4, 4), wide, wide, (_LENGTH, _WIDTH, 1, 1)
        for index, shape in enumerate(shapes):
            self.register_buffer(f"kernel_{index}", torch.zeros(shape))

    def forward(self, frames: Tensor) -> Tensor:
        """``(N, 17, H/4, W/4)``: a vector no longer than 1 for each cell, and then its length."""
        first, second, near, far, last = self.buffers()
        x = relu(conv2d(_edges(frames), first, stride=2, padding=1))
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


def around(values: Tensor, side: int) -> Tensor:
    """The mean over a square around each cell. It fades at the border, where it has fewer cells."""

    def mean(planes: Tensor) -> Tensor:
        rows = avg_pool2d(planes, (1, side), 1, (0, side // 2))
        return avg_pool2d(rows, (side, 1), 1, (side // 2, 0))

    return mean(values) * mean(torch.ones_like(values[:, :1])).rsqrt()
