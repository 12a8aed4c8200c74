"""What a sensor's frames were like in training, to recognise a frame in other units."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from .modality import Modality, from_settings, full_scale

_SAMPLED_SIDE = 64
# Scenes differ, so a level counts as other units only this far from those of training.
_FAR_ABOVE, _ABOVE_IN_ANOTHER_TYPE, _FAR_BELOW = 10, 2, 80
# Millimetres fill under a third of the 16-bit range that a 16-bit picture would.
_BELOW_IN_16_BITS = 3
_ABSURD, _OTHER_CONTRAST = 100, 8
# Neighbours in a picture differ by less than this share of its spread. In noise it is about 1.
_SMOOTH = 0.6


class Profile(NamedTuple):
    """One frame, without its holes. Values are divided by the sensor's scale."""

    dtype: str
    shape: tuple[int, int]
    low: float
    high: float
    # The 98th percentile of the magnitudes that are not 0, which suits sparse sensors too.
    level: float
    # Whether it shows something, unlike a dead sensor's constant or noise.
    pictured: bool
    # Whether it is an 8-bit picture that was saved in 16 bits.
    widened: bool

    @property
    def blank(self) -> bool:
        return self.low == self.high


def profile(array: np.ndarray, sensor: Modality, holes: np.ndarray | None = None) -> Profile:
    """Describe ``(H, W, C)`` stored values. Only a float frame's extremes read every pixel."""
    grid = tuple(slice(None, None, max(1, length // _SAMPLED_SIDE)) for length in array.shape[:2])
    sampled, is_float = array[grid], array.dtype.kind == "f"
    values = sampled.ravel() if holes is None else sampled[~holes[grid]]
    dtype, shape = "float" if is_float else array.dtype.name, (array.shape[0], array.shape[1])
    if not values.size:
        return Profile(dtype, shape, 0, 0, 0, False, False)
    scale = sensor.scale or full_scale(array.dtype)
    every = array if holes is None else array[~holes] if is_float else values
    # A sparse frame can hide its few readings from the sample.
    ends = every if is_float or values.min() == values.max() else values
    widened = dtype == "uint16" and not ((values % 257).any() and (values % 256).any())
    magnitudes = np.abs(values[values != 0], dtype=np.float64)
    rank = int(0.98 * len(magnitudes))
    level = np.partition(magnitudes, rank)[rank] / scale if len(magnitudes) else 0.0
    planes = (sampled if holes is None else np.where(holes[grid], values.mean(), sampled)) / scale
    centred = planes - planes.mean((0, 1))
    pictured = np.square(np.diff(centred, axis=1)).sum() < 2 * _SMOOTH * np.square(centred).sum()
    low, high = float(ends.min()) / scale, float(ends.max()) / scale
    return Profile(dtype, shape, low, high, float(level), bool(pictured), bool(widened))


@dataclass(frozen=True)
class Units:
    """A sensor's training frames. ``docs/formats.md`` describes each field."""

    types: tuple[str, ...]
    range: tuple[float, float]
    levels: tuple[float, float, float]
    size: tuple[int, int]

    @classmethod
    def _spanning(cls, profiles: Sequence[Profile]) -> "Units":
        levels = [p.level for p in profiles]
        return cls(
            tuple(sorted({p.dtype for p in profiles})),
            (min(p.low for p in profiles), max(p.high for p in profiles)),
            (min(levels), median_low(levels), max(levels)),
            min(p.shape for p in profiles),
        )

    @classmethod
    def of(cls, profiles: Sequence[Profile], sensor: Modality) -> "Units | None":
        """The units of most of the frames; None if all are blank."""
        profiles = [p for p in profiles if not p.blank and p.level]
        if not profiles:
            return None
        types = [p.dtype for p in profiles]
        commonest = max(sorted(set(types)), key=types.count)
        usual = [p for p in profiles if p.dtype == commonest]
        level = median_low(p.level for p in usual)
        extent = median_low(max(-p.low, p.high) for p in usual)
        core = [
            p
            for p in usual
            if level / _FAR_ABOVE <= p.level <= level * _FAR_ABOVE
            and max(-p.low, p.high) <= extent * _ABSURD
        ]
        majority = cls._spanning(core or usual)
        return cls._spanning([p for p in profiles if not majority.mismatch(p, sensor)])

    def _bounds(self, frame: Profile, sensor: Modality) -> tuple[float, float]:
        """The levels that are plausible for a frame of this type."""
        least, typical, greatest = self.levels
        floor = min(typical / _FAR_BELOW, least / 4)
        if frame.dtype in self.types:
            return floor, greatest * _FAR_ABOVE
        if sensor.scale is not None and "uint8" not in self.types:  # the scale fixes the unit
            return floor, greatest * _FAR_ABOVE
        if sensor.scale is None and "uint8" in self.types:
            if frame.dtype == "uint16" and frame.widened:
                return 0, np.inf
            if frame.dtype == "uint16":
                # Raw depth can fill the range too, and its unit is not that of a picture of depth.
                return np.inf if sensor.kind == "depth" else typical / _BELOW_IN_16_BITS, np.inf
            return floor, _ABOVE_IN_ANOTHER_TYPE  # floats run from 0 to 1
        return floor, greatest * _ABOVE_IN_ANOTHER_TYPE

    def mismatch(self, frame: Profile, sensor: Modality) -> str | None:
        """Why a frame is plainly in other units, or None. A dead sensor's frame passes."""
        retyped = frame.dtype not in self.types
        if sensor.any_range or frame.blank or (frame.dtype == "uint8" and not retyped):
            return None
        low, high = self.range
        floor, ceiling = self._bounds(frame, sensor)
        too_high = frame.level > ceiling and (retyped or frame.pictured)
        too_low = frame.level < floor and frame.pictured
        signed = retyped and low >= 0 and frame.low < -max(high, 1) * 0.9 and frame.pictured
        absurd = frame.dtype == "float" and max(-frame.low, frame.high) > _ABSURD * max(-low, high)
        # Raw readings, such as a thermal camera's, fill a narrow band of the range of a picture.
        contrast = (frame.high - frame.low) / max(high - low, 1e-12)
        as_stored = {frame.dtype, *self.types} == {"uint8", "uint16"} and sensor.scale is None
        rescaled = retyped and as_stored and frame.pictured and not frame.widened
        rescaled = rescaled and not 1 / _OTHER_CONTRAST < contrast < _OTHER_CONTRAST
        rescaled = rescaled and (frame.dtype == "uint16" or contrast > 1)
        other_units = too_high or too_low or signed or rescaled
        if not (other_units or (absurd and frame.level <= ceiling)):
            return None

        def stored(dtype: str, first: float, last: float) -> str:
            scale = sensor.scale or full_scale(dtype)
            return f"{dtype} values from {first * scale:.5g} to {last * scale:.5g}"

        remedy = (
            "Convert it to those units"
            if other_units
            else "If those values mark holes, give the sensor a `nodata`"
        )
        return (
            f"holds {stored(frame.dtype, frame.low, frame.high)}, but the training frames of "
            f"'{sensor.name}' hold {stored(self.types[0], low, high)}. {remedy}. If its frames "
            "really vary so much, train with `any_range=True` in the sensor's settings."
        )


def parse_units(stored: Mapping[str, Any] | None) -> dict[str, Units]:
    return {
        name: from_settings(Units, units, f"The record of '{name}'")
        for name, units in (stored or {}).items()
    }


def units_as_data(units: Mapping[str, Units]) -> dict[str, Any]:
    return {name: asdict(own) for name, own in units.items()}
