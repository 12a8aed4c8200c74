"""What a failure mode is, and how one is registered."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import torch
from torch import Tensor

from ..errors import InputError
from ..sensors.modality import Modality


@dataclass
class FailureContext:
    """What a failure may draw on. Take all randomness from here, so that scores repeat."""

    sensor: Modality
    seed: str
    other_frame: Tensor | None = None
    random: Random = field(init=False)

    def __post_init__(self) -> None:
        self.random = Random(self.seed)

    def _generator(self, frame: Tensor) -> torch.Generator:
        return torch.Generator(frame.device).manual_seed(self.random.getrandbits(62))

    def uniform(self, frame: Tensor) -> Tensor:
        """Values in [0, 1) in the shape of ``frame``."""
        return torch.rand(frame.shape, generator=self._generator(frame), device=frame.device)

    def normal(self, frame: Tensor) -> Tensor:
        """Standard normal values in the shape of ``frame``."""
        return torch.randn(frame.shape, generator=self._generator(frame), device=frame.device)

    def level(self, frame: Tensor, value: float) -> Tensor:
        """A frame that reads ``value`` everywhere, where 0 is black and 1 is full scale."""
        pairs = zip(self.sensor.mean, self.sensor.std, strict=True)
        planes = [frame.new_full((1, 1), (value - mean) / std) for mean, std in pairs]
        return torch.stack(planes).expand_as(frame)

    def to_values(self, frame: Tensor) -> Tensor:
        """A frame with its normalisation undone, so that 0 is black and 1 is full scale."""
        triples = zip(frame, self.sensor.mean, self.sensor.std, strict=True)
        return torch.stack([plane * std + mean for plane, mean, std in triples])

    def from_values(self, values: Tensor) -> Tensor:
        """The inverse of :meth:`to_values`."""
        triples = zip(values, self.sensor.mean, self.sensor.std, strict=True)
        return torch.stack([(plane - mean) / std for plane, mean, std in triples])


Corruption = Callable[[Tensor, float, FailureContext], Tensor]
Area = Callable[[tuple[int, int], float, FailureContext], tuple[slice, slice]]


@dataclass(frozen=True)
class _Mode:
    corrupt: Corruption
    severity: float
    highest: float
    curve: tuple[float, ...]
    levels: tuple[float, ...] = ()
    area: Area | None = None
    constant: bool = False
    all_at_once: bool = False
    needs_other_frame: bool = False
    frames_back: Callable[[float], int] | None = None
    patchy: bool = False


_MODES: dict[str, _Mode] = {}
# Users may give these modules' names to failures of their own. The published benchmark's are fixed.
_REPLACEABLE = (".devices", ".jpeg", ".optics")


def register_failure(
    name: str,
    *,
    severity: float = 1.0,
    highest: float = 1.0,
    curve: tuple[float, ...] = (),
    levels: tuple[float, ...] = (),
    area: Area | None = None,
    constant: bool = False,
    all_at_once: bool = False,
    needs_other_frame: bool = False,
    frames_back: Callable[[float], int] | None = None,
    patchy: bool = False,
) -> Callable[[Corruption], Corruption]:
    """Register ``function(frame, severity, context) -> frame`` as a failure mode.

    Args:
        name: What configs call it: ``name`` or ``name:severity``.
        severity: The default severity.
        highest: A severity lies above 0 and at most here.
        curve: A slight, a middling and a severe severity. By default its ``levels``, or else a
            quarter, a half and all of ``severity``.
        levels: The only severities allowed, if they are discrete.
        area: Gives the rows and columns that fail, if the rest of the frame stays intact.
        constant: At the highest severity the result does not depend on the frame or the seed,
            so that an expert's answer to it is computed once.
        all_at_once: It strikes every sensor together, instead of each subset in turn.
        needs_other_frame: It reads ``context.other_frame``, a frame of another sample.
        frames_back: For a severity, how many samples earlier that frame is. By default it is from
            half the split away.
        patchy: The pixels that it leaves unchanged count as intact.
    """

    def register(function: Corruption) -> Corruption:
        taken = name in _MODES and not _MODES[name].corrupt.__module__.endswith(_REPLACEABLE)
        if taken or not name.isidentifier():
            raise InputError(f"The failure name '{name}' is taken or is no identifier. Rename it.")
        needs = needs_other_frame or frames_back is not None
        traits = constant, all_at_once, needs, frames_back, patchy
        points = curve or levels or (severity / 4, severity / 2, severity)
        _MODES[name] = _Mode(function, severity, highest, points, levels, area, *traits)
        return function

    return register


@dataclass(frozen=True)
class Failure:
    """A failure mode at one severity."""

    name: str
    severity: float

    @classmethod
    def parse(cls, text: str) -> "Failure":
        """Read ``'noise'`` or ``'noise:0.5'``. ``'emm'`` is the benchmark's name for ``zeroed``."""
        name, colon, number = str(text).partition(":")
        name = "zeroed" if name == "emm" else name
        if name not in _MODES:
            raise InputError(f"There is no failure '{name}'. Choose from: {', '.join(_MODES)}.")
        mode = _MODES[name]
        try:
            severity = float(number) if colon else mode.severity
        except ValueError:
            severity = math.nan
        if mode.levels and severity not in mode.levels:
            allowed = " or ".join(f"{level:g}" for level in mode.levels)
            raise InputError(f"Bad severity in '{text}': '{name}' takes {allowed}.")
        if not 0 < severity <= mode.highest:
            raise InputError(
                f"Bad severity in '{text}': '{name}' takes more than 0, up to {mode.highest:g}."
            )
        return cls(name, severity)

    @classmethod
    def curve(cls, text: str) -> list["Failure"]:
        """Read ``'noise'`` as its slight, middling and severe level, or ``'noise:0.1:0.4'``."""
        name, *given = str(text).split(":")
        severities = given or cls.parse(name).mode.curve
        return sorted({cls.parse(f"{name}:{s}") for s in severities}, key=lambda f: f.severity)

    @property
    def mode(self) -> _Mode:
        return _MODES[self.name]

    @property
    def label(self) -> str:
        """The name in reports: with the severity, unless that is the default."""
        default = self.severity == self.mode.severity
        return self.name if default else f"{self.name}:{self.severity:g}"

    @property
    def removes(self) -> bool:
        return self.name == "removed"

    @property
    def constant(self) -> bool:
        return self.mode.constant and self.severity == self.mode.highest

    def other_index(self, index: int, count: int) -> int:
        """Which of a split's ``count`` samples supplies the other frame for sample ``index``."""
        back = self.mode.frames_back
        return (index + count // 2) % count if back is None else max(index - back(self.severity), 0)

    def area(self, shape: tuple[int, int], context: FailureContext) -> tuple[slice, slice]:
        """The rows and columns that fail. Call it on a fresh context to get :meth:`apply`'s."""
        if self.mode.area is None:
            return slice(None), slice(None)
        return self.mode.area(shape, self.severity, context)

    def apply(self, frame: Tensor, context: FailureContext) -> Tensor:
        """Return the failed frame; the input is left as it is."""
        area = (..., *self.area((frame.shape[1], frame.shape[2]), context))
        failed = frame.clone()
        failed[area] = self.mode.corrupt(frame.clone(), self.severity, context)[area]
        return failed


def failure_names() -> list[str]:
    """Every registered failure, in the order of registration."""
    return list(_MODES)
