"""The data-only description of a model that its checkpoints carry. See ``docs/formats.md``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..errors import InputError
from ..models.segmentor import inference_pipeline
from ..models.weights import without_pretrained

KEY = "ecolaf"
VERSION = 1
# Prediction needs none of these, and a loss may name a file of class weights.
_TRAINING_ONLY = ("loss_decode", "sampler", "auxiliary_head", "train_cfg", "init_cfg", "compiled")


def as_data(value: Any) -> Any:
    """Plain containers, numbers and text, without what only training reads."""
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items() if key not in _TRAINING_ONLY}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(as_data, value))
    if value is None or type(value) in (bool, int, float, str):
        return value
    return value.item() if hasattr(value, "dtype") else getattr(value, "__name__", str(value))


def describe(config: Config, metainfo: Mapping[str, Any]) -> dict[str, Any]:
    """All that is needed to rebuild the model of ``config`` and feed it."""
    return as_data(
        {
            "version": VERSION,
            "scope": config.get("default_scope", "mmseg"),
            "model": without_pretrained(config.model),
            "pipeline": inference_pipeline(config),
            "classes": list(metainfo["classes"]),
            "palette": metainfo.get("palette"),
            "reduce_zero_label": metainfo.get("reduce_zero_label", False),
        }
    )


def description_of(checkpoint: Mapping[str, Any], origin: str | Path) -> dict[str, Any] | None:
    """The stored description, if the checkpoint has one."""
    description = checkpoint.get("meta", {}).get(KEY)
    if description is not None and description["version"] > VERSION:
        raise InputError(
            f"{origin} has format version {description['version']}, and this release reads up to "
            f"{VERSION}. Upgrade mmseg_ecolaf."
        )
    return description
