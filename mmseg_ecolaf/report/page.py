"""A report as one HTML page, with charts and pictures, and nothing to fetch."""

import math
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.ticker import MaxNLocator

from .curves import Points
from .record import Report
from .tables import Table


def _axis_end(table: Table) -> int:
    highest = max((v for _, values in table.rows for v in values if v is not None), default=0)
    return max(10, math.ceil(highest / 10) * 10)


def _ticks(lines: Mapping[str, Points], axis: int) -> list[float]:
    values = [0, *(point[axis] for points in lines.values() for point in points)]
    return list(MaxNLocator(5).tick_values(min(values), max(values) or 1))


def worst_frames(report: Report, run: Path) -> list[dict[str, Any]]:
    """Those of a report's worst frames whose pictures are still in its work_dir, in base64."""
    found = []
    for frame, folder in product(report.get("worst", ()), (run, *run.resolve().parents[:2])):
        file = str(frame.get("file"))
        if re.fullmatch(r"\w+/worst_frames/\d\.jpg", file) and (folder / file).is_file():
            found.append(frame | {"picture": b64encode((folder / file).read_bytes()).decode()})
    return found


def html(
    tables: Sequence[Table],
    notes: Sequence[str],
    curves: Mapping[str, Any],
    worst: Mapping[str, Any],
    severities: Mapping[str, Any],
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html").render(
        tables=tables,
        notes=notes,
        curves=curves,
        worst=worst,
        severities=severities,
        axis_end=_axis_end,
        ticks=_ticks,
    )
