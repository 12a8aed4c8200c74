"""Failures drawn at random, to train on."""

from collections.abc import Sequence
from random import Random
from typing import Any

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
# A gate that had to find the slightest damage would find it in healthy frames too. It starts at
# this point of each failure's curve, on which 1 is slight, 2 middling and 3 severe.
_VISIBLE = 1.5
# Nor does it train on these. A healthy thermal or depth frame can be as smooth as they leave one.
_SMOOTHING = ("blur", "motion_blur", "compression")


def _severity(text: str, random: Random, least: float) -> Failure:
    failure = Failure.parse(text)
    mode = failure.mode
    if mode.levels:
        return failure
    if ":" in text:
        severity = failure.severity * random.uniform(0.7, 2)
    else:
        points = mode.curve[0] / 2, *mode.curve, 2 * mode.curve[-1]
        severity = float(
            np.interp(random.uniform(least, 4), np.linspace(0, 4, len(points)), points)
        )
    return Failure(failure.name, min(severity, mode.highest))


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
        self, sensor: Modality, frame: Tensor, random: Random, visibly: bool = False
    ) -> tuple[Tensor, Tensor]:
        """A damaged copy of ``(C, H, W)``, and ``(1, H, W)`` that is 1 where it is intact."""
        kinds = [text for text in self.failures if not (visibly and text in _SMOOTHING)]
        failed, patchy = frame, True
        for _ in range(1 + (random.random() < _TWICE)):
            failure = _severity(random.choice(kinds or self.failures), random, _VISIBLE * visibly)
            failed = failure.apply(failed, FailureContext(sensor, str(random.random())))
            patchy = patchy and (failure.mode.patchy or failure.mode.area is not None)
        partial = random.random() < _PARTIAL
        area: Any = (..., *(_span(n, random) if partial else slice(None) for n in frame.shape[1:]))
        damaged, intact = frame.clone(), torch.ones_like(frame[:1])
        damaged[area], intact[area] = failed[area], 0
        return damaged, (damaged == frame).all(0, keepdim=True).float() if patchy else intact

    @torch.compiler.disable
    @torch.no_grad()
    def __call__(
        self, sensor: Modality, frames: Tensor, visibly: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The corrupted ``(N, C, H, W)`` frames, and ``(N, 1, H, W)`` that is 1 where intact.

        Args:
            visibly: Leave out the damage that a healthy frame can resemble.
        """
        random, corrupted, intact = _new_random(), frames.clone(), torch.ones_like(frames[:, :1])
        for index, frame in enumerate(frames):
            if random.random() < self.prob:
                corrupted[index], intact[index] = self._damage(sensor, frame, random, visibly)
        return corrupted, intact

    def all_sensors(self, frames: Frames, modalities: Modalities) -> Frames:
        return frames.with_pixels({s.name: self(s, frames.pixels[s.name])[0] for s in modalities})

    @torch.compiler.disable
    @torch.no_grad()
    def damaged_views(
        self, frames: Frames, samples: Sequence[Any], modalities: Modalities, share: float
    ) -> Frames:
        """A batch in which each sensor of each sample is damaged with the chance ``share``.

        A sample that is one of its dataset's ``views`` always suffers the same damage, so that its
        features can be cached.
        """
        draws, changed = _new_random(), {}
        for sensor in modalities:
            changed[sensor.name] = pixels = frames.pixels[sensor.name].clone()
            for index, sample in enumerate(samples):
                if draws.random() >= share or not frames.present[sensor.name][index]:
                    continue
                view = sample.get("view")
                seed = f"{sample.get('sample_id')}/{view}/{sensor.name}"
                random = Random(draws.random() if view is None else seed)
                frame, inside = pixels[index], unpadded(sample.metainfo, pixels.shape)
                damaged = self._damage(sensor, frame[inside], random)[0]
                frame[inside] = damaged + _OFF_ZERO * (damaged == 0).all()
        return frames.with_pixels(changed)
