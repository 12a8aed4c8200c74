"""From a sample's files or arrays to its sensors, and from those to one stacked image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from ..modality import Modalities, Modality, full_scale
from .decode import decode, with_channel_axis

Input = str | Path | np.ndarray


def resize(array: np.ndarray, shape: tuple[int, int], interpolation: int) -> np.ndarray:
    """Resize ``(H, W, C)`` to ``shape``, with any number of channels."""
    if array.shape[:2] == shape:
        return array
    if array.shape[2] == 1 or (array.shape[2] <= 4 and array.strides[2] == array.itemsize):
        return np.atleast_3d(cv2.resize(array, shape[::-1], interpolation=interpolation))
    planes = np.empty((array.shape[2], *shape), array.dtype)
    for plane, source in zip(planes, array.transpose(2, 0, 1), strict=True):
        cv2.resize(source, shape[::-1], plane, interpolation=interpolation)
    return planes.transpose(1, 2, 0)


def colour_or_grey(array: np.ndarray) -> np.ndarray:
    """Drop the alpha channel of RGBA, or of grey with alpha."""
    return array[..., :-1] if array.shape[2] in (2, 4) else array


def is_grey(array: np.ndarray) -> bool:
    return bool((array[..., 1:] == array[..., :1]).all())


def _fit_channels(
    array: np.ndarray, width: int, bands: tuple[int, ...] | None, sensor: Modality, origin: str
) -> np.ndarray:
    stored = array.shape[2]
    if bands and max(bands) < stored:
        return array[..., list(bands)]
    if stored == width:
        return array
    # Only integer pictures have alpha; a surplus channel of floats is data.
    picture = colour_or_grey(array) if array.dtype.kind == "u" and not bands else array
    if width == 3 and picture.shape[2] in (1, 3):
        return picture if picture.shape[2] == 3 else picture.repeat(3, axis=2)
    if width == 1 and stored <= 4 and is_grey(picture):
        return picture[..., :1]
    raise InputError(
        f"{origin} has {stored} channels in shape {array.shape}, but sensor '{sensor.name}' "
        f"takes {f'bands {list(bands)}' if bands else width} from it. Save it as (H, W, {width}), "
        "or correct the sensor's `channels` or `bands`."
    )


def _exact_values(array: np.ndarray, sensor: Modality, origin: str) -> np.ndarray:
    """Check the values, fill the holes, and give uint8, uint16 or float32."""
    if sensor.scale is None and array.dtype.kind in "iu" and array.dtype not in ("u1", "u2"):
        raise InputError(
            f"{origin} holds {array.dtype}, which has no natural full scale. "
            f"Give sensor '{sensor.name}' a `scale`, or save it as 8-bit, 16-bit or float."
        )
    if sensor.scale is not None and sensor.scale > 255 and array.dtype == np.uint8:
        raise InputError(
            f"{origin} is 8-bit, but sensor '{sensor.name}' has scale={sensor.scale:g}, so its "
            "unit is unclear. Save the raw values, or remove `scale` to use each type's range."
        )
    if sensor.nodata is not None:
        holes = array == sensor.nodata
        if array.dtype.kind == "f":
            holes |= ~np.isfinite(array)
        fill = np.array(sensor.mean, np.float32) * (sensor.scale or 1)
        array = np.where(holes, fill, _copy(array, sensor, np.empty(array.shape, np.float32)))
    if array.dtype not in ("u1", "u2"):
        array = array.astype(np.float32, copy=False)
        if not np.isfinite(array).all():
            raise InputError(
                f"{origin} contains NaN or infinity. Repair it, or give sensor "
                f"'{sensor.name}' nodata='nan' if those values mark holes."
            )
    return array


def _copy(array: np.ndarray, sensor: Modality, out: np.ndarray) -> np.ndarray:
    """Widen into ``out``. Unless the sensor fixes its scale, full scale stays full scale."""
    old, new = full_scale(array.dtype), full_scale(out.dtype)
    if sensor.scale is not None or old == new:
        out[:] = array
    elif new > old:
        np.multiply(array, out.dtype.type(new // old), out=out)
    else:
        np.divide(array, out.dtype.type(old), out=out)
    return out


def _planes(parts: Sequence[tuple[np.ndarray, Modality, int]], channels: int) -> np.ndarray:
    """``(H, W, channels)`` from arrays, their sensors and their first channels; the rest is 0.

    It lies channel by channel in memory, which is how the model wants it.
    """
    dtype = np.result_type(*(array for array, _, _ in parts))
    whole = sum(array.shape[2] for array, _, _ in parts) == channels
    planes = (np.empty if whole else np.zeros)((channels, *parts[0][0].shape[:2]), dtype)
    for array, sensor, start in parts:
        for index in range(array.shape[2]):
            _copy(array[..., index], sensor, planes[start + index])
    return planes.transpose(1, 2, 0)


def check_size(shape: Sequence[int], origin: str, expected: Sequence[int], other: str) -> None:
    if tuple(shape[:2]) != tuple(expected[:2]):
        raise InputError(
            f"{origin} is {shape[1]} x {shape[0]}, but {other} is {expected[1]} x {expected[0]}. "
            "A sample's files must be aligned and of one size: register or resize them."
        )


def read_sensor(
    sensor: Modality, given: Input | Sequence[Input], decoded: dict[str, np.ndarray]
) -> tuple[np.ndarray, str]:
    """One sensor as ``(H, W, channels)``, and what to call its input in an error.

    Args:
        given: One input for each of the sensor's files, or a single one with all its channels.
        decoded: The files read so far, since sensors may share one.
    """
    items = [given] if isinstance(given, Input) else list(given)
    layout = [(w, source.bands) for w, source in zip(sensor.widths, sensor.files, strict=True)]
    if len(items) == 1 and len(layout) > 1:
        layout = [(sensor.channels, None)]
    if len(items) != len(layout):
        raise InputError(f"Sensor '{sensor.name}' takes {len(layout)} files, not {len(items)}.")
    parts, origins, start = [], [], 0
    for item, (width, bands) in zip(items, layout, strict=True):
        if isinstance(item, np.ndarray):
            origin = f"The '{sensor.name}' array"
            array = with_channel_axis(item, origin)
        else:
            origin = str(item)
            array = decoded[origin] = decoded[origin] if origin in decoded else decode(item)
        array = _fit_channels(array, width, bands, sensor, origin)
        parts.append((_exact_values(array, sensor.part(start, width), origin), sensor, start))
        origins.append(origin)
        check_size(array.shape, origin, parts[0][0].shape, origins[0])
        start += width
    return parts[0][0] if len(parts) == 1 else _planes(parts, start), origins[0]


def read_sensors(
    modalities: Modalities, inputs: Mapping[str, Any], decoded: dict[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """The sensors that ``inputs`` names, as arrays of one height and width."""
    names = modalities.select(inputs)
    if not names:
        raise InputError(f"A sample needs at least one of: {', '.join(modalities.names)}.")
    decoded = decoded or {}
    read = {s: read_sensor(s, inputs[s.name], decoded) for s in modalities if s.name in names}
    reference, other = read[min(read, key=lambda sensor: sensor.enlarge)]
    arrays = {}
    for sensor, (array, origin) in read.items():
        if sensor.enlarge and array.shape[0] < reference.shape[0]:
            array = resize(array, reference.shape[:2], cv2.INTER_NEAREST_EXACT)
        check_size(array.shape, origin, reference.shape, other)
        arrays[sensor.name] = array
    return arrays


def stack(modalities: Modalities, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """All sensors as one ``(H, W, C)`` image of the narrowest exact type; absent ones are 0."""
    parts = [(arrays[s.name], s, modalities.span(s).start) for s in modalities if s.name in arrays]
    return _planes(parts, modalities.channels)
