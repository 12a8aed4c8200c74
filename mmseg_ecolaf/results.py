"""A prediction as users get it: a dict of arrays. ``docs/deployment.md`` lists the keys."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

Result = dict[str, Any]
# A sensor whose mean health is below this raises an alarm.
ALARM = 0.9
NO_LABEL = 255
_NO_DATA = {"predictions": NO_LABEL, "uncertainty": 1, "ignorance": 1}


def as_result(
    maps: Mapping[str, np.ndarray],
    sensors: Sequence[str],
    missing: Collection[str],
    outside: np.ndarray | None = None,
) -> Result:
    """From one sample's maps, ``(C, H, W)`` each or ``(C,)`` for a classifier.

    Where ``outside (H, W)`` says that no sensor has data, there is no label and no certainty.
    """
    result: Result = {"predictions": maps["labels"][0, ...].astype(np.int64, copy=False)}
    result |= {name: maps[name] for name in ("probabilities",) if name in maps}
    result |= {n: maps[n][0, ...] for n in ("uncertainty", "ignorance", "disputed") if n in maps}
    if "uncertainty" not in result:
        result["uncertainty"] = 1 - maps["probabilities"].max(0)
    if outside is not None and outside.shape == result["predictions"].shape:
        result |= {n: np.where(outside, x, result[n]) for n, x in _NO_DATA.items() if n in result}
    own = {name: maps[name] for name in ("conflict", "reliability", "health") if name in maps}
    own |= {"predictions": maps["expert_labels"]} if "expert_labels" in maps else {}
    # Adding 0 turns -0 into 0.
    own |= {"offset": maps["offset"].reshape(-1, 2) + 0} if "offset" in maps else {}
    result["sensors"] = {
        sensor: {name: planes[index, ...] for name, planes in own.items()}
        for index, sensor in enumerate(sensors)
        if sensor not in missing
    }
    return result


def mark_stale(result: Result, stale: Collection[str]) -> None:
    """Add a stream's findings. A stale sensor was left out, and has a health of 0."""
    shape = result["predictions"].shape
    result["sensors"] |= {name: {"health": np.zeros(shape, np.float32)} for name in stale}
    for name, own in result["sensors"].items():
        own["stale"] = np.asarray(name in stale)


def is_disputed(result: Result) -> bool:
    """Whether the sensors contradict each other, with no way to tell the culprit, widely enough."""
    return "disputed" in result and float(result["disputed"].mean()) > 1 - ALARM


def alarms_of(result: Result) -> list[str]:
    """What is amiss in a frame, as in ``["depth stale", "rgb damaged", "disputed"]``."""
    found = []
    for name, own in result["sensors"].items():
        if own.get("stale"):
            found.append(f"{name} stale")
        elif "health" in own and own["health"].mean() < ALARM:
            found.append(f"{name} damaged")
        if "offset" in own and own["offset"].any():
            found.append(f"{name} shifted")
    return found + ["disputed"] * is_disputed(result)


def state_of(result: Result, name: str) -> str:
    """One word for a sensor."""
    if (own := result["sensors"].get(name)) is None:
        return "absent"
    return "stale" if own.get("stale") else "live"
