"""Fitting a stock backbone, and its pretrained weights, to a sensor's channels."""

import math
from collections.abc import Mapping
from functools import partial
from inspect import signature
from typing import Any

import torch
from mmcv.cnn.bricks.transformer import MultiheadAttention
from mmengine.registry import MODELS
from torch import Tensor, nn

from ...errors import InputError


def repeat_channels(tensor: Tensor, width: int) -> Tensor:
    """Cycle through the channels of ``(N, C, H, W)`` until there are ``width``."""
    channels = tensor.shape[1]
    if channels == width:
        return tensor
    return tensor.repeat(1, math.ceil(width / channels), 1, 1)[:, :width]


def widened(config: Mapping[str, Any], channels: int) -> tuple[dict[str, Any], int]:
    """A backbone's config that takes at least ``channels`` channels, and how many it takes."""
    width = config.get("in_channels", 3)
    if not isinstance(width, int):
        raise InputError(f"A backbone's `in_channels` must be a number, not {width}.")
    if channels <= width:
        return dict(config), width
    with MODELS.switch_scope_and_registry(config.get("_scope_")) as registry:
        built = registry.get(config["type"]) if isinstance(config["type"], str) else config["type"]
    if built is not None and not {"in_channels", "kwargs"} & set(signature(built).parameters):
        raise InputError(
            f"{built.__name__} takes only {width} channels, and a sensor has {channels}. Give that "
            "sensor another backbone in `model.overrides`, or split it into several sensors."
        )
    return {**config, "in_channels": channels}, channels


def _spread_stem(conv: nn.Conv2d, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    weight = state_dict.get(prefix + "weight")
    if weight is not None and weight.shape[1] == 3:
        # Scaled so that a grey picture excites the filters about as strongly as before.
        spread = repeat_channels(weight, conv.in_channels) * (3 / conv.in_channels)
        state_dict[prefix + "weight"] = spread


def _fastest_layout(network: nn.Module) -> torch.memory_format:
    """Channels-last, in which convolutions run faster on CPUs and GPUs, wherever it is safe.

    In that layout, oneDNN overruns a buffer in the backward pass of a strided 1 x 1 convolution
    with fewer inputs than a vector register holds: github.com/uxlfoundation/oneDNN/issues/6035.
    """
    unsafe = any(
        conv.kernel_size == (1, 1) and max(conv.stride) > 1 and conv.weight.shape[1] < 16
        for conv in network.modules()
        if isinstance(conv, nn.Conv2d)
    )
    return torch.contiguous_format if unsafe else torch.channels_last


def _fitted(width: int, layout: torch.memory_format, _: nn.Module, args: Any) -> tuple[Tensor]:
    return (repeat_channels(args[0], width).contiguous(memory_format=layout),)


def _without_weights(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The host discards the attention weights, and asking for them rules out the fused kernel."""
    return args, {"need_weights": False, **kwargs}


def fit_input(
    network: nn.Module, backbone: nn.Module, width: int, standard_layout: bool = False
) -> None:
    """Let the ``backbone`` of ``network``, built for ``width`` channels, take any fewer.

    It also loads weights that were made for RGB, and runs in the fastest layout unless it is to
    keep the standard one.
    """
    layout = torch.contiguous_format if standard_layout else _fastest_layout(network)
    backbone.register_forward_pre_hook(partial(_fitted, width, layout))
    vars(backbone)["input_width"] = width
    for module in backbone.modules() if width != 3 else ():
        if isinstance(module, nn.Conv2d) and module.in_channels == width and module.groups == 1:
            module.register_load_state_dict_pre_hook(_spread_stem)
    for module in network.modules():
        if isinstance(module, MultiheadAttention):
            module.attn.register_forward_pre_hook(_without_weights, with_kwargs=True)
