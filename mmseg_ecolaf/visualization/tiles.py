"""One array as one small RGB picture."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ..sensors.modality import Modality

SIDE = 256
UNLABELLED = (0, 0, 0)


def thumbnail(tensor: Tensor) -> Tensor:
    """``(..., H, W)`` sampled so that its long side is ``SIDE``, on the tensor's own device."""
    scale = SIDE / max(tensor.shape[-2:])
    rows, columns = (
        ((torch.arange(size, device=tensor.device) + 0.5) * (length / size)).long()
        for length in tensor.shape[-2:]
        for size in [max(1, round(length * scale))]
    )
    return tensor[..., rows[:, None], columns]


def _bytes(values: np.ndarray) -> np.ndarray:
    return (values.clip(0, 1) * 255 + 0.5).astype(np.uint8)


def _coloured(values: np.ndarray, colormap: int) -> np.ndarray:
    return cv2.applyColorMap(_bytes(values), colormap)[..., ::-1]


def _stretched(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The 1st to the 99th percentile as 0 to 1. A constant frame keeps its level."""
    low, high = np.percentile(values[measured][::7], (1, 99)) if measured.any() else (0, 0)
    return (values - low) / (high - low) if high - low > 1e-6 else values


def sensor_tile(sensor: Modality, frame: Tensor) -> np.ndarray:
    """A normalised frame ``(C, h, w)``, shown in the way that suits the sensor's kind."""
    normalised = frame.float().cpu().numpy().transpose(1, 2, 0)
    values = normalised * np.array(sensor.std, "f4") + np.array(sensor.mean, "f4")
    measured = np.ones(values.shape[:2], bool)
    if sensor.nodata is not None:  # holes were filled with the mean
        measured = (np.abs(normalised) > 1e-6).any(2)
    if sensor.kind == "angle" and sensor.channels <= 2:
        pair = sensor.channels == 2
        turns = np.arctan2(values[..., 0], values[..., 1]) / 2 / np.pi if pair else values[..., 0]
        picture = _coloured(turns % 1, cv2.COLORMAP_TWILIGHT)
    elif sensor.kind == "depth" and sensor.channels == 1:
        picture = _coloured(_stretched(values[..., 0], measured), cv2.COLORMAP_TURBO)
    else:
        values = values[..., np.linspace(0, sensor.channels - 1, 3).round().astype(int)]
        # Colour keeps its look, unless it uses a small part of its range, or exceeds it.
        natural = sensor.kind == "color" and 0.25 < np.percentile(values[::4, ::4], 99) < 2
        picture = _bytes(values if natural else _stretched(values, measured))
    return picture * measured[..., None]


def label_tile(labels: Tensor, palette: Sequence[Sequence[int]]) -> np.ndarray:
    colours = np.array([*palette, UNLABELLED], np.uint8)
    return colours[labels.clamp_max(len(palette)).cpu().numpy()]


def unit_tile(values: Tensor) -> np.ndarray:
    """Values from 0 to 1, on a fixed scale."""
    return _coloured(values.float().cpu().numpy(), cv2.COLORMAP_VIRIDIS)
