"""A run's training curves, from the logs in its work_dir."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

# (training step, value)
Points = list[tuple[float, float]]
_LOGGED = {
    "loss": "Training loss",
    "mIoU": "Validation mIoU (%)",
    "accuracy/top1": "Validation accuracy (%)",
}
_MOST_POINTS = 300


def _lines(log: Path) -> Iterator[dict[str, Any]]:
    with log.open("rb") as file:
        for text in file:
            with suppress(ValueError, TypeError):  # a kill can cut the last line
                yield dict(json.loads(text))


def _history(work_dir: Path) -> dict[str, Points]:
    """Where a later training repeats steps, because it was resumed or begun anew, its own stand."""
    history: dict[str, Points] = {key: [] for key in _LOGGED}
    for log in sorted(work_dir.glob("*/vis_data/scalars.json")):
        step = None
        for line in _lines(log):
            if "loss" in line and isinstance(now := line.get("iter"), int):
                if step is None:
                    history = {key: [p for p in own if p[0] < now] for key, own in history.items()}
                step = now
            for key, own in history.items() if step is not None else ():
                if isinstance(line.get(key), float | int) and math.isfinite(line[key]):
                    own.append((step or 0, line[key]))
    return history


def curves_of(runs: Mapping[str, Path]) -> dict[str, dict[str, Points]]:
    """For each chart's title, each run's points. A chart that would be empty is left out."""
    found = {name: _history(run if run.is_dir() else run.parent) for name, run in runs.items()}
    return {
        title: {name: own[key][:: len(own[key]) // _MOST_POINTS + 1] for name, own in found.items()}
        for key, title in _LOGGED.items()
        if any(own[key] for own in found.values())
    }
