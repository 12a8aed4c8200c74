"""What a new config takes over from the checkpoint that it builds on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..checkpoints.description import description_of
from ..checkpoints.migration import open_checkpoint
from ..errors import InputError

# The settings that decide what a sensor's expert sees.
_UNITS = ("scale", "mean", "std", "nodata", "mirror_x", "mirror_y", "mirror_origin", "enlarge")


class Start(NamedTuple):
    """Settings of the ``experts`` and the ``head``, and the sensors that stay ``frozen``."""

    experts: dict[str, Any]
    head: dict[str, Any]
    frozen: list[str]


def build_on(
    path: Path, sensors: Sequence[dict[str, Any]], classes: Sequence[str], fresh: Start
) -> Start:
    """If only sensors are added, the others stay frozen, and get their old units in ``sensors``."""
    stored = description_of(open_checkpoint(path)) or {"model": {}}
    model = stored["model"]
    if model.get("decode_head", {}).get("type") != "FineHead" or "experts" not in model:
        raise InputError(
            f"--from takes a checkpoint of the DINOv2 recipe, and {path} is none. Set `load_from` "
            "in a copy of its own config instead."
        )
    old = {(own["name"], own["channels"]): own for own in model["modalities"]}
    kept = [own for own in sensors if (own["name"], own["channels"]) in old]
    if not kept:
        raise InputError(
            f"{path} has none of these sensors. Its own are "
            f"{', '.join(f'{name} ({channels} channels)' for name, channels in old)}. Use "
            "those names."
        )
    adds = len(kept) < len(sensors) and list(classes) == stored["classes"]
    head = {k: v for k, v in model["decode_head"].items() if k not in ("type", "num_classes")}
    experts, names = dict(fresh.experts), [own["name"] for own in kept]

    def of(name: str, key: str, default: Any) -> Any:
        setting = model["experts"].get(key, default)
        return setting.get(name, default) if isinstance(setting, Mapping) else setting

    if ranks := {name: rank for name in names if (rank := of(name, "adapter_rank", 0))}:
        experts["adapter_rank"] = ranks
    if not adds:
        return Start(
            experts, head | {k: v for k, v in fresh.head.items() if k == "dropout_ratio"}, []
        )
    sizes = {own["name"]: experts["input_size"] for own in sensors}
    experts["input_size"] = sizes | {name: of(name, "input_size", 1.0) for name in names}
    for own in kept:
        before = old[own["name"], own["channels"]]
        for key in _UNITS:
            own.pop(key, None)
        own |= {key: before[key] for key in _UNITS if key in before}
    return Start(experts, head, names)
