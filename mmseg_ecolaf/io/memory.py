"""Frames that a program holds in memory, read as the same file would be."""

import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ..errors import InputError
from .decode import Raster, check_header, upright, with_channel_axis

_GREY_MODES = ("1", "L", "LA", "I", "F")


def as_raster(frame: Any, channels: int, origin: str, alone: bool = False) -> Raster:
    """An array ``(H, W, C)``, a Pillow picture, or a tensor ``(C, H, W)``."""
    turn = 1
    if isinstance(frame, Image.Image):
        check_header(origin, frame.size)
        turn = frame.getexif().get(ExifTags.Base.Orientation, 1)
        plain = frame.mode in ("RGB", "RGBA") or frame.mode.partition(";")[0] in _GREY_MODES
        frame = np.asarray(frame if plain else frame.convert("RGB"))
    elif "torch" in sys.modules and isinstance(frame, sys.modules["torch"].Tensor):
        frame = frame.detach().cpu()
        frame = frame[0] if frame.ndim == 4 and len(frame) == 1 else frame
        # Channels come first in PyTorch, unless only the last axis can hold them.
        fits = (1, 3, 4, channels)
        if frame.ndim == 3 and (len(frame) in fits or frame.shape[2] not in fits):
            frame = frame.permute(1, 2, 0)
        frame = (frame.float() if frame.is_floating_point() else frame).numpy()
    elif not isinstance(frame, np.ndarray):
        raise InputError(
            f"{origin} is a {type(frame).__name__}. Give a path, an array, a Pillow picture or a "
            "tensor; or None if the sensor is absent."
        )
    return upright(Raster(with_channel_axis(frame, origin), orientation=turn), origin, alone)
