"""Building the experts stage from a model's arguments."""

from collections.abc import Mapping
from typing import Any

from mmengine.registry import MODELS

from ...errors import InputError
from ...sensors import Modalities
from ..utils.weights import without_pretrained
from .base import Experts, Parts, WrapHead


def build_experts(
    modalities: Modalities,
    settings: Mapping[str, Any] | None,
    parts: Parts,
    overrides: Mapping[str, Parts] | None,
    from_scratch: bool,
    wrap_head: WrapHead,
) -> Experts:
    """``settings`` is ``model.experts``, and ``parts`` may hold None for those that are absent."""
    modalities.select(overrides)
    given = {"parts": {k: v for k, v in parts.items() if v}, "overrides": overrides or {}}
    shared = {"modalities": list(modalities), "wrap_head": wrap_head}
    shared |= without_pretrained(given) if from_scratch else given
    experts = MODELS.build({"type": "SeparateExperts", **(settings or {}), **shared})
    if len({experts.head(name).num_classes for name in modalities.names}) > 1:
        raise InputError("The experts differ in `num_classes`. Set it in the shared head alone.")
    return experts
