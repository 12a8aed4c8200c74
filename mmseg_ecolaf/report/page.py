"""Tables as one HTML page, with charts and nothing to fetch."""

import math
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader

from .tables import Table


def _axis_end(table: Table) -> int:
    highest = max((v for _, values in table.rows for v in values if v is not None), default=0)
    return max(10, math.ceil(highest / 10) * 10)


def html(tables: Sequence[Table], notes: Sequence[str]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.get_template("page.html")
    return template.render(tables=tables, notes=notes, axis_end=_axis_end)
