"""From stored values to what a network sees."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .modality import Modalities, full_scale


def flipped_axes(meta: Mapping[str, Any]) -> tuple[int, ...]:
    """The axes along which the pipeline mirrored a sample."""
    if not meta.get("flip"):
        return ()
    return {"horizontal": (-1,), "vertical": (-2,), "diagonal": (-2, -1)}[meta["flip_direction"]]


class SensorNormalizer(nn.Module):
    """Scales and normalises a stacked image, and changes the signs that a mirror changes."""

    scale: Tensor
    mean: Tensor
    std: Tensor
    origin: Tensor
    mirror_x: Tensor
    mirror_y: Tensor

    def __init__(self, modalities: Modalities) -> None:
        super().__init__()
        channels = [(sensor, c) for sensor in modalities for c in range(sensor.channels)]
        columns = {
            "scale": [sensor.scale or math.nan for sensor, _ in channels],
            "mean": [sensor.mean[c] for sensor, c in channels],
            "std": [sensor.std[c] for sensor, c in channels],
            "origin": [(s.mirror_origin - s.mean[c]) / s.std[c] for s, c in channels],
            "mirror_x": [c in sensor.mirror_x for sensor, c in channels],
            "mirror_y": [c in sensor.mirror_y for sensor, c in channels],
        }
        for name, values in columns.items():
            column = torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)
            self.register_buffer(name, column, persistent=False)
        self.has_signs = any(sensor.mirror_x or sensor.mirror_y for sensor in modalities)

    def forward(self, image: Tensor, flipped: tuple[int, ...] = ()) -> Tensor:
        """Normalise ``(..., C, H, W)``, whose pixels were mirrored along the ``flipped`` axes."""
        scale = self.scale.nan_to_num(full_scale(image.dtype))
        image = (image.float() / scale).sub_(self.mean).div_(self.std)
        for axis in flipped if self.has_signs else ():
            signs = self.mirror_x if axis == -1 else self.mirror_y
            image = image.lerp(2 * self.origin - image, signs)
        return image
