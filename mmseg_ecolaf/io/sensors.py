"""From a sample's files or arrays to its sensors, and from those to one stacked image."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..errors import InputError
from ..sensors.modality import Modalities, Modality, full_scale
from ..sensors.units import Profile, Units, profile
from .decode import TIFFS, Raster, decode
from .geotiff import check_same_place
from .memory import as_raster

# No sensor measures this much. Rasters mark holes with such values.
_ABSURD = 1e30
_TOP = np.iinfo(np.uint16).max


class Reading(NamedTuple):
    """One sensor's ``pixels (H, W, C)``, and a profile of each input by its name in errors.

    ``outside (H, W)`` is true where the sensor has no data, and None without such a place.
    """

    pixels: np.ndarray
    profiles: list[tuple[str, Profile]]
    outside: np.ndarray | None = None

    @property
    def origin(self) -> str:
        return self.profiles[0][0]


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


def fit_square(image: np.ndarray, side: int) -> np.ndarray:
    """With its long side resized to ``side``, in the middle of a black square."""
    scale = side / max(image.shape[:2])
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    top, left = (side - height) // 2, (side - width) // 2
    square = np.zeros((side, side, image.shape[2]), image.dtype)
    method = cv2.INTER_LINEAR if scale > 1 else cv2.INTER_AREA
    square[top : top + height, left : left + width] = resize(image, (height, width), method)
    return square


def colour_or_grey(array: np.ndarray) -> np.ndarray:
    """Drop the alpha channel of RGBA, or of grey with alpha."""
    return array[..., :-1] if array.shape[2] in (2, 4) else array


def is_grey(array: np.ndarray) -> bool:
    return bool((array[..., 1:] == array[..., :1]).all())


def _fit_channels(
    raster: Raster, width: int, bands: tuple[int, ...] | None, sensor: Modality, origin: str
) -> np.ndarray:
    array = raster.pixels
    stored = array.shape[2]
    if bands and max(bands) < stored:
        return array[..., list(bands)]
    if stored == width:
        return array
    # Only integer pictures have alpha; a surplus channel of floats is data.
    has_alpha = raster.alpha and array.dtype.kind == "u" and not bands
    picture = colour_or_grey(array) if has_alpha else array
    if width == 3 and picture.shape[2] in (1, 3):
        return picture if picture.shape[2] == 3 else picture.repeat(3, axis=2)
    if width == 1 and stored <= 4 and is_grey(picture):
        return picture[..., :1]
    raise InputError(
        f"{origin} has {stored} channels in shape {array.shape}, but sensor '{sensor.name}' "
        f"takes {f'bands {list(bands)}' if bands else width} from it. Save it as (H, W, {width}), "
        "or correct the sensor's `channels` or `bands`."
    )


def _tagged(array: np.ndarray, nodata: float) -> np.ndarray:
    """The holes that a file's own tag marks."""
    if array.dtype.kind == "f":  # the tag is text, and may round the value
        with np.errstate(over="ignore"):
            return np.isclose(array, np.float64(nodata), rtol=1e-6, atol=0, equal_nan=True)
    # With 0 as the tag, pure blue is no hole.
    return np.broadcast_to((array == nodata).all(2, keepdims=True), array.shape)


def _any_of(masks: Iterable[np.ndarray | None]) -> np.ndarray | None:
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, given) if given else None


def marked_holes(array: np.ndarray, raster: Raster) -> np.ndarray | None:
    """Those that the file itself marks. ``array`` is some of its bands."""
    masked = (
        None if raster.masked is None else np.broadcast_to(raster.masked[..., None], array.shape)
    )
    return _any_of([None if raster.nodata is None else _tagged(array, raster.nodata), masked])


def _declared_holes(array: np.ndarray, sensor: Modality) -> np.ndarray | None:
    holes = None if sensor.nodata is None else sensor.holes(array)
    # Range sensors write 0 for too near, and the highest 16-bit value for too far or for no echo.
    has_holes = sensor.nodata is not None or sensor.kind == "depth"
    if has_holes and array.dtype == np.uint16 and (sensor.scale or _TOP) < _TOP / 2:
        return _any_of([holes, array == _TOP]) if array.max() == _TOP else holes
    return holes


def _exact_values(
    array: np.ndarray, sensor: Modality, holes: np.ndarray | None, origin: str
) -> tuple[np.ndarray, Profile]:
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
    with np.errstate(all="ignore"):
        found = profile(array, sensor, holes)
        if not max(-found.low, found.high) * (sensor.scale or 1) < _ABSURD:
            raise InputError(
                f"{origin} contains NaN, infinity or an absurd value ({found.low:.3g} to "
                f"{found.high:.3g}). Repair it, or give sensor '{sensor.name}' a `nodata`, such as "
                "'nan', if those values mark holes."
            )
        if holes is not None:
            widened = _copy(array, sensor, np.empty(array.shape, np.float32))
            array = np.where(holes, np.array(sensor.hole_values, np.float32), widened)
    return array if array.dtype in ("u1", "u2") else array.astype(np.float32, copy=False), found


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


def listed(given: Any) -> list[Any]:
    """A sensor's inputs, of which there is usually one."""
    return list(given) if isinstance(given, list | tuple) else [given]


def _enlarged_to(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if array.shape[0] >= shape[0]:
        return array
    values = np.atleast_3d(array.view(np.uint8) if array.dtype == bool else array)
    values = resize(values, (shape[0], shape[1]), cv2.INTER_NEAREST_EXACT)
    return values.view(array.dtype).reshape(*shape[:2], *array.shape[2:])


def _in_all(masks: Sequence[Any], shape: Sequence[int]) -> np.ndarray | None:
    if any(mask is None for mask in masks):
        return None
    common = reduce(np.logical_and, (_enlarged_to(m, shape) for m in masks))
    return common if common.any() else None


def read_sensor(
    sensor: Modality, given: Any, decoded: dict[str, Raster], alone: bool = False
) -> Reading:
    """One sensor's channels.

    Args:
        given: A list with an input for each of the sensor's files, or one with all its channels.
        decoded: The files read so far, since sensors may share one.
        alone: Whether the sample has no other file or frame, so that this may be turned upright.
    """
    items = listed(given)
    layout = [(w, source.bands) for w, source in zip(sensor.widths, sensor.files, strict=True)]
    if len(items) == 1 and len(layout) > 1:
        layout = [(sensor.channels, None)]
    if len(items) != len(layout):
        raise InputError(f"Sensor '{sensor.name}' takes {len(layout)} files, not {len(items)}.")
    parts, profiles, gaps, start = [], [], [], 0
    for item, (width, bands) in zip(items, layout, strict=True):
        if isinstance(item, str | Path):
            origin = str(item)
            raster = decoded[origin] = decoded.get(origin) or decode(item, alone=alone)
        else:
            origin = f"The '{sensor.name}' frame"
            raster = as_raster(item, width, origin, alone)
        array = _fit_channels(raster, width, bands, sensor, origin)
        marked = marked_holes(array, raster)
        holes = _any_of([marked, _declared_holes(array, sensor)])
        # The gaps of a depth camera or a LiDAR lie inside its view, so they still get labels.
        is_map = origin.lower().endswith(TIFFS) and sensor.kind != "depth"
        outside = holes if is_map else marked
        gaps.append(None if outside is None else outside.all(2))
        array, found = _exact_values(array, sensor.part(start, width), holes, origin)
        parts.append((array, sensor, start))
        profiles.append((origin, found))
        start += width
    shape = max(array.shape[:2] for array, *_ in parts) if sensor.enlarge else parts[0][0].shape[:2]
    parts = [(_enlarged_to(x, shape) if sensor.enlarge else x, *rest) for x, *rest in parts]  # type: ignore[misc]
    for (array, *_), (origin, _) in zip(parts, profiles, strict=True):
        check_size(array.shape, origin, shape, profiles[0][0])
    pixels = parts[0][0] if len(parts) == 1 else _planes(parts, start)
    return Reading(pixels, profiles, _in_all(gaps, shape))


def check_units(sensor: Modality, profiles: Sequence[tuple[str, Profile]], units: Units) -> None:
    for origin, found in profiles:
        if reason := units.mismatch(found, sensor):
            raise InputError(f"{origin} {reason}")


def _enlarged(shape: tuple[int, int], name: str, units: Mapping[str, Units]) -> tuple[int, int]:
    """The size for a small sensor's frame when no full-size sensor is there to give it."""
    if name not in units:
        return shape
    small, full = units[name].size, max(own.size for own in units.values())
    if shape[0] ** 2 >= small[0] * full[0]:  # nearer to the full size: it was enlarged before
        return shape
    return round(shape[0] * full[0] / small[0]), round(shape[1] * full[1] / small[1])


def align(
    readings: Mapping[Modality, Reading], units: Mapping[str, Units]
) -> dict[str, np.ndarray]:
    """The sensors' pixels by name, at one height and width."""
    first = min(readings, key=lambda s: (s.enlarge, s.enlarge and -len(readings[s].pixels)))
    shape = readings[first].pixels.shape[:2]
    if first.enlarge:
        shape = _enlarged(shape, first.name, units)
    arrays = {}
    for sensor, reading in readings.items():
        array = _enlarged_to(reading.pixels, shape) if sensor.enlarge else reading.pixels
        check_size(array.shape, reading.origin, shape, readings[first].origin)
        arrays[sensor.name] = array
    check_same_place(origin for own in readings.values() for origin, _ in own.profiles)
    return arrays


def read_sensors(
    modalities: Modalities,
    inputs: Mapping[str, Any],
    units: Mapping[str, Units],
    labelled: bool = False,
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The sensors that ``inputs`` names, refusing any in other ``units`` than those of training.

    Returns:
        Their pixels; and ``(H, W)`` that is true where none of them has data, or None.
    """
    names = modalities.select(inputs)
    if not names:
        raise InputError(f"A sample needs at least one of: {', '.join(modalities.names)}.")
    decoded: dict[str, Raster] = {}
    items = [item for name in names for item in listed(inputs[name])]
    alone = not labelled and len({x if isinstance(x, str | Path) else id(x) for x in items}) == 1
    given = (sensor for sensor in modalities if sensor.name in names)
    readings = {s: read_sensor(s, inputs[s.name], decoded, alone) for s in given}
    for sensor, reading in readings.items():
        if sensor.name in units:
            check_units(sensor, reading.profiles, units[sensor.name])
    arrays = align(readings, units)
    return arrays, _in_all([own.outside for own in readings.values()], arrays[names[0]].shape)


def stack(modalities: Modalities, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """All sensors as one ``(H, W, C)`` image of the narrowest exact type; absent ones are 0."""
    parts = [(arrays[s.name], s, modalities.span(s).start) for s in modalities if s.name in arrays]
    return _planes(parts, modalities.channels)
