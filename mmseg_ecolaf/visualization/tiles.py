"""One array as one small RGB picture."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import cv2
import numpy as np

from ..sensors.modality import IGNORE, Modality

SIDE = 256
UNLABELLED = (0, 0, 0)
# For wrong pixels. The first that is far from every class's colour is taken.
_STRIKING = [
    (230, 30, 40),
    (255, 0, 255),
    *product(range(0, 256, 51), range(0, 154, 51), range(0, 256, 51)),
]
_FAR = 110
_OPACITY = 0.55


def thumbnail(values: Any) -> Any:
    """An array or tensor ``(..., H, W)``, sampled so that its long side is ``SIDE``."""
    scale = SIDE / max(values.shape[-2:])
    if scale == 1:
        return values
    rows, columns = (
        ((np.arange(size) + 0.5) * (length / size)).astype(int)
        for length in values.shape[-2:]
        for size in [max(1, round(length * scale))]
    )
    if isinstance(values, np.ndarray):
        return values.take(rows, -2).take(columns, -1)
    return values[..., rows, :][..., columns]


def _bytes(values: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.maximum(values, 0), alpha=255)


def _coloured(values: np.ndarray, colormap: int) -> np.ndarray:
    return cv2.cvtColor(cv2.applyColorMap(_bytes(values), colormap), cv2.COLOR_BGR2RGB)


def _percentiles(values: np.ndarray) -> np.ndarray:
    """The 1st and the 99th, of a few thousand of the values."""
    some = np.sort(values.ravel()[:: values.size // 4000 | 1])
    return some[[len(some) // 100, -1 - len(some) // 100]] if len(some) else np.zeros(2)


def _stretched(values: np.ndarray, measured: np.ndarray | None) -> np.ndarray:
    """The 1st to the 99th percentile as 0 to 1. A constant frame keeps its level."""
    low, high = _percentiles(values if measured is None else values[..., measured])
    return (values - low) / (high - low) if high - low > 1e-6 else values


def sensor_tile(sensor: Modality, values: np.ndarray) -> np.ndarray:
    """Scaled values ``(C, h, w)``, shown in the way that suits the sensor's kind."""
    measured = None
    if sensor.nodata is not None:  # holes were filled with the mean
        measured = ~np.isclose(values, np.reshape(sensor.mean, (-1, 1, 1)), 1e-6, 1e-7).all(0)
    if sensor.kind == "angle" and sensor.channels <= 2:
        turns = np.arctan2(*values) / (2 * np.pi) if sensor.channels == 2 else values[0]
        picture = _coloured(turns - np.floor(turns), cv2.COLORMAP_TWILIGHT)
    elif sensor.kind == "depth" and sensor.channels == 1:
        picture = _coloured(_stretched(values[0], measured), cv2.COLORMAP_TURBO)
    else:
        shown = np.linspace(0, sensor.channels - 1, 3).round().astype(int)
        values = values if sensor.channels == 1 else values[shown]
        # Colour keeps its look, unless it uses a small part of its range, or exceeds it.
        natural = sensor.kind == "color" and 0.25 < _percentiles(values)[1] < 2
        planes = [_bytes(plane) for plane in (values if natural else _stretched(values, measured))]
        picture = cv2.merge(planes * (3 // len(planes)))
    return picture if measured is None else picture * measured[..., None]


def label_tile(labels: np.ndarray, palette: Sequence[Sequence[int]]) -> np.ndarray:
    colours = np.full((256, 1, 3), UNLABELLED, np.uint8)
    colours[: len(palette), 0] = palette
    return cv2.applyColorMap(labels.astype(np.uint8), colours)


def greyed(picture: np.ndarray) -> np.ndarray:
    """Without its own colours, so that those laid over it match the legend."""
    return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def laid_over(picture: np.ndarray, colours: np.ndarray) -> np.ndarray:
    if picture.shape != colours.shape:
        picture = cv2.resize(picture, colours.shape[1::-1])
    return cv2.addWeighted(picture, 1 - _OPACITY, colours, _OPACITY, 0)


def error_colour(palette: Sequence[Sequence[int]]) -> tuple[int, ...]:
    gaps = np.linalg.norm(np.array(_STRIKING)[:, None] - [*palette, UNLABELLED], axis=2).min(1)
    return _STRIKING[int(np.minimum(gaps, _FAR).argmax())]


def error_tile(
    picture: np.ndarray, labels: np.ndarray, truth: np.ndarray, colour: Sequence[int]
) -> np.ndarray:
    tile = laid_over(picture, np.full((*labels.shape, 3), 255, np.uint8))
    tile[(labels != truth) & (truth != IGNORE)] = colour
    return tile


def unit_tile(values: np.ndarray) -> np.ndarray:
    """Values from 0 to 1, on a fixed scale."""
    return _coloured(values, cv2.COLORMAP_VIRIDIS)
