"""A report as one HTML page, with charts and pictures, and nothing to fetch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.ticker import MaxNLocator

from .curves import Points
from .tables import Runs, Table


def _axis_end(table: Table) -> int:
    highest = max((v for _, values in table.rows for v in values if v is not None), default=0)
    return max(10, math.ceil(highest / 10) * 10)


def _ticks(lines: Mapping[str, Points], axis: int) -> list[float]:
    values = [0, *(point[axis] for points in lines.values() for point in points)]
    return list(MaxNLocator(5).tick_values(min(values), max(values) or 1))


def html(
    tables: Sequence[Table], notes: Sequence[str], curves: Mapping[str, Any], runs: Runs
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    worst = {name: report["worst"] for name, report in runs.items() if report.get("worst")}
    return environment.get_template("page.html").render(
        tables=tables, notes=notes, curves=curves, worst=worst, axis_end=_axis_end, ticks=_ticks
    )
