"""How the score falls with a failure's severity, beside two ways of not judging the sensor."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.ticker import MaxNLocator

from .record import Report
from .tables import Table, fullest

# Two scores on the same frames may differ by this much by chance.
_TOLERANCE = 1
_COLUMNS = {"score": "this model", "blind": "used blindly", "removed": "removed"}
_SIGNS = {"blind": "§", "removed": "¶"}
NOTE = (
    f"{_SIGNS['blind']} Using the failed sensor blindly scores over a point higher. "
    f"{_SIGNS['removed']} Removing it does."
)
# The least range of a chart, so that noise does not look like a trend.
_LEAST_RANGE = 8


class Chart(NamedTuple):
    """One failure of one sensor, from a severity of 0. ``lines`` follow the table's columns."""

    title: str
    severities: list[float]
    lines: list[list[float | None]]
    lost: list[bool]
    ticks: list[float]


def signs_of(point: Mapping[str, Any]) -> str:
    """The marks of the references that beat the model."""
    beaten = (key for key in _SIGNS if None not in (point[key], point["score"]))
    return "".join(_SIGNS[key] for key in beaten if point[key] > point["score"] + _TOLERANCE)


def severity_table(name: str, report: Report) -> list[Table]:
    """One table, or none for a report without curves."""
    points = {
        f"{p['sensor']}, {p['failure']}:{p['severity']:g}": p
        for curve in _curves(report).values()
        for p in curve
    }
    rows: Any = [(row, [point[key] for key in _COLUMNS]) for row, point in points.items()]
    marks = {(row, _COLUMNS["score"]): signs_of(p) for row, p in points.items() if signs_of(p)}
    title, columns = f"{report['metric']} (%) by severity: {name}", list(_COLUMNS.values())
    return [Table(title, "sensor, failure", columns, rows, digits=1, marks=marks)] if rows else []


def _curves(report: Report) -> dict[str, list[dict[str, Any]]]:
    curves = defaultdict(list)
    for point in sorted(report.get("curves", ()), key=lambda point: point["sensor"]):
        curves[f"{point['sensor']}: {point['failure']}"].append(point)
    return {title: sorted(own, key=lambda p: p["severity"]) for title, own in curves.items()}


def charts(report: Report) -> list[Chart]:
    healthy, found = fullest(report).get(report["metric"]), []
    for title, curve in _curves(report).items():
        start = {"severity": 0, "score": healthy, "blind": None, "removed": curve[0]["removed"]}
        points = [start, *curve]
        lines = [[point[key] for point in points] for key in _COLUMNS]
        values = [value for line in lines for value in line if value is not None] or [0]
        lowest = max(min(min(values), max(values) - _LEAST_RANGE), 0)
        ticks = MaxNLocator(4, integer=True).tick_values(lowest, max(*values, _LEAST_RANGE))
        lost = [False, *(bool(signs_of(point)) for point in curve)]
        found.append(Chart(title, [point["severity"] for point in points], lines, lost, [*ticks]))
    return found
