"""Failures of real devices, which leave a frame that looks alive."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from ..compat.copies import tensor_like
from .builtin import frozen
from .modes import FailureContext, register_failure

_BLOBS, _SPECKS = 8, 40  # across the short side
_PACKETS = 48  # in a frame


def _pierced(frame: Tensor, severity: float, context: FailureContext, across: int) -> Tensor:
    cells = [max(2, round(across * length / min(frame.shape[1:]))) for length in frame.shape[1:]]
    field = context.normal(frame.new_empty(1, 1, *cells))
    field = interpolate(field, frame.shape[1:], mode="bicubic")[0]
    values, rank = field.flatten(), max(1, round(severity * field.numel()))
    # Each is many times the slower of the two on the other kind of device.
    lost = field <= (
        values.kthvalue(rank).values if field.is_cpu else values.sort().values[rank - 1]
    )
    return frame.where(~lost, tensor_like(context.sensor.empty, frame).view(-1, 1, 1))


@register_failure("holes", severity=0.3, patchy=True, curve=(0.05, 0.2, 0.5))
def holes(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return _pierced(frame, severity, context, _BLOBS)


@register_failure("speckled", severity=0.1, patchy=True, curve=(0.02, 0.1, 0.3))
def speckled(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return _pierced(frame, severity, context, _SPECKS)


def _warped(frame: Tensor, angle: float, zoom: float) -> Tensor:
    cosine, sine, aspect = math.cos(angle), math.sin(angle), frame.shape[1] / frame.shape[2]
    matrix = tensor_like([[[cosine, -sine * aspect, 0], [sine / aspect, cosine, 0]]], frame) / zoom
    grid = affine_grid(matrix, [1, *frame.shape], align_corners=False)
    return grid_sample(frame[None], grid, padding_mode="border", align_corners=False)[0]


@register_failure("rotated", severity=3, highest=180, curve=(1, 3, 8))
def rotated(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return _warped(frame, math.radians(severity) * context.random.choice((-1, 1)), 1)


@register_failure("zoomed", severity=0.1, curve=(0.03, 0.1, 0.2))
def zoomed(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return _warped(frame, 0, 1 + severity)


@register_failure("lagging", severity=3, highest=100, frames_back=math.ceil, curve=(1, 3, 10))
def lagging(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return frozen(frame, 1, context)


def _bottom(shape: tuple[int, int], share: float, context: FailureContext) -> tuple[slice, slice]:
    return slice(shape[0] - round(share * shape[0]), None), slice(None)


@register_failure(
    "torn", severity=0.5, area=_bottom, frames_back=lambda _: 1, curve=(0.1, 0.3, 0.6)
)
def torn(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return frozen(frame, 1, context)


@register_failure("lost_packets", severity=0.2, patchy=True, curve=(0.05, 0.2, 0.5))
def lost_packets(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    lost = context.random.sample(range(_PACKETS), max(1, round(severity * _PACKETS)))
    packet = torch.arange(frame.shape[1], device=frame.device) * _PACKETS // frame.shape[1]
    kept = (packet[:, None] != tensor_like(lost, packet)).all(1, keepdim=True)
    return frame.where(kept, context.level(frame, 0.0))


@register_failure("covered", severity=0.01, highest=0.1, curve=(0.003, 0.01, 0.05))
def covered(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    # In the dark, a sensor still reads a small offset and its own noise.
    dark = context.random.uniform(0, 3) + context.random.random() * context.normal(frame)
    return context.level(frame, 0.0).lerp(context.level(frame, 1.0), severity * dark.clamp_min(0))


@register_failure("row_noise", severity=0.5, highest=10, curve=(0.1, 0.4, 1.5))
def row_noise(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return frame + severity * context.normal(frame[:1, :, :1])


@register_failure("fixed_pattern", severity=0.5, highest=10, curve=(0.1, 0.4, 1.5))
def fixed_pattern(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    return frame + severity * context.normal(frame[:1, :1])
