"""Folding batch norm into the convolution before it, for as long as the weights stay put."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.fusion import fuse_conv_bn_weights

# The hosts' residual blocks, where `convN` feeds `normN` and nothing else.
_RESIDUAL = ("ResNet", "ResNetV1c", "ResNetV1d", "BasicBlock", "Bottleneck")


def _neighbours(module: nn.Module) -> Iterator[tuple[Any, Any]]:
    kind = type(module)
    if kind is nn.Sequential:
        yield from pairwise(module.children())
    elif kind is ConvModule and module.order == ("conv", "norm", "act"):
        yield module.conv, module.norm
    elif kind.__name__ in _RESIDUAL and kind.__module__.endswith(".backbones.resnet"):
        for n in (1, 2, 3):
            yield getattr(module, f"conv{n}", None), getattr(module, f"norm{n}", None)


def _foldable(conv: Any, norm: Any) -> bool:
    plain_conv = type(conv) is nn.Conv2d and not conv._forward_pre_hooks
    plain_norm = type(norm).forward in (_BatchNorm.forward, nn.SyncBatchNorm.forward)
    return plain_conv and plain_norm and norm.track_running_stats


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


@torch.no_grad()
def fold_batch_norm(model: nn.Module, dtype: torch.dtype | None = None) -> Callable[[], None]:
    """Speed up a model in eval mode, and return the function that undoes it.

    Only ``forward`` methods are replaced, so the state dict stays as it is.

    Args:
        dtype: The type that autocast will convolve in, so that it need not cast at every call.
    """
    kept = {
        m
        for part in model.modules()
        if getattr(part, "keep_unfolded", False)
        for m in part.modules()
    }
    pairs = [
        p
        for m in model.modules()
        if m not in kept
        for p in _neighbours(m)
        if p[1] and _foldable(*p)
    ]
    for conv, norm in pairs:
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        weight, bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        conv.forward = partial(
            conv._conv_forward,
            weight=weight.detach().to(dtype=dtype, memory_format=torch.channels_last),
            bias=bias.detach().to(dtype=dtype),
        )
        norm.forward = _unchanged

    def undo() -> None:
        for conv, norm in pairs:
            del conv.forward, norm.forward

    return undo
