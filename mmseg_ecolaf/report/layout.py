"""Which tables a report has, and in what order."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .by_class import (
    SCORES,
    background,
    class_scores,
    class_table,
    confusion_table,
    mean_of,
    without_background,
)
from .marks import losses
from .record import Report
from .severity import severity_table
from .tables import Runs, Table, dig, fullest, rows_of, setting, subset_table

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


def _uncertainty_row(scores: Mapping[str, Any]) -> dict[str, Any]:
    row = {"ECE": scores.get("ece"), "NLL": scores.get("nll"), "Brier": scores.get("brier")}
    row |= {f"AUROC, {text}": dig(scores, "auroc", key) for key, text in _SIGNALS.items()}
    return row | {text: scores.get(key) for key, text in _NOVELTY.items()}


def _by_run(
    title: str, corner: str, values: Mapping[str, Mapping[str, Any]], **style: Any
) -> Table:
    names = [name for column in values.values() for name in column]
    rows = rows_of(names, values.values(), lambda column, name: column.get(name))
    return Table(title, corner, list(values), rows, **style)


def _coverage(runs: Runs) -> Table:
    columns = {}
    for name, run in runs.items():
        columns[name] = fullest(run).get("coverage", {})
        columns |= {f"{name}: --unsure": fullest(run)["unsure"]} if "unsure" in fullest(run) else {}
    note = "Find the accuracy that you need, and give the value beside it to predict as --unsure."
    title = "Accuracy (%) when uncertain samples are deferred"
    return _by_run(title, "answered (%)", columns, digits=3, note=note, small=0.1)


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
        _coverage(runs),
        table(
            "AUROC of health at finding failed pixels",
            "failure",
            lambda run: {name: e.get("health_auroc") for name, e in run["failures"].items()},
            digits=3,
        ),
    ]
    return [table for table in tables if table.rows]


def _losses_of(report: Report, label: str, pick: Callable[[Any], Any]) -> dict[str, dict[str, Any]]:
    """By sensor: the score without it, the points that this loses, and its score alone."""
    subsets, sensors = report["failures"][label]["subsets"], report["sensors"]

    def score(names: list[str]) -> Any:
        return pick(subsets[key]) if (key := "+".join(names)) in subsets else None

    whole = score(sensors)
    without = {name: score([other for other in sensors if other != name]) for name in sensors}
    return {
        "without it": {"none": whole, **without},
        "points lost": {n: whole - own for n, own in without.items() if None not in (whole, own)},
        "with it alone": {name: score([name]) for name in sensors},
    }


def costs(runs: Runs) -> Iterator[Table]:
    """What losing each sensor costs, under the first failure of the first run."""
    first = next(iter(runs.values()))
    label = next(iter(first["failures"]))
    picks = {first["metric"]: lambda run: lambda scores: scores[run["metric"]]}
    if background(first) is not None:
        picks["Dice without background"] = lambda run: lambda own: mean_of(run, own, "Dice")
    for what, pick in picks.items():
        found = {
            n: _losses_of(r, label, pick(r)) for n, r in runs.items() if label in r["failures"]
        }
        columns = {name: own["points lost"] for name, own in found.items()}
        title = f"What each sensor's loss costs, in points of {what}"
        if any(columns.values()):
            columns = columns if len(runs) > 1 else next(iter(found.values()))
            yield _by_run(title, "sensor lost", columns, note=f"Failure: {label}.", leads=True)


def _by_failure(name: str, report: Report, key: str, title: str) -> Table:
    columns = {
        label: {subset: scores.get(key) for subset, scores in entry["subsets"].items()}
        for label, entry in report["failures"].items()
    }
    return _by_run(f"{title}: {name}", "surviving sensors", columns, digits=1)


def checks(name: str, report: Report) -> list[Table]:
    """How often the check spoke up, and how well it found shifts."""
    tables = [
        _by_failure(name, report, "alarms", "Frames with an alarm (%)"),
        _by_failure(name, report, "disputes", "Frames that are disputed (%)"),
        _by_failure(name, report, "offset_error", "Median error of the offset, in pixels"),
    ]
    return [table for table in tables if table.rows]


def _conditions(name: str, report: Report) -> Iterator[Table]:
    label, entry = next(iter(report["failures"].items()))
    columns = {subset: scores.get("conditions", {}) for subset, scores in entry["subsets"].items()}
    plain = {n: own for n, own in report["conditions"].items() if "confusion" in own}
    if plain:
        what = "mean Dice" + " without background" * (background(report) is not None)
        columns[what] = {n: mean_of(report, own, "Dice") for n, own in plain.items()}
        yield _by_run(f"mIoU (%) by condition and subset: {name}, {label}", "condition", columns)


def _foregrounds(columns: Mapping[str, tuple[Report, str]], ending: str) -> Iterator[Table]:
    """A model that finds nothing but background has a good mIoU, and 0 here."""
    first = next(iter(columns.values()))[0]
    if (index := background(first)) is not None:
        for score in SCORES:
            entries = {name: without_background(*own, score) for name, own in columns.items()}
            title = f"Mean {score} (%) without '{first['classes'][index]}'{ending}"
            if any(entries.values()):
                yield subset_table(title, entries, score)._replace(chart=False)


def single(report: Report) -> list[Table]:
    """One run's tables for the terminal, with a column for each failure."""
    metric, failures = report["metric"], report["failures"]
    return [
        subset_table(f"{metric} (%) on {setting(report)}", failures, metric),
        *_foregrounds({label: (report, label) for label in failures}, ""),
        *class_scores("this run", report),
        *overview({"this run": report}),
        *severity_table("this run", report),
    ]


def comparison(runs: Runs, published: Mapping[str, Any] | None = None) -> list[Table]:
    """Every table of ``ecolaf report``. ``published`` adds columns to the ``zeroed`` table."""
    metric, tables = next(iter(runs.values()))["metric"], list(costs(runs))
    for label in dict.fromkeys(label for run in runs.values() for label in run["failures"]):
        entries = {name: run["failures"].get(label) for name, run in runs.items()}
        entries |= published or {} if label == "zeroed" else {}
        table = subset_table(f"{metric} (%), failure: {label}", entries, metric)
        tables.append(table._replace(marks=losses(runs, label)))
        tables += _foregrounds({n: (run, label) for n, run in runs.items()}, f", failure: {label}")
    tables += overview(runs)
    for name, run in runs.items():
        tables += class_scores(name, run) + confusion_table(name, run)
        tables += severity_table(name, run) + checks(name, run)
        if metric == "mIoU":
            tables += _conditions(name, run)
            tables += [class_table(name, run, next(iter(run["failures"])), own) for own in SCORES]
    return tables
