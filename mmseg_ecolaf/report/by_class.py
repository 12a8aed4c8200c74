"""The tables that follow from a report's confusion matrices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..evaluation.overlap import Score, background_of, by_class, mean_over_classes
from .record import Report, absent_rule, failure_entry, plain
from .tables import Row, Table, fullest

SCORES: tuple[Score, ...] = ("IoU", "Dice")


def background(report: Report) -> int | None:
    if report["metric"] != "mIoU":
        return None
    subsets = next(iter(report["failures"].values()))["subsets"]
    return background_of(report["classes"], np.array(next(iter(subsets.values()))["confusion"]))


def mean_of(report: Report, scores: Mapping[str, Any], score: Score, whole: bool = False) -> Any:
    """A mean over the classes, without any background unless it is to be ``whole``."""
    without = None if whole else background(report)
    return plain(
        mean_over_classes(np.array(scores["confusion"]), absent_rule(report), score, without)
    )


def without_background(report: Report, label: str, score: Score) -> dict[str, Any] | None:
    """A failure's entry, with that mean under the key ``score``."""
    subsets = report["failures"].get(label, {}).get("subsets", {})
    means = {subset: {score: mean_of(report, own, score)} for subset, own in subsets.items()}
    if not means or any(own[score] is None for own in means.values()):
        return None
    return failure_entry(means, score, len(report["sensors"]))


def class_table(name: str, report: Report, label: str, score: Score) -> Table:
    means = {"mean": True} | ({} if background(report) is None else {"without background": False})
    rows: list[Row] = [
        (
            subset,
            [
                *plain(by_class(np.array(scores["confusion"]), score).tolist()),
                *(mean_of(report, scores, score, whole) for whole in means.values()),
            ],
        )
        for subset, scores in report["failures"][label]["subsets"].items()
    ]
    title = f"{score} (%) by class: {name}, {label}"
    return Table(title, "surviving sensors", [*report["classes"], *means], rows, digits=1)


def class_scores(name: str, report: Report) -> list[Table]:
    """A row for each class, with all sensors."""
    if report["metric"] != "mIoU" or not fullest(report):
        return []
    confusion, scores = np.array(fullest(report)["confusion"]), ("IoU", "Precision", "Recall")
    columns = [by_class(confusion, score) for score in scores]  # type: ignore[arg-type]
    columns.append(100 * confusion.sum(1) / max(confusion.sum(), 1))
    rows = list(zip(report["classes"], plain(np.transpose(columns).tolist()), strict=True))
    title = f"Each class with all sensors (%): {name}"
    return [Table(title, "class", [*scores, "Share of the labels"], rows, digits=1)]


def confusion_table(name: str, report: Report) -> list[Table]:
    if not fullest(report):
        return []
    confusion = np.array(fullest(report)["confusion"])
    rows: list[Row] = [
        (label, (100 * row / row.sum()).tolist())
        for label, row in zip(report["classes"], confusion, strict=True)
        if row.any()
    ]
    title = f"Confusion matrix with all sensors (%): {name}"
    note = "Each row is a true class, and shows what it was taken for."
    return [Table(title, "true class", report["classes"], rows, digits=1, note=note, shaded=True)]
