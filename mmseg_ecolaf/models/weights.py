"""Fitting a backbone and its pretrained weights to a sensor's channels."""

import math
from collections.abc import Mapping
from inspect import signature
from typing import Any

from mmengine.registry import MODELS
from torch import Tensor, nn

from ..errors import InputError


def without_pretrained(config: Any) -> Any:
    """A copy of a config in which nothing loads weights."""
    if isinstance(config, list | tuple):
        return type(config)(without_pretrained(item) for item in config)
    if not isinstance(config, Mapping):
        return config
    kept = {}
    for key, value in config.items():
        steps = value if isinstance(value, list | tuple) else [value]
        loads = key == "init_cfg" and any("Pretrained" in str(s.get("type")) for s in steps if s)
        if not loads and key not in ("pretrained", "checkpoint_path"):
            kept[key] = without_pretrained(value)
    return kept


def repeat_channels(tensor: Tensor, width: int) -> Tensor:
    """Cycle through the channels of ``(N, C, H, W)`` until there are ``width``."""
    channels = tensor.shape[1]
    if channels == width:
        return tensor
    return tensor.repeat(1, math.ceil(width / channels), 1, 1)[:, :width]


def fit_backbone(config: Mapping[str, Any], channels: int) -> tuple[dict[str, Any], int]:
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


def accept_rgb_weights(backbone: nn.Module, width: int) -> None:
    """Let the input convolutions of a ``width``-channel backbone load weights made for RGB."""
    for module in backbone.modules() if width != 3 else ():
        if isinstance(module, nn.Conv2d) and module.in_channels == width and module.groups == 1:
            module.register_load_state_dict_pre_hook(_spread_stem)
