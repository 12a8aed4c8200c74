"""The failures that ship. Each acts on one normalised frame ``(C, H, W)``."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad
from torchvision.transforms.v2.functional import gaussian_blur

from ..errors import InputError
from .modes import FailureContext, register_failure


@register_failure("zeroed", levels=(1,), constant=True)
def zeroed(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return torch.zeros_like(frame)


# A network without an expert to leave out gets zeros instead.
register_failure("removed", levels=(1,), constant=True)(zeroed)


@register_failure("black", constant=True, curve=(0.5, 0.8, 1))
def black(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return frame.lerp(context.level(frame, 0.0), severity)


@register_failure("saturated", constant=True, curve=(0.5, 0.8, 1))
def saturated(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return frame.lerp(context.level(frame, 1.0), severity)


@register_failure("noise", highest=10, curve=(0.2, 0.5, 1.5))
def noise(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return frame + severity * context.normal(frame)


def _extremes(frame: Tensor, density: float, draw: Tensor) -> Tensor:
    extremes = torch.where(draw < density / 2, frame.max(), frame.min())
    return torch.where(draw < density, extremes, frame)


@register_failure("salt_pepper", severity=0.2, curve=(0.01, 0.05, 0.2))
def salt_pepper(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return _extremes(frame, severity, context.uniform(frame[:1]))


@register_failure("blur", severity=0.5, curve=(0.15, 0.3, 0.7))
def blur(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    sigma = severity * min(frame.shape[1:]) / 20
    size = 2 * min(math.ceil(3 * sigma), min(frame.shape[1:]) - 1) + 1
    across = gaussian_blur(frame, [size, 1], [sigma, sigma])
    return gaussian_blur(across, [1, size], [sigma, sigma])


def _side(shape: tuple[int, int], share: float, context: FailureContext) -> tuple[slice, slice]:
    axis, far = context.random.randrange(2), context.random.randrange(2)
    length = round(share * shape[axis])
    band = slice(shape[axis] - length, None) if far else slice(length)
    return (slice(None), band) if axis else (band, slice(None))


@register_failure("region", severity=0.5, area=_side, curve=(0.15, 0.3, 0.6))
def region(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return context.level(frame, 0.0)


def shift_of(shape: Sequence[int], severity: float, context: FailureContext) -> tuple[int, int]:
    """The (dy, dx) by which ``misaligned`` moves a frame, given a fresh context."""
    angle, distance = context.random.uniform(0, 2 * math.pi), severity * min(shape)
    return round(distance * math.sin(angle)), round(distance * math.cos(angle))


@register_failure("misaligned", severity=0.1, highest=0.5, curve=(0.03, 0.08, 0.15))
def misaligned(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    y, x = shift_of(frame.shape[1:], severity, context)
    return pad(frame, (x, -x, y, -y), mode="replicate")


@register_failure("frozen", needs_other_frame=True)
def frozen(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    if context.other_frame is None:
        raise InputError(
            "This failure takes a frame from another sample, so it needs "
            "MissingModalityHook in `default_hooks` and a dataset of two samples or more."
        )
    other = interpolate(context.other_frame[None], frame.shape[1:], mode="bilinear")
    return frame.lerp(other[0], severity)


@register_failure("low_resolution", severity=0.5, curve=(0.12, 0.25, 0.5))
def low_resolution(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    block = max(2, round(severity * min(frame.shape[1:]) / 8))
    coarse = avg_pool2d(frame[None], block, ceil_mode=True)
    return interpolate(coarse, frame.shape[1:], mode="bilinear")[0]


@register_failure("rmm", severity=0.5, curve=(0.25, 0.5, 0.75))
def rmm(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return frame * (context.uniform(frame) >= severity)


@register_failure("nm", severity=2, highest=3, levels=(1, 2, 3), all_at_once=True)
def nm(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    density, deviation = ((0.05, 0.1), (0.1, 0.2), (0.2, 0.5))[int(severity) - 1]
    frame = _extremes(frame, density, context.uniform(frame))  # each channel on its own
    return frame if context.sensor.kind == "event" else noise(frame, deviation, context)
