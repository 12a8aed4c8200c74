"""How common each class is, counted from the training labels as they pass."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

# A class that is rarer than this, or has not been seen yet, counts as this common.
_RAREST = 1e-5
# Weighting each class by this power of its share finds rare classes. At 0 they are missed, and at
# 1 they are found everywhere.
BALANCE = 1 / 3


def label_shares(label: Tensor, classes: int, grid: torch.Size, ignore: int) -> Tensor:
    """``(N, K, h, w)``: each class's share of each cell, from four labels ``(N, H, W)`` in it."""
    per_side = 2 if label.shape[1] >= 2 * grid[0] else 1
    size = [per_side * length for length in grid]
    sampled = interpolate(label[:, None].float(), size, mode="nearest-exact").long()
    index = nn.functional.pixel_unshuffle(sampled.where(sampled != ignore, classes), per_side)
    counts = torch.zeros(len(label), classes + 1, *grid, device=label.device)
    return counts.scatter_add_(1, index, counts.new_full((), per_side**-2).expand_as(index))[:, :-1]


class ClassShares(nn.Module):
    """Calling it gives each class's share ``(K,)``. Before any labels, all are equal."""

    total: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros(classes))

    @torch.no_grad()
    def add(self, amounts: Tensor) -> None:
        """Count a batch that has ``amounts (K,)`` of each class."""
        if self.training:
            self.total += amounts / amounts.sum().clamp_min(1)

    def forward(self) -> Tensor:
        return (self.total / self.total.sum().clamp_min(1e-12)).clamp_min(_RAREST)
