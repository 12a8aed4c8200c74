"""Fitting a backbone and its pretrained weights to a sensor's channels."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from inspect import signature
from typing import Any

from mmengine.registry import MODELS
from torch import Tensor, nn

from ...errors import InputError

# The weights of a shallower network of the same family match about half.
_LEAST_MATCH = 0.75


def _pretrained_source(init_cfg: Any) -> Any:
    steps = init_cfg if isinstance(init_cfg, list | tuple) else [init_cfg]
    loading = (s for s in steps if isinstance(s, Mapping) and "Pretrained" in str(s.get("type")))
    return next((step.get("checkpoint") for step in loading), None)


def without_pretrained(config: Any) -> Any:
    """A copy of a config in which nothing loads weights."""
    if isinstance(config, list | tuple):
        return type(config)(without_pretrained(item) for item in config)
    if not isinstance(config, Mapping):
        return config
    kept: dict[str, Any] = {}
    for key, value in config.items():
        if key == "pretrained" and isinstance(value, bool):
            kept[key] = False
        elif key not in ("pretrained", "checkpoint_path") and not (
            key == "init_cfg" and _pretrained_source(value)
        ):
            kept[key] = without_pretrained(value)
    if str(kept.get("type")).endswith("TIMMBackbone"):  # MMSeg's downloads by default
        kept["pretrained"] = False
    if isinstance(kept.get("model_name"), str):  # timm knows its own models without the hub
        kept["model_name"] = re.sub("^hf[-_]hub:timm/", "", kept["model_name"])
    return kept


def has_pretrained(module: nn.Module) -> bool:
    return bool(_pretrained_source(getattr(module, "init_cfg", None)))


def _check_match(
    source: str, module: nn.Module, state_dict: Mapping[str, Any], prefix: str, *_: Any
) -> None:
    own = dict(module.named_parameters())
    # Only the first axis must fit: the host resizes position embeddings, and we spread the stem.
    found = {key: state_dict[prefix + key] for key in own if prefix + key in state_dict}
    fitting = [k for k, v in found.items() if v.shape[:1] == own[k].shape[:1]]
    share = sum(own[key].numel() for key in fitting) / max(sum(p.numel() for p in own.values()), 1)
    if own and share < _LEAST_MATCH:
        lacking = next(key for key in own if key not in fitting)
        raise InputError(
            f"{source} holds only {share:.0%} of the weights of {type(module).__name__}: nothing "
            f"there fits '{lacking}', and its keys are like '{next(iter(state_dict), '')}'. "
            "Use weights made for this backbone, or give `prefix` in its `init_cfg`."
        )


@contextmanager
def auditing_pretrained(model: nn.Module) -> Iterator[None]:
    """Refuse pretrained weights that match few of a part's keys. The host would only warn."""
    with ExitStack() as hooks:
        for part in model.modules():
            named = getattr(part, "pretrained", None)
            source = _pretrained_source(getattr(part, "init_cfg", None))
            if source := source or (named if isinstance(named, str) else None):
                check = partial(_check_match, source)
                hooks.enter_context(part.register_load_state_dict_pre_hook(check))
        yield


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
