"""Leaving pretrained weights out, and refusing those of another network."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import nn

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
    if str(kept.get("type")).lower().endswith("timmbackbone"):  # these download by default
        kept["pretrained"] = False
    if isinstance(kept.get("model_name"), str):  # timm knows its own models without the hub
        kept["model_name"] = re.sub("^hf[-_]hub:timm/", "", kept["model_name"])
    return kept


def has_pretrained(module: nn.Module) -> bool:
    return bool(_pretrained_source(getattr(module, "init_cfg", None)))


def check_match(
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
                check = partial(check_match, source)
                hooks.enter_context(part.register_load_state_dict_pre_hook(check))
        yield
