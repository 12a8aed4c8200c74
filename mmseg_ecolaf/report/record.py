"""The format of ``robustness.json``. ``docs/formats.md`` describes it."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ..errors import InputError
from ..evaluation.overlap import Absent
from ..files import atomic_path

VERSION = 1
FILE_NAME = "robustness.json"
FAILURE_RATES = (0.2, 0.1, 0.05)
_UNLABELLED = "left out, even if predicted"
MAX_BYTES = 512 * 2**20

Report = dict[str, Any]

_SETTING: dict[str, Any] = {
    "metric": str,
    "dataset": str,
    "split": str,
    "samples": int,
    "sample_digest": str,
    "resolution": list | str,
    "classes": list,
    "sensors": list,
    "absent_classes": str,
    "inference": str,
    "failures": dict,
    "conditions": dict,
}


def expected_score(scores: Mapping[str, float], sensors: int, rate: float) -> float:
    """E(p) of Liao et al. (arXiv 2503.18445): each sensor fails with probability ``rate``.

    Args:
        scores: For each subset, named by its survivors as in ``rgb+depth``.
    """
    alive = [subset.count("+") + 1 for subset in scores]
    weights = [rate ** (sensors - n) * (1 - rate) ** n for n in alive]
    return sum(w * score for w, score in zip(weights, scores.values(), strict=True)) / sum(weights)


def failure_entry(subsets: Mapping[str, Any], metric: str, sensors: int) -> dict[str, Any]:
    """One failure's subsets with their mean, and E(p) if every subset is there."""
    scores = {subset: entry[metric] for subset, entry in subsets.items()}
    rates = FAILURE_RATES if len(scores) == 2**sensors - 1 else ()
    expected = {str(rate): expected_score(scores, sensors, rate) for rate in rates}
    return {"mean": fmean(scores.values()), "expected": expected, "subsets": dict(subsets)}


def plain(value: Any) -> Any:
    """With None for NaN, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def write(report: Report, path: Path) -> None:
    text = json.dumps(report, indent=1, allow_nan=False)
    # A row of numbers reads best on one line.
    text = re.sub(r"\[\n[-+\d\s.,enul]+\]", lambda row: "".join(row[0].split()), text)
    with atomic_path(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def _check_confusion(rows: Any, classes: int) -> None:
    if np.array(rows, np.int64).shape != (classes, classes):
        raise TypeError("a confusion matrix does not fit the classes")


def absent_text(absent: Absent) -> str:
    """The rule for absent classes, as ``absent_classes`` holds it."""
    if isinstance(absent, str):
        return _UNLABELLED
    return "left out" if absent is None else f"count as {absent:g}"


def absent_rule(report: Report) -> Absent:
    if counted := re.fullmatch(r"count as (-?[\d.]+)", report["absent_classes"]):
        return float(counted[1])
    return "unlabelled" if report["absent_classes"] == _UNLABELLED else None


def _check(report: Report) -> None:
    for key, kind in _SETTING.items():
        if not isinstance(report[key], kind):
            raise TypeError(f"'{key}' has the wrong type")
    if not all(isinstance(name, str) for name in report["classes"] + report["sensors"]):
        raise TypeError("a class or sensor has no name")
    numbers = [entry["mIoU"] for entry in report["conditions"].values()]
    for entry in report["failures"].values():
        numbers += [entry["mean"], entry.get("health_auroc"), *entry["expected"].values()]
        for scores in entry["subsets"].values():
            numbers += [scores[key] for key in (report["metric"], "ece", "nll", "brier")]
            numbers += [*scores["auroc"].values(), *scores.get("IoU", ())]
            numbers += [
                value for key, value in scores.items() if key.startswith(("mean", "unseen"))
            ]
            for key in ("coverage", "unsure", "conditions"):
                numbers += scores.get(key, {}).values()
            numbers += [scores.get("alarms"), scores.get("offset_error")]
            _check_confusion(scores["confusion"], len(report["classes"]))
    for own in (own for own in report["conditions"].values() if "confusion" in own):
        _check_confusion(own["confusion"], len(report["classes"]))
    for point in report.get("curves", ()):
        numbers += [point[key] for key in ("score", "blind", "removed")]
        if not isinstance(point["failure"] + point["sensor"], str) or not point["severity"] > 0:
            raise TypeError("a point of a curve has no failure, sensor or severity")
    for frame in report.get("worst", ()):
        numbers.append(frame["wrong"])
    if not numbers or not all(isinstance(number, int | float | None) for number in numbers):
        raise TypeError("a score is missing or is not a number")


def read(run: str | Path) -> Report:
    """Read a report, given its path or its work_dir."""
    path = Path(run, FILE_NAME) if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise InputError(f"There is no report at {path}. Run tools/test.py to write one.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, so it is no {FILE_NAME}.")
    try:
        report = json.loads(path.read_bytes())
        if report["version"] > VERSION:
            raise InputError(
                f"{path} has format version {report['version']}, and this release reads up to "
                f"{VERSION}. Upgrade mmseg_ecolaf."
            )
        _check(report)
    except InputError:
        raise
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {cause}. Run tools/test.py again.") from None
    return report


def supersedes(report: Report, work_dir: Path) -> bool:
    """Whether ``report`` has every subset of the one in ``work_dir``, and so may replace it."""

    def subsets(run: Report) -> set[str]:
        return {subset for entry in run["failures"].values() for subset in entry["subsets"]}

    try:
        earlier = read(work_dir)
    except InputError:
        return True
    # `none` belongs to a failure and not to a choice of subsets.
    return earlier["sensors"] != report["sensors"] or subsets(earlier) - {"none"} <= subsets(report)
