"""A frame of the overlay video: the labels over a sensor, and each sensor's state."""

from collections.abc import Sequence

import cv2
import numpy as np
from torch import Tensor

from ..sensors import Modality
from .tiles import label_tile, sensor_tile

_OPACITY = 0.45
_LEAST_WIDTH, _LINE = 480, 22


def overlay(
    sensor: Modality, frame: Tensor, labels: Tensor, palette: Sequence[Sequence[int]], caption: str
) -> np.ndarray:
    """``frame`` is the sensor's normalised ``(C, h, w)``. Small frames are enlarged."""
    factor = -(-_LEAST_WIDTH // labels.shape[1])
    size = (labels.shape[1] * factor, labels.shape[0] * factor)
    under = cv2.resize(np.ascontiguousarray(sensor_tile(sensor, frame)), size)
    over = cv2.resize(label_tile(labels, palette), size, interpolation=cv2.INTER_NEAREST)
    strip = np.zeros((_LINE, size[0], 3), np.uint8)
    cv2.putText(strip, caption, (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3, 1, cv2.LINE_AA)
    return np.vstack([cv2.addWeighted(under, 1 - _OPACITY, over, _OPACITY, 0), strip])
