"""Networks of one architecture, run as a single call with their weights stacked."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap


def can_batch(networks: Sequence[nn.Module]) -> bool:
    """Recomputed activations and batch norm across ranks have no batched form."""
    modules = [module for network in networks for module in network.modules()]
    special = any(isinstance(m, nn.SyncBatchNorm) or getattr(m, "with_cp", False) for m in modules)
    alike = len({(repr(own), own.training) for own in networks}) == 1
    return len(networks) > 1 and alike and not special


def _stacked(tensors: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([own[name] for own in tensors]) for name in tensors[0]}


def run_together(networks: Sequence[nn.Module], inputs: Sequence[Tensor]) -> list[list[Tensor]]:
    """Each network's feature maps for its own input."""
    buffers = [dict(network.named_buffers()) for network in networks]
    state = _stacked([dict(network.named_parameters()) for network in networks]), _stacked(buffers)
    call = vmap(partial(functional_call, networks[0]), randomness="different")
    outputs = call(state, (torch.stack(list(inputs)),))
    if networks[0].training:  # batch norm has updated the stacked copies
        with torch.no_grad():
            for index, own in enumerate(buffers):
                for name, buffer in own.items():
                    buffer.copy_(state[1][name][index])
    return [[maps[index] for maps in outputs] for index in range(len(networks))]
