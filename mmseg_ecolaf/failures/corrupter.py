"""Failures drawn at random, to train on."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from ..sensors import Frames, Modalities, Modality
from .modes import Failure, FailureContext

TRAINING_FAILURES = (
    "zeroed", "black", "saturated", "noise", "noise:0.4", "noise:5", "low_resolution", "holes",
    "speckled", "lost_packets", "covered", "row_noise",
)  # fmt: skip


class Corrupter:
    """Fails whole frames, or a rectangle of them, at random, and sometimes in two ways at once.

    Args:
        failures: Each is drawn at 0.7 to 2 times its severity, as far as it allows.
        prob: The share of frames that fail.
    """

    def __init__(self, failures: Sequence[str] = TRAINING_FAILURES, prob: float = 0.5) -> None:
        self.failures, self.prob = [Failure.parse(text) for text in failures], prob

    def _draw(self, random: Random) -> Failure:
        failure = random.choice(self.failures)
        if failure.mode.levels:
            return failure
        severity = failure.severity * random.uniform(0.7, 2)
        return Failure(failure.name, min(severity, failure.mode.highest))

    @staticmethod
    def _span(length: int, random: Random) -> slice:
        size = round(length * random.uniform(0.3, 1.3))
        start = random.randint(-size // 2, length - size // 2)
        return slice(max(start, 0), start + size)

    @torch.compiler.disable
    @torch.no_grad()
    def __call__(self, sensor: Modality, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The corrupted ``(N, C, H, W)`` frames, and ``(N, 1, H, W)`` that is 1 where intact."""
        random = Random(int(torch.randint(2**62, ())))  # follows the runner's seed
        corrupted, intact = frames.clone(), torch.ones_like(frames[:, :1])
        for index, frame in enumerate(frames):
            if random.random() < self.prob:
                failed, patchy = frame, True
                # Some frames fail twice. A dead sensor with noise on top then does not
                # look like a noisy picture that a repairer could mend.
                for _ in range(1 + (random.random() < 0.3)):
                    context = FailureContext(sensor, str(random.random()))
                    failure = self._draw(random)
                    failed, patchy = failure.apply(failed, context), patchy and failure.mode.patchy
                partial = random.random() < 0.4
                spans = [self._span(n, random) if partial else slice(None) for n in frame.shape[1:]]
                corrupted[index, :, spans[0], spans[1]] = failed[:, spans[0], spans[1]]
                intact[index, :, spans[0], spans[1]] = 0
                if patchy:
                    intact[index] = (corrupted[index] == frame).all(0)
        return corrupted, intact

    def all_sensors(self, frames: Frames, modalities: Modalities) -> Frames:
        return frames.with_pixels({s.name: self(s, frames.pixels[s.name])[0] for s in modalities})
