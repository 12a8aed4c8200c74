"""What a sensor is: its channels, units and files, and how it behaves in a mirror."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from ..errors import InputError

KINDS = ("plain", "color", "depth", "angle", "event")
NO_SENSOR = "none"
IGNORE = 255  # the label of pixels that do not count
T = TypeVar("T")
# The settings that decide what a network sees.
_MEANING = (
    "channels", "scale", "mean", "std", "nodata", "mirror_x", "mirror_y", "mirror_origin",
    "enlarge",
)  # fmt: skip


def full_scale(dtype: object) -> int:
    """The value that means full scale in a NumPy or torch type, for a sensor with no ``scale``."""
    return {"uint8": 255, "uint16": 65535}.get(str(dtype).removeprefix("torch."), 1)


def from_settings(cls: type[T], settings: Mapping[str, Any], what: str) -> T:
    """Build a dataclass from a config's dict, naming any key that it does not have."""
    known = [field.name for field in fields(cls)]  # type: ignore[arg-type]
    if unknown := sorted(set(settings) - set(known)):
        raise InputError(f"{what} has no setting {unknown}. Choose from: {', '.join(known)}.")
    try:
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()})
    except TypeError as error:
        raise InputError(
            f"{what} is incomplete or has a value of the wrong type: {error}."
        ) from None


@dataclass(frozen=True)
class Source:
    """The files ``<folder>/<stem><suffix>`` or ``pattern``, and the ``bands`` to take from each."""

    folder: str
    suffix: str = ""
    bands: tuple[int, ...] | None = None
    pattern: str = ""


@dataclass(frozen=True)
class Modality:
    """One sensor. ``docs/data.md`` describes each setting."""

    name: str
    channels: int
    kind: str = "plain"
    scale: float | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    nodata: float | None = None
    mirror_x: tuple[int, ...] = ()
    mirror_y: tuple[int, ...] = ()
    mirror_origin: float = 0.0
    optional: bool = False
    enlarge: bool = False
    any_range: bool = False
    files: tuple[Source, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w*", self.name, re.ASCII) or self.name == NO_SENSOR:
            self._refuse(f"needs a name of letters, digits and '_', other than '{NO_SENSOR}'")
        if not isinstance(self.channels, int) or self.channels < 1:
            self._refuse("needs `channels` of 1 or more")
        if self.kind not in KINDS:
            self._refuse(f"has kind '{self.kind}'. Choose from: {', '.join(KINDS)}")
        if self.kind == "color" and self.channels != 3:
            self._refuse("needs 3 channels for kind 'color'. Use kind 'plain'")
        for key in ("mean", "std"):
            values = getattr(self, key)
            values = (values,) if isinstance(values, int | float) else tuple(values)
            if len(values) not in (1, self.channels):
                self._refuse(f"needs 1 or {self.channels} values of `{key}`, not {len(values)}")
            object.__setattr__(self, key, values * (self.channels // len(values)))
        if min(self.std) <= 0 or (self.scale is not None and self.scale <= 0):
            self._refuse("needs a positive `std` and `scale`")
        if any(not 0 <= c < self.channels for c in self.mirror_x + self.mirror_y):
            self._refuse(f"can mirror only its channels 0 to {self.channels - 1}")
        if self.nodata is not None:  # A config cannot hold NaN, so it says "nan".
            object.__setattr__(self, "nodata", float(self.nodata))
            if self.scale is None and self.nodata != 0 and not math.isnan(self.nodata):
                self._refuse("needs `scale` beside this `nodata`, so that its unit is fixed")
        if self.files and sum(self.widths) != self.channels:
            self._refuse(
                f"has {self.channels} channels, but its files give {sum(self.widths)}. "
                "List the `bands` of each file"
            )

    def _refuse(self, reason: str) -> None:
        raise InputError(f"Sensor '{self.name}' {reason}.")

    @property
    def widths(self) -> list[int]:
        """How many channels each of the sensor's files supplies."""
        default = self.channels if len(self.files) == 1 else 1
        return [len(source.bands) if source.bands else default for source in self.files]

    def holes(self, values: Any) -> Any:
        """Where an array or tensor of stored values is ``nodata``, NaN or infinite."""
        unmeasured = (values != values) | (abs(values) == math.inf)
        return unmeasured | (values == self.nodata)

    @property
    def hole_values(self) -> list[float]:
        """What each channel's holes are filled with: its mean, before scaling."""
        return [mean * (self.scale or 1) for mean in self.mean]

    @property
    def empty(self) -> list[float]:
        """What a pixel without a measurement is after normalisation: a filled hole, or black."""
        pairs = zip(self.mean, self.std, strict=True)
        return [-mean / std if self.nodata is None else 0.0 for mean, std in pairs]

    def scaled(self, values: Any) -> Any:
        """An array of stored values as float32, divided by the scale."""
        return values.astype("float32") / (self.scale or full_scale(values.dtype))

    def part(self, start: int, width: int) -> "Modality":
        """The units of some of the sensor's channels."""
        span = slice(start, start + width)
        return Modality(
            self.name, width, "plain", self.scale, self.mean[span], self.std[span], self.nodata
        )


def _parse(declaration: Mapping[str, Any] | Modality) -> Modality:
    if isinstance(declaration, Modality):
        return declaration
    settings = dict(declaration)
    name = settings.get("name")
    shared = {f.name: settings.pop(f.name) for f in fields(Source) if f.name in settings}
    settings["files"] = [
        from_settings(Source, {"folder": name, **shared, **file}, f"A file of sensor '{name}'")
        for file in settings.get("files") or [{}]
    ]
    if name == "rgb" and settings.get("channels") == 3:
        settings.setdefault("kind", "color")
    return from_settings(Modality, settings, f"Sensor '{name}'")


class Modalities(tuple[Modality, ...]):
    """The sensors of a dataset or model, in the order of their channels in the stacked image."""

    def __new__(cls, declarations: Sequence[Mapping[str, Any] | Modality]) -> "Modalities":
        if not isinstance(declarations, Sequence) or not declarations:
            raise InputError(
                "`modalities` is a list of one or more sensors, such as "
                "[dict(name='rgb', channels=3), dict(name='depth', channels=1)]."
            )
        self = super().__new__(cls, map(_parse, declarations))
        if len(set(self.names)) < len(self):
            raise InputError(f"Two sensors share a name in {self.names}. Rename one.")
        return self

    @property
    def names(self) -> list[str]:
        return [sensor.name for sensor in self]

    @property
    def channels(self) -> int:
        return sum(sensor.channels for sensor in self)

    def span(self, sensor: Modality) -> slice:
        """Where a sensor lies on the stacked channel axis."""
        start = sum(other.channels for other in self[: self.names.index(sensor.name)])
        return slice(start, start + sensor.channels)

    def check_same(self, other: "Modalities", ours: str, theirs: str, remedy: str) -> None:
        """Refuse sensors whose values would mean something else. Their files may lie elsewhere."""
        if self.names != other.names:
            raise InputError(
                f"{ours} has the sensors {self.names}, but {theirs} has {other.names}. {remedy}"
            )
        for first, second in zip(self, other, strict=True):
            for key in _MEANING:
                a, b = getattr(first, key), getattr(second, key)
                if a != b and str(a) != str(b):  # NaN differs from itself
                    raise InputError(
                        f"{ours} has {key}={a} for sensor '{first.name}', but {theirs} has "
                        f"{key}={b}. {remedy}"
                    )

    def by_name(self, inputs: Any) -> dict[str, Any]:
        """A sample's inputs by sensor. None is an absent one, and a lone one needs no name."""
        if isinstance(inputs, Mapping):
            self.select(inputs)
            return {name: given for name, given in inputs.items() if given is not None}
        if inputs is None:
            return {}
        if len(self) > 1:
            example = ", ".join(f"{name}=..." for name in self.names)
            raise InputError(f"This model has several sensors. Pass dict({example}).")
        return {self[0].name: inputs}

    def select(self, names: str | Iterable[str] | None) -> tuple[str, ...]:
        """Check one name or several, and return them in the declared order."""
        chosen = [names] if isinstance(names, str) else list(names or ())
        for name in chosen:
            if name not in self.names:
                raise InputError(
                    f"There is no sensor '{name}'. The sensors are: {', '.join(self.names)}."
                )
        return tuple(name for name in self.names if name in chosen)
