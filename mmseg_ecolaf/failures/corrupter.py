"""Failures drawn at random, to train on."""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..sensors import Frames, Modalities, Modality
from ..sensors.frames import unpadded
from .modes import Failure, FailureContext

TRAINING_FAILURES = (
    "zeroed", "black", "saturated", "covered", "noise", "row_noise", "blur", "motion_blur",
    "low_resolution", "compression", "dusk", "glare", "region", "holes", "speckled", "lost_packets",
)  # fmt: skip
# Of the damaged frames, these shares fail in two ways, and fail only in a rectangle.
_TWICE, _PARTIAL = 0.2, 0.25
# A view of exact zeros gets this level. Through a new network's layer norms, zeros stay zeros, and
# each multiplies their gradient a thousandfold until it overflows.
_OFF_ZERO = 0.01
# On a failure's curve 1 is slight, 2 middling and 3 severe. From here on, damage is plain to see.
_PLAIN = 1.5
# These never are: a healthy thermal or depth frame can be as smooth as they leave one.
_SMOOTHING = ("blur", "motion_blur", "low_resolution", "compression")


class Damaged(NamedTuple):
    """Frames ``(N, C, H, W)`` after their damage.

    ``intact (N, 1, H, W)`` is 1 where they are unharmed. ``plain`` says for each whether its damage
    is more than a healthy frame could resemble.
    """

    frames: Tensor
    intact: Tensor
    plain: list[bool]


def _draw(text: str, random: Random) -> tuple[Failure, bool]:
    """A failure at a random severity, and whether that is plain to see."""
    failure = Failure.parse(text)
    mode, plain = failure.mode, failure.name not in _SMOOTHING
    if mode.levels:
        return failure, plain
    if ":" in text:
        severity = failure.severity * random.uniform(0.7, 2)
    else:
        points, level = (mode.curve[0] / 2, *mode.curve, 2 * mode.curve[-1]), random.uniform(0, 4)
        severity = float(np.interp(level, np.linspace(0, 4, len(points)), points))
        plain = plain and level >= _PLAIN
    return Failure(failure.name, min(severity, mode.highest)), plain


def _span(length: int, random: Random) -> slice:
    size = round(length * random.uniform(0.3, 1.3))
    start = random.randint(-size // 2, length - size // 2)
    return slice(max(start, 0), start + size)


def _new_random() -> Random:
    return Random(int(torch.randint(2**62, ())))  # follows the runner's seed


class Corrupter:
    """Fails whole frames, or a rectangle of them, at random, and sometimes in two ways at once.

    Args:
        failures: A ``name`` is drawn from slight to total, and a ``name:severity`` at 0.7 to 2
            times that severity.
        prob: The share of frames that fail.
    """

    def __init__(self, failures: Sequence[str] = TRAINING_FAILURES, prob: float = 0.5) -> None:
        for text in failures:  # refuse a bad name before any data is read
            Failure.parse(text)
        self.failures, self.prob = list(failures), prob

    def _damage(
        self, sensor: Modality, frame: Tensor, random: Random
    ) -> tuple[Tensor, Tensor, bool]:
        """The fields of :class:`Damaged`, for one frame ``(C, H, W)``."""
        failed, patchy, plain = frame, True, False
        for _ in range(1 + (random.random() < _TWICE)):
            failure, severe = _draw(random.choice(self.failures), random)
            failed = failure.apply(failed, FailureContext(sensor, str(random.random())))
            patchy = patchy and (failure.mode.patchy or failure.mode.area is not None)
            plain = plain or severe
        partial = random.random() < _PARTIAL
        area: Any = (..., *(_span(n, random) if partial else slice(None) for n in frame.shape[1:]))
        damaged, intact = frame.clone(), torch.ones_like(frame[:1])
        damaged[area] = failed[area]
        intact[area].zero_()
        return damaged, (damaged == frame).all(0, keepdim=True).float() if patchy else intact, plain

    @torch.compiler.disable
    @torch.no_grad()
    def __call__(self, sensor: Modality, frames: Tensor) -> Damaged:
        """Damage some of one sensor's ``frames (N, C, H, W)``."""
        random = _new_random()
        copy, intact, plain = frames.clone(), torch.ones_like(frames[:, :1]), [False] * len(frames)
        for index, frame in enumerate(frames):
            if random.random() < self.prob:
                copy[index], intact[index], plain[index] = self._damage(sensor, frame, random)
        return Damaged(copy, intact, plain)

    @torch.compiler.disable
    @torch.no_grad()
    def damaged_views(
        self, frames: Frames, samples: Sequence[Any], modalities: Modalities
    ) -> Frames:
        """A batch in which each sensor of each sample is damaged with the chance ``prob``.

        A sample that is one of its dataset's ``views`` always suffers the same damage, so that its
        features can be cached.
        """
        draws, changed = _new_random(), {}
        for sensor in modalities:
            changed[sensor.name] = pixels = frames.pixels[sensor.name].clone()
            for index, sample in enumerate(samples):
                if draws.random() >= self.prob or not frames.present[sensor.name][index]:
                    continue
                seed: float | str = draws.random()
                if "view" in sample:
                    seed = f"{sample.sample_id}/{sample.view}/{sensor.name}"
                frame, inside = pixels[index], unpadded(sample.metainfo, pixels.shape)
                damaged = self._damage(sensor, frame[inside], Random(seed))[0]
                frame[inside] = damaged + _OFF_ZERO * (damaged == 0).all()
        return frames.with_pixels(changed)
