"""Per-pixel sensor health, learnt from a sensor's own frames."""

from collections.abc import Sequence
from random import Random

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, binary_cross_entropy_with_logits

from ..failures import Failure, FailureContext
from ..modality import Modality

TRAINING_FAILURES = ("zeroed", "black", "saturated", "noise", "low_resolution")


class Corrupter:
    """Fails whole frames, or a rectangle of them, at random.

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
                failed = self._draw(random).apply(
                    frame, FailureContext(sensor, str(random.random()))
                )
                partial = random.random() < 0.4
                spans = [self._span(n, random) if partial else slice(None) for n in frame.shape[1:]]
                corrupted[index, :, spans[0], spans[1]] = failed[:, spans[0], spans[1]]
                intact[index, :, spans[0], spans[1]] = 0
        return corrupted, intact


class HealthGate(BaseModule):
    """A few small convolutions that tell a sensor's real frames from failed ones.

    It reads the input and not the expert's features, so it suits any backbone, and no corrupted
    frame ever reaches an expert in training.
    """

    def __init__(self, in_channels: int, channels: int = 16) -> None:
        super().__init__()
        self.patches = nn.Conv2d(
            in_channels, channels, 4, stride=4, padding=1, padding_mode="replicate"
        )
        self.context = nn.Sequential(
            nn.Conv2d(channels, channels, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(),
        )
        self.local = nn.Conv2d(channels, 1, 1)
        self.overall = nn.Conv2d(channels, 1, 1, bias=False)
        # Filters that start with zero sum measure texture, whatever the brightness.
        with torch.no_grad():
            texture = self.patches.weight[channels // 4 :]
            texture -= texture.mean((2, 3), keepdim=True)
            self.patches.bias[channels // 4 :] = 0

    def forward(self, frames: Tensor) -> Tensor:
        """Health logits ``(N, 1, H/16, W/16)``."""
        response = self.patches(frames.contiguous(memory_format=torch.channels_last)).float()
        # On a log scale, faint texture is as far from none as strong texture is from faint.
        features = self.context((response.abs() + 1e-3).log() / 2 + 1.5)
        return (self.local(features) + self.overall(features.mean((2, 3), keepdim=True))).float()

    def loss(self, frames: Tensor, intact: Tensor, counted: Tensor) -> Tensor:
        """``intact`` is the target, and ``counted`` is 0 on padding; both are ``(N, 1, H, W)``."""
        logits = self(frames)
        target, weight = (adaptive_avg_pool2d(x, logits.shape[2:]) for x in (intact, counted))
        return binary_cross_entropy_with_logits(logits, target, (weight > 0.99).float())
