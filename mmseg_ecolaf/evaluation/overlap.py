"""Scores from a confusion matrix, which has a row for each true class."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

# How a class that no label has is scored. None leaves it out unless it is predicted, as MMSeg does;
# "unlabelled" always leaves it out; and a number is its score where it is not predicted either.
Absent = float | Literal["unlabelled"] | None
Score = Literal["IoU", "Dice", "Precision", "Recall"]
_FEW_FRAMES = 20
_BACKGROUNDS = ("background", "bg", "unlabeled", "unlabelled")


def by_class(confusion: np.ndarray, score: Score = "IoU") -> np.ndarray:
    """In percent; NaN for a class with no pixel that the score counts."""
    hits, predicted, labelled = confusion.diagonal(), confusion.sum(0), confusion.sum(1)
    wholes = {"Precision": predicted, "Recall": labelled, "Dice": (predicted + labelled) / 2}
    with np.errstate(invalid="ignore"):
        return 100 * (hits / wholes.get(score, predicted + labelled - hits))


def few_frames(count: int) -> list[str]:
    """A warning, if a test split is too small for its score to mean much."""
    warning = (
        f"The test has only {count} frame{'s' * (count != 1)}, so its score says little: other "
        "frames could move it by ten points or more."
    )
    return [warning] * (count < _FEW_FRAMES)


def mean_over_classes(
    confusion: np.ndarray, absent: Absent, score: Score = "IoU", without: int | None = None
) -> float:
    values = by_class(confusion, score)
    if isinstance(absent, str):
        values[confusion.sum(1) == 0] = np.nan
    elif absent is not None:
        values = np.nan_to_num(values, nan=100 * absent)
    counted = [v for k, v in enumerate(values.tolist()) if k != without and not math.isnan(v)]
    return sum(counted) / len(counted) if counted else math.nan


def background_of(classes: Sequence[str], confusion: np.ndarray) -> int | None:
    """The class that is named so; else one that has over half of the labels."""
    named = [k for k, name in enumerate(classes) if name.lower() in _BACKGROUNDS]
    labels = confusion.sum(1)
    return named[0] if named else int(labels.argmax()) if 2 * labels.max() > labels.sum() else None
