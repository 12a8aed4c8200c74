"""Each frame's health as a row of ``health.csv``, and a summary of the alarms for the terminal."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..files import ResultFolder, inert
from ..results import Result, alarms_of, state_of

FILE_NAME = "health.csv"
_MOST_SPANS = 4


def _row(result: Result, names: Sequence[str]) -> dict[str, Any]:
    """What the model does not measure stays empty."""
    row: dict[str, Any] = {}
    for name in names:
        own = result["sensors"].get(name, {})
        row[f"{name}_state"] = state_of(result, name)
        row[f"{name}_health"] = f"{own['health'].mean():.4f}" if "health" in own else None
    for name in names:
        offset = result["sensors"].get(name, {}).get("offset")
        for axis, letter in enumerate("yx"):
            row[f"{name}_d{letter}"] = None if offset is None else f"{offset[axis] + 0:g}"
    return row | {"disputed": f"{result['disputed'].mean():.4f}" if "disputed" in result else None}


class HealthLog:
    """It keeps only the counts, and the first few spans of frames, of each alarm."""

    def __init__(self, sensors: Sequence[str]) -> None:
        self.sensors, self.frames = sensors, 0
        self.table: Any = None
        self.counts: dict[str, int] = {}
        self.spans: dict[str, list[list[str]]] = {}
        self.raised: list[str] = []

    @contextmanager
    def writing(self, folder: ResultFolder) -> Iterator[None]:
        """Write the rows that are added in this block."""
        with (
            folder.writing(Path(folder.folder, FILE_NAME)) as scratch,
            scratch.open("w", newline="", encoding="utf-8") as file,
        ):
            self.table = csv.writer(file)
            self.table.writerow(
                ["frame", "seconds", *_row({"sensors": {}}, self.sensors), "alarms"]
            )
            yield

    def add(self, stem: str, result: Result, seconds: float | None = None) -> None:
        alarms = alarms_of(result)
        for alarm in alarms:
            self.counts[alarm], spans = (
                self.counts.get(alarm, 0) + 1,
                self.spans.setdefault(alarm, []),
            )
            if alarm in self.raised:
                spans[-1][1:] = [stem]
            else:
                spans[_MOST_SPANS:] = [[stem]]
        self.frames, self.raised = self.frames + 1, alarms
        if self.table is not None:
            time = None if seconds is None else f"{seconds:.3f}"
            cells = _row(result, self.sensors).values()
            self.table.writerow([inert(stem), time, *cells, "; ".join(alarms)])

    def summary(self) -> Iterator[str]:
        for alarm, spans in sorted(self.spans.items()):
            named = [" to ".join(span) for span in spans[:_MOST_SPANS]] + ["..."] * (
                len(spans) > _MOST_SPANS
            )
            share = f"{self.counts[alarm]} of {self.frames} frames"
            yield f"Alarm: {alarm} in {share} ({', '.join(named)})"
