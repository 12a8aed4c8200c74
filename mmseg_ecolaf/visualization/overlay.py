"""A frame of the overlay video: the labels over a sensor, and each sensor's state."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..results import Result, is_disputed, state_of
from ..sensors import Modalities
from .panel import title_of
from .text import HEIGHT, line
from .tiles import label_tile, laid_over, sensor_tile

_LEAST_WIDTH = 480


def _caption(result: Result, name: str) -> str:
    own = result["sensors"].get(name, {})
    rated = state_of(result, name) == "live" and "health" in own
    return title_of(result, name) + (f", health {own['health'].mean():.1f}" if rated else "")


def overlay(
    modalities: Modalities, image: np.ndarray, result: Result, palette: Sequence[Sequence[int]]
) -> np.ndarray:
    """``image`` is the stacked sensors ``(C, h, w)`` as they were read. Small ones are enlarged."""
    sensor = next((s for s in modalities if state_of(result, s.name) == "live"), modalities[0])
    colours = label_tile(result["predictions"], palette)
    factor = -(-_LEAST_WIDTH // colours.shape[1])
    colours = cv2.resize(colours, None, fx=factor, fy=factor, interpolation=cv2.INTER_NEAREST)
    under = sensor_tile(sensor, sensor.scaled(image[modalities.span(sensor)]))
    captions = [
        *(_caption(result, n) for n in modalities.names),
        *["disputed"] * is_disputed(result),
    ]
    text = line("  |  ".join(captions), colours.shape[1] - 4)
    strip = np.full((HEIGHT, colours.shape[1], 3), 255, np.uint8)
    strip[:, 4 : 4 + text.shape[1]] = text
    return np.vstack([laid_over(under, colours), strip])
