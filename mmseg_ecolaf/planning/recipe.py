"""The sizes and the length that suit a dataset and a device."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

_PATCH = 14
# A frame of up to so many pixels is taken whole. A larger one is cut into crops of this side.
_WHOLE, _CROP = 350_000, 448
# A dataset of few frames gets more views of each, up to about so many in all.
_VIEWS, _MOST_VIEWS = 360, 64
_SMALL_DATASET = 150


class _Budget(NamedTuple):
    # Patches through the backbone in all, and the fewest and the most for one view.
    patches: float
    view: tuple[int, int]
    # Pixels through the heads in all.
    pixels: float


# A CPU's is about ten minutes of two cores. On a GPU the data's own needs come first.
_BUDGETS = {False: _Budget(9e5, (256, 1200), 1e9), True: _Budget(math.inf, (256, 1400), 1e11)}
_FEWEST_SAMPLES, _EPOCHS = 1800, {False: 12, True: 40}


class Recipe(NamedTuple):
    """``slides`` is whether the test works in windows. ``views`` is None without a cache."""

    crop: tuple[int, int]
    slides: bool
    input_size: float
    views: int | None
    batch: int
    epochs: int
    # Few frames get a smaller head, with more dropout.
    small: bool


def _crop(shapes: Counter[tuple[int, ...]], side: int | None) -> tuple[tuple[int, int], bool]:
    sizes = np.array(list(shapes.elements()))
    height, width = np.median(sizes, axis=0).astype(int).tolist()
    if side is None and sizes.prod(1).max() <= _WHOLE:
        return (height, width), False
    crop = min(side or _CROP, height), min(side or _CROP, width)
    return crop, bool((sizes.max(0) > crop).any())


def decide_recipe(
    shapes: Counter[tuple[int, ...]],
    frames: int,
    sensors: int,
    on_gpu: bool,
    crop: int | None = None,
    batch: int | None = None,
    epochs: int | None = None,
) -> Recipe:
    """``shapes`` counts the frames' sizes. The last three are the user's, if any."""
    budget, (size, slides) = _BUDGETS[on_gpu], _crop(shapes, crop)
    area = math.prod(size)
    crops_a_frame = max(1.0, float(np.median([math.prod(s) for s in shapes.elements()])) / area)
    views = min(math.ceil(_VIEWS / frames), round(4 * crops_a_frame), _MOST_VIEWS)
    total = frames * views
    patches = np.clip(budget.patches / (total * sensors), *budget.view)
    # Small frames gain from being enlarged, but no further than twice.
    factor = round(float(np.clip(math.sqrt(patches * _PATCH**2 / area), 0.5, 2.05)), 2)
    affordable = max(_FEWEST_SAMPLES, budget.pixels / (area * sensors))
    samples = min(max(_EPOCHS[on_gpu] * frames, _FEWEST_SAMPLES), affordable, 60 * total)
    epochs = epochs or max(1, round(samples / frames))
    cached = epochs > 1 and not on_gpu
    batch = batch or (4 if total <= _VIEWS * 1.5 or area > 150_000 else 8)
    return Recipe(
        size, slides, factor, views if cached else None, batch, epochs, frames <= _SMALL_DATASET
    )
