"""The confusion matrix, and accuracy against coverage."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..files import atomic_path

_MOST_NUMBERED = 20


def _save(figure: Figure, path: Path) -> None:
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=100, bbox_inches="tight")


def draw_confusion(
    confusion: Sequence[Sequence[int]], classes: Sequence[str], subset: str, path: Path
) -> None:
    counts, side = np.array(confusion), min(4 + 0.14 * len(classes), 30)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    figure = Figure(figsize=(side + 1, side))
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true class", shrink=0.8)
    style: dict[str, Any] = {"fontsize": min(10, 45 * side / len(classes)), "parse_math": False}
    axes.set_xticks(range(len(classes)), classes, rotation=90, **style)
    axes.set_yticks(range(len(classes)), classes, **style)
    axes.set(xlabel="predicted", ylabel="true", title=f"Confusion with {subset}")
    for row, column in np.argwhere(counts) if len(classes) <= _MOST_NUMBERED else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    _save(figure, path)


def draw_coverage(subsets: Mapping[str, Any], failure: str, path: Path) -> None:
    figure = Figure(figsize=(6, 4))
    axes = figure.subplots()
    for subset, scores in subsets.items():
        curve = scores["coverage"]
        axes.plot([*map(int, curve)], [*curve.values()], marker="o", label=subset, clip_on=False)
    axes.set(xlabel="samples answered (%), least uncertain first", ylabel="accuracy (%)")
    axes.set(ylim=(0, 100), title="Accuracy when uncertain samples are deferred")
    axes.legend(title=f"surviving sensors ({failure})")
    axes.grid(alpha=0.3)
    _save(figure, path)
