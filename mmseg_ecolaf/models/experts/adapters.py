"""Low-rank changes to a frozen network's weights (Hu et al., LoRA, ICLR 2022)."""

import math
import re

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ...errors import InputError

_ATTENTION = re.compile(r"attn|attention")


def _adapted_weights(backbone: nn.Module) -> dict[str, nn.Parameter]:
    """The attention's matrices; without attention, all matrices and 1 x 1 convolutions."""
    matrices = {
        name: weight
        for name, weight in backbone.named_parameters()
        if name.endswith("weight") and weight.ndim > 1 and math.prod(weight.shape[2:]) == 1
    }
    return {name: w for name, w in matrices.items() if _ATTENTION.search(name)} or matrices


@torch.enable_grad()
def _reaching_the_output(
    backbone: nn.Module, weights: dict[str, nn.Parameter], probe: Tensor
) -> dict[str, nn.Parameter]:
    """Blocks after the last map get no gradient, and DDP would wait for one."""
    traced = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    total = torch.stack([x.sum() for x in functional_call(backbone, traced, (probe,))]).sum()
    gradients = torch.autograd.grad(total, list(traced.values()), allow_unused=True)
    return {name: weights[name] for name, g in zip(traced, gradients, strict=True) if g is not None}


class Adapter(nn.Module):
    """One sensor's changes. They start at zero, and the backbone's own weights stay as they are."""

    def __init__(self, backbone: nn.Module, rank: int, probe: Tensor) -> None:
        super().__init__()
        weights = _adapted_weights(backbone)
        if not weights or any(getattr(m, "with_cp", False) for m in backbone.modules()):
            raise InputError(
                "Adapters need a backbone with linear layers or 1 x 1 convolutions, and without "
                "`with_cp`. Set model.experts.adapter_rank=0, or change the backbone."
            )
        weights = _reaching_the_output(backbone, weights, probe)
        self.names = list(weights)
        shapes = [weight.shape[:2] for weight in weights.values()]
        self.down = nn.ParameterList(torch.randn(rank, n) / math.sqrt(n) for _, n in shapes)
        self.up = nn.ParameterList(torch.zeros(n, rank) for n, _ in shapes)

    def forward(self, backbone: nn.Module, frames: Tensor) -> tuple[Tensor, ...]:
        weights = {}
        for name, up, down in zip(self.names, self.up, self.down, strict=True):
            weight = backbone.get_parameter(name)
            weights[name] = weight + (up @ down).view_as(weight)
        return functional_call(backbone, weights, (frames,))
