"""A table of scores, whatever the output format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import InputError
from .record import Report

Row = tuple[str, Sequence[float | None]]
Runs = Mapping[str, Report]

_MUST_MATCH = {
    "metric": "metrics",
    "classes": "classes",
    "dataset": "datasets",
    "split": "splits",
    "samples": "numbers of samples",
    "sample_digest": "samples",
    "resolution": "resolutions",
    "absent_classes": "rules for absent classes",
}


class Table(NamedTuple):
    """``summary`` rows follow the ordinary ``rows``. ``chart`` suggests bars for the rows."""

    title: str
    corner: str
    columns: list[str]
    rows: list[Row]
    summary: tuple[Row, ...] = ()
    digits: int = 2
    chart: bool = False
    # Signs to print beside a value, by its row and column.
    marks: Mapping[tuple[str, str], str] = {}
    # A sentence on how to read it, and whether it opens the page.
    note: str = ""
    leads: bool = False
    # Below this, `digits` counts significant digits, so that a threshold is not rounded to 0.
    small: float = 0
    # Whether the page shades each cell by its value, from 0 to 100.
    shaded: bool = False

    def cells(self) -> list[list[str]]:
        """The header and every row, as text."""

        def cell(row: str, column: str, value: float | None) -> str:
            form = "g" if value and 0 < value < self.small else "f"
            text = "-" if value is None else f"{value:.{self.digits}{form}}"
            return f"{self.marks.get((row, column), '')} {text}".strip()

        body = [
            [name, *(cell(name, *pair) for pair in zip(self.columns, values, strict=True))]
            for name, values in (*self.rows, *self.summary)
        ]
        return [[self.corner, *self.columns], *body]


def setting(report: Report) -> str:
    """What a report's scores were measured on."""
    size = report["resolution"]
    at = "varying sizes" if isinstance(size, str) else " x ".join(map(str, reversed(size)))
    absent = f"; absent classes: {report['absent_classes']}" if report["metric"] == "mIoU" else ""
    data = f"{report['dataset']}, split '{report['split']}'"
    return f"{data}, {report['samples']} samples at {at}{absent}"


def check_comparable(runs: Runs) -> None:
    (first_name, first), *others = runs.items()
    for name, report in others:
        for key, what in _MUST_MATCH.items():
            if report[key] != first[key]:
                raise InputError(
                    f"'{first_name}' and '{name}' are not comparable: they were scored with "
                    f"different {what} ({first[key]} and {report[key]}). Report them separately."
                )
        if len({run.get("content_digest") for run in (first, report)} - {None}) > 1:
            raise InputError(
                f"'{first_name}' and '{name}' are not comparable: their test frames or labels "
                "differ. Test both again on the same files."
            )


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = (value or {}).get(key)
    return value


def rows_of(
    names: Iterable[str], sources: Iterable[Any], pick: Callable[[Any, str], Any]
) -> list[Row]:
    """A row for each distinct name, unless it would be empty."""
    sources = list(sources)
    rows = [(name, [pick(source, name) for source in sources]) for name in dict.fromkeys(names)]
    return [row for row in rows if any(value is not None for value in row[1])]


def subset_table(title: str, entries: Mapping[str, Any], metric: str) -> Table:
    """A row for each subset, and a column for each failure entry."""
    sources = list(entries.values())
    names = [name for entry in sources for name in dig(entry, "subsets") or ()]
    rows = rows_of(names, sources, lambda entry, name: dig(entry, "subsets", name, metric))
    # A mean over other subsets than its neighbours' would mislead. A failure of all sensors at
    # once has one row, which is its own mean.
    whole = {name for name, _ in rows} - {"none"}
    means = [e["mean"] if e and set(e["subsets"]) in (whole, {"none"}) else None for e in sources]
    rates = [rate for entry in sources for rate in dig(entry, "expected") or ()]
    # So would E(p) beside that of a run with other sensors.
    alike = [e if mean is not None else None for e, mean in zip(sources, means, strict=True)]
    expected = rows_of(rates, alike, lambda entry, rate: dig(entry, "expected", rate))
    summary = (("mean", means), *((f"E({rate})", values) for rate, values in expected))
    return Table(title, "surviving sensors", list(entries), rows, summary, chart=True)


def fullest(report: Report) -> dict[str, Any]:
    """The scores with all sensors, or none if the run dropped some."""
    everything = "+".join(report["sensors"])
    found = (dig(entry, "subsets", everything) for entry in report["failures"].values())
    return next(filter(None, found), {})
