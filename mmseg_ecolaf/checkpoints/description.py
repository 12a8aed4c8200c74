"""The data-only description of a model that its checkpoints carry. See ``docs/formats.md``."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..errors import InputError
from ..io.index import ending_of
from ..models.utils.weights import without_pretrained
from ..pipelines import inference_pipeline, member_configs
from ..sensors.units import Units, parse_units, units_as_data

KEY = "ecolaf"
VERSION = 5
_FIELDS: dict[str, Any] = {
    "version": int,
    "scope": str,
    "model": dict,
    "pipeline": list,
    "classes": list,
    "palette": list | tuple | None,
    "reduce_zero_label": int,
    "units": dict,
    "label_suffixes": list,
    "trained_on": list,
    "labels": dict,
}
# Prediction needs none of these, and a loss may name a file of class weights.
TRAINING_ONLY = ("loss_decode", "sampler", "auxiliary_head", "train_cfg", "init_cfg", "compiled")


def as_data(value: Any) -> Any:
    """Plain containers, numbers and text, without what only training reads."""
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items() if key not in TRAINING_ONLY}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(as_data, value))
    if value is None or type(value) in (bool, int, float, str):
        return value
    return value.item() if hasattr(value, "dtype") else getattr(value, "__name__", str(value))


def _label_suffixes(config: Config) -> list[str]:
    dataset = (config.get("train_dataloader") or {}).get("dataset", {})
    labels = [member.get("labels") or {} for member in member_configs(dataset)]
    sources = [*labels, *(own.get("void") or {} for own in labels)]
    endings = (own.get("suffix") or ending_of(own.get("pattern", "")) for own in sources)
    return sorted(set(filter(None, endings)))


def describe(
    config: Config,
    metainfo: Mapping[str, Any],
    units: Mapping[str, Units] | None = None,
    trained_on: Iterable[str] = (),
    labels: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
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
            "units": units_as_data(units or {}),
            "label_suffixes": _label_suffixes(config),
            "trained_on": sorted(trained_on),
            "labels": labels or {},
        }
    )


def checked(stored: Mapping[str, Any], origin: str | Path) -> dict[str, Any]:
    """A stored description, filtered as when it was saved: anyone may have edited it since."""
    wrong = [key for key in stored if key not in _FIELDS]
    wrong += [key for key, kind in _FIELDS.items() if not isinstance(stored.get(key, ...), kind)]
    if wrong:
        raise InputError(
            f"{origin} was altered or damaged: its description has an unknown, missing or "
            f"malformed entry {wrong[0]!r}. Use the file as training wrote it."
        )
    description = as_data(stored)
    parse_units(description["units"])
    return {**description, "model": without_pretrained(description["model"])}


def description_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """That of a checkpoint which has been migrated. It is empty if there is none."""
    return checkpoint.get("meta", {}).get(KEY, {})
