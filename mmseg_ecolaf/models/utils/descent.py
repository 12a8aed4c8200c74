"""Fitting a few weights apart from the model's own optimiser."""

from collections.abc import Callable, Iterable

import torch
from mmengine.dist import all_reduce
from torch import Tensor


@torch.enable_grad()
def descend(
    weights: Iterable[Tensor],
    loss: Callable[[], Tensor],
    steps: int,
    rate: float,
    decay: float = 0.0,
    across_ranks: bool = False,
) -> None:
    """Take AdamW steps on ``weights``, which need no gradient before or afterwards."""
    weights = [weight.requires_grad_(True) for weight in weights]
    optimizer = torch.optim.AdamW(weights, weight_decay=decay)
    for step in range(steps):
        # The rate rises for a tenth of the steps, and then falls to 0.
        optimizer.param_groups[0]["lr"] = rate * min(10 * (step + 1), steps - step) / steps
        loss().backward()
        for weight in weights if across_ranks else ():
            all_reduce(weight.grad, "mean")
        optimizer.step()
        optimizer.zero_grad()
    for weight in weights:
        weight.requires_grad_(False)
