"""What JPEG loses, computed on the frame's own device. A real encoder would make a GPU wait."""

import io
import math
from functools import cache

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from ..compat.copies import tensor_like
from .modes import FailureContext, register_failure

_BLOCK = 8
# The shares of red, green and blue in the luma (ITU-R BT.601).
_RED, _GREEN, _BLUE = 0.299, 0.587, 0.114


@cache
def _steps(quality: int) -> Tensor:
    """``(2, 8, 1, 8)``: the steps to which libjpeg rounds the luma's and the chroma's cosines."""
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG", quality=quality)
    tables = Image.open(file).quantization  # type: ignore[attr-defined]
    return torch.tensor([tables[0], tables[1]]).view(2, _BLOCK, 1, _BLOCK)


def _rounded(planes: Tensor, steps: Tensor) -> Tensor:
    """``planes (C, H, W)``, with the cosines of each block rounded to ``steps``."""
    order = torch.arange(_BLOCK, device=planes.device, dtype=planes.dtype)
    basis = (order[:, None] * (order + 0.5) * math.pi / _BLOCK).cos()
    basis, steps = basis / basis.norm(dim=1, keepdim=True), tensor_like(steps, planes)
    blocks = planes.unflatten(2, (-1, _BLOCK)).unflatten(1, (-1, _BLOCK))
    cosines = torch.einsum("uy,cryqx,vx->cruqv", basis, blocks, basis)
    kept = (cosines / steps).round() * steps
    return torch.einsum("uy,cruqv,vx->cryqx", basis, kept, basis).reshape(planes.shape)


def _in_colour(picture: Tensor, steps: Tensor) -> Tensor:
    """The two colour differences are kept at half the resolution."""
    red, green, blue = picture
    luma = _RED * red + _GREEN * green + _BLUE * blue
    chroma = torch.stack([(blue - luma) / (2 - 2 * _BLUE), (red - luma) / (2 - 2 * _RED)])
    luma, chroma = _rounded(luma[None], steps[0])[0], _rounded(avg_pool2d(chroma, 2), steps[1])
    chroma = interpolate(chroma[None], scale_factor=2, mode="bilinear")[0]
    blue, red = luma + chroma[0] * (2 - 2 * _BLUE), luma + chroma[1] * (2 - 2 * _RED)
    return torch.stack([red, (luma - _RED * red - _BLUE * blue) / _GREEN, blue])


@register_failure("compression", severity=0.8, curve=(0.5, 0.8, 0.95))
def compression(frame: Tensor, severity: float, context: FailureContext) -> Tensor:
    values, (height, width) = context.to_values(frame), frame.shape[1:]
    low, high = values.min().clamp_max(0), values.max().clamp_min(1)
    margins = 0, -width % (2 * _BLOCK), 0, -height % (2 * _BLOCK)
    picture = pad(255 * (values - low) / (high - low) - 128, margins, mode="replicate")
    steps = _steps(max(1, round(100 * (1 - severity))))
    with torch.autocast(frame.device.type, enabled=False):
        # JPEG holds three channels or one.
        decoded = _in_colour(picture, steps) if len(frame) == 3 else _rounded(picture, steps[0])
    decoded = (decoded[:, :height, :width] + 128).round().clamp(0, 255)
    return context.from_values(low + (high - low) * decoded / 255)
