"""Failures of the light and the lens, after which a frame often still shows the scene."""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from .modes import FailureContext, register_failure

# As shares of full scale: a camera's own noise, and the brightness of thick fog.
_READ_NOISE, _AIRLIGHT = 2 / 255, 0.8
# At the middle of the worst glare, the scene is so many times as bright.
_GLARE_GAIN = 5


@register_failure("dusk", severity=0.8, curve=(0.5, 0.8, 0.95))
def dusk(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    values = context.to_values(frame)
    dimmed = (1 - severity) * values + _READ_NOISE * context.normal(frame)
    return context.from_values(dimmed.maximum(values.min().clamp_max(0)))


@register_failure("haze", severity=0.6, curve=(0.3, 0.6, 0.85))
def haze(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    thickness = 0.5 + context.uniform(frame.new_empty(1, 1, 3, 3))
    thickness = interpolate(thickness, frame.shape[1:], mode="bilinear", align_corners=True)[0]
    return context.level(frame, _AIRLIGHT).lerp(frame, (1 - severity) ** thickness)


@register_failure("glare", severity=0.6, curve=(0.3, 0.6, 1))
def glare(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    rows, columns = (
        (torch.arange(n, device=frame.device) - context.random.random() * n) / min(frame.shape[1:])
        for n in frame.shape[1:]
    )
    flare = severity * (-(rows[:, None] ** 2 + columns**2) / severity).exp()
    values = context.to_values(frame)
    lit = values * (1 + (_GLARE_GAIN - 1) * flare) + flare / 2
    return context.from_values(lit.minimum(values.max().clamp_min(1)))


@register_failure("motion_blur", severity=0.07, highest=0.5, curve=(0.03, 0.07, 0.15))
def motion_blur(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    angle, (height, width) = context.random.uniform(0, math.pi), frame.shape[1:]
    reach = max(1, round(severity * min(height, width) / 2))
    wide, total = pad(frame, (reach,) * 4, mode="replicate"), torch.zeros_like(frame)
    for step in range(-reach, reach + 1):
        top, left = (reach + round(step * part) for part in (math.sin(angle), math.cos(angle)))
        total += wide[:, top : top + height, left : left + width]
    return total / (2 * reach + 1)
