"""Reports as tables, whatever the output format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import InputError
from .marks import losses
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
_SIGNALS = {
    "uncertainty": "uncertainty",
    "ignorance": "m(Ω)",
    "conflict": "conflict",
    "top_probability": "top probability",
}
_NOVELTY = {
    "mean_uncertainty": "mean uncertainty, known classes",
    "unseen_uncertainty": "mean uncertainty, unseen classes",
    "unseen_auroc": "AUROC, unseen classes",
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

    def cells(self) -> list[list[str]]:
        """The header and every row, as text."""

        def cell(row: str, column: str, value: float | None) -> str:
            text = "-" if value is None else f"{value:.{self.digits}f}"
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


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = (value or {}).get(key)
    return value


def _rows(
    names: Iterable[str], sources: Iterable[Any], pick: Callable[[Any, str], Any]
) -> list[Row]:
    """A row for each distinct name, unless it would be empty."""
    sources = list(sources)
    rows = [(name, [pick(source, name) for source in sources]) for name in dict.fromkeys(names)]
    return [row for row in rows if any(value is not None for value in row[1])]


def subset_table(title: str, entries: Mapping[str, Any], metric: str) -> Table:
    """A row for each subset, and a column for each failure entry."""
    sources = list(entries.values())
    names = [name for entry in sources for name in _dig(entry, "subsets") or ()]
    rows = _rows(names, sources, lambda entry, name: _dig(entry, "subsets", name, metric))
    # A mean over other subsets than its neighbours' would mislead. A failure of all sensors at
    # once has one row, which is its own mean.
    whole = {name for name, _ in rows} - {"none"}
    means = [e["mean"] if e and set(e["subsets"]) in (whole, {"none"}) else None for e in sources]
    rates = [rate for entry in sources for rate in _dig(entry, "expected") or ()]
    # So would E(p) beside that of a run with other sensors.
    alike = [e if mean is not None else None for e, mean in zip(sources, means, strict=True)]
    expected = _rows(rates, alike, lambda entry, rate: _dig(entry, "expected", rate))
    summary = (("mean", means), *((f"E({rate})", values) for rate, values in expected))
    return Table(title, "surviving sensors", list(entries), rows, summary, chart=True)


def fullest(report: Report) -> dict[str, Any]:
    """The scores with all sensors, or none if the run dropped some."""
    everything = "+".join(report["sensors"])
    found = (_dig(entry, "subsets", everything) for entry in report["failures"].values())
    return next(filter(None, found), {})


def _uncertainty_row(scores: Mapping[str, Any]) -> dict[str, Any]:
    row = {"ECE": scores.get("ece"), "NLL": scores.get("nll"), "Brier": scores.get("brier")}
    row |= {f"AUROC, {text}": _dig(scores, "auroc", key) for key, text in _SIGNALS.items()}
    return row | {text: scores.get(key) for key, text in _NOVELTY.items()}


def _by_run(
    title: str, corner: str, values: Mapping[str, Mapping[str, Any]], **style: Any
) -> Table:
    names = [name for column in values.values() for name in column]
    rows = _rows(names, values.values(), lambda column, name: column.get(name))
    return Table(title, corner, list(values), rows, **style)


def overview(runs: Runs) -> list[Table]:
    """Conditions, uncertainty and health, with a column for each run."""

    def table(title: str, corner: str, column: Callable[[Report], Any], **style: Any) -> Table:
        return _by_run(title, corner, {name: column(run) for name, run in runs.items()}, **style)

    tables = [
        table(
            "mIoU (%) by condition",
            "condition",
            lambda run: {name: entry["mIoU"] for name, entry in run["conditions"].items()},
            chart=True,
        ),
        table(
            "Uncertainty with all sensors",
            "score",
            lambda run: _uncertainty_row(fullest(run)),
            digits=3,
        ),
        table(
            "Accuracy (%) when uncertain samples are deferred",
            "answered (%)",
            lambda run: fullest(run).get("coverage", {}),
        ),
        table(
            "AUROC of health at finding failed pixels",
            "failure",
            lambda run: {name: e.get("health_auroc") for name, e in run["failures"].items()},
            digits=3,
        ),
    ]
    return [table for table in tables if table.rows]


def _class_table(name: str, report: Report) -> Table:
    label, entry = next(iter(report["failures"].items()))
    rows = [(subset, scores["IoU"]) for subset, scores in entry["subsets"].items()]
    title = f"IoU (%) by class: {name}, {label}"
    return Table(title, "surviving sensors", report["classes"], rows, digits=1)


def comparison(runs: Runs, published: Mapping[str, Any] | None = None) -> list[Table]:
    """Every table of ``ecolaf report``. ``published`` adds columns to the ``zeroed`` table."""
    metric = next(iter(runs.values()))["metric"]
    tables = []
    for label in dict.fromkeys(label for run in runs.values() for label in run["failures"]):
        entries = {name: run["failures"].get(label) for name, run in runs.items()}
        entries |= published or {} if label == "zeroed" else {}
        table = subset_table(f"{metric} (%), failure: {label}", entries, metric)
        tables.append(table._replace(marks=losses(runs, label)))
    by_class = [_class_table(*run) for run in runs.items()] if metric == "mIoU" else []
    return [*tables, *overview(runs), *by_class]
