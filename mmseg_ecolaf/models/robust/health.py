"""Per-pixel sensor health, learnt from a sensor's own frames."""

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, conv2d, pad

from ...results import ALARM
from ...sensors import Modality

# Where every sensor has failed, Ω is near 1 but the labels still follow the experts.
LEAST_HEALTH = 1e-3
CELL = 8
# A sensor with this share of the healthiest one's mean health keeps its trust. Below it, trust
# falls with this power: to a tenth, for a frame that is half gone.
_HEALTHY_ENOUGH, _STEEPNESS = 0.9, 4
# A healthy event camera is blank in a still scene. Such frames must outweigh the blank ones that
# training makes up, and at this weight they do if they are one in a hundred.
_BLANK_EMPHASIS = 30
# In deviations: how near to its empty value a pixel is empty, and how far a gate then lowers it.
_EXACT, _SINKING = 1e-4, 16.0


def health_from(logits: Tensor) -> Tensor:
    """Full health wherever a frame is more likely intact than not.

    Even a slight discount caps an expert's evidence, and costs accuracy on healthy frames.
    """
    return (2 * logits.sigmoid()).clamp(LEAST_HEALTH, 1.0)


def overlooked(health: Tensor) -> Tensor:
    """Full health for each frame that raises no alarm.

    A dark screen or a bright window looks like a hole, and an expert reads it better than the
    others do without it.
    """
    return health.masked_fill(health.mean((2, 3), keepdim=True) > ALARM, 1)


def trust_from(health: Tensor, rivals: Tensor | None = None) -> Tensor:
    """How far to believe each expert, given its sensor's health ``(N, M, h, w)``.

    An expert sees the whole frame, so a failed part also spoils its opinion of the rest.

    Args:
        rivals: The maps whose best one sets the standard, if not ``health`` itself.
    """
    share = health.mean((2, 3), keepdim=True)
    standard = share if rivals is None else rivals.mean((2, 3), keepdim=True)
    enough = _HEALTHY_ENOUGH * standard.amax(1, keepdim=True).clamp_min(LEAST_HEALTH)
    return health * (share / enough).clamp_max(1) ** _STEEPNESS


class _Texture(nn.Module):
    """For each channel of each 8 x 8 cell: its level, and two contrasts at each of three scales."""

    filters: Tensor
    averages: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Each measure is linear in the cell, so its response to single pixels is its filter.
        cell, details = torch.eye(CELL**2).view(-1, 1, CELL, CELL), []
        for _ in range(3):
            first, second, cell = cell[..., ::2, ::2], cell[..., 1::2, 1::2], avg_pool2d(cell, 2)
            # The first vanishes on a constant; the second on a ramp too, so it measures grain.
            details += [(first - second).flatten(1), (first + second - 2 * cell).flatten(1)]
        averages = torch.block_diag(*(torch.ones_like(d[:1]) / d.shape[1] for d in details))
        filters = torch.cat([cell.flatten(1), *details], dim=1).T.reshape(-1, 1, CELL, CELL)
        self.register_buffer("filters", filters.contiguous(), persistent=False)
        self.register_buffer("averages", averages[..., None, None], persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):
            responses = conv2d(frames.flatten(0, 1)[:, None], self.filters, stride=CELL)
            contrasts = conv2d(responses[:, 1:].abs(), self.averages)
        # On a log scale, faint texture is as far from none as strong texture is from faint.
        features = torch.cat([responses[:, :1], (contrasts + 1e-3).log() / 2 + 1.5], dim=1)
        return features.reshape(frames.shape[0], -1, *features.shape[2:])


class HealthGate(BaseModule):
    """A few small convolutions that tell a sensor's real frames from failed ones.

    It reads the input and not the expert's features, so it suits any backbone, and no corrupted
    frame ever reaches an expert in training.
    """

    def __init__(self, in_channels: int, channels: int = 16) -> None:
        super().__init__()
        self.texture = _Texture()
        self.cells = nn.Sequential(
            nn.Conv2d(7 * in_channels, channels, 1),
            nn.LeakyReLU(0.1),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.LeakyReLU(0.1),
        )
        self.overall = nn.Conv2d(channels, channels, 1, bias=False)
        self.verdict = nn.Sequential(nn.LeakyReLU(0.1), nn.Conv2d(channels, 1, 1))

    def forward(self, frames: Tensor) -> Tensor:
        """Health logits ``(N, 1, H/8, W/8)``."""
        cells = self.cells(self.texture(frames))
        return self.verdict(cells + self.overall(cells.mean((2, 3), keepdim=True))).float()

    def loss(self, frames: Tensor, intact: Tensor, counted: Tensor) -> Tensor:
        """``intact`` is the target, and ``counted`` is 0 on padding; both are ``(N, 1, H, W)``."""
        logits = self(frames)
        # A cell at the edge of a hole counts as failed, so that a repair covers all of the hole.
        target, weight = (avg_pool2d(intact, CELL) > 0.9).float(), avg_pool2d(counted, CELL)
        blank = (frames == frames[..., :1, :1]).logical_or(counted == 0).flatten(1).all(1)
        emphasis = 1 + _BLANK_EMPHASIS * blank.view(-1, 1, 1, 1) * target
        return binary_cross_entropy_with_logits(logits, target, (weight > 0.99) * emphasis)


def _most_around(planes: Tensor) -> Tensor:
    """The greatest of each 3 x 3 values of 0 or more. ``max_pool2d`` is far slower on a CPU."""
    wide = pad(planes, (1, 1, 1, 1))
    rows = wide[..., :-2].maximum(wide[..., 1:-1]).maximum(wide[..., 2:])
    return rows[..., :-2, :].maximum(rows[..., 1:-1, :]).maximum(rows[..., 2:, :])


class SensorGate(HealthGate):
    """A gate that can tell an empty pixel from a dark one, such as a hole from a black screen.

    Attributes:
        sinking: How far it lowers empty pixels. It is 0 in a gate that was trained without that.
    """

    empty: Tensor
    sinking: Tensor

    def __init__(self, sensor: Modality, channels: int = 16) -> None:
        super().__init__(sensor.channels, channels)
        empty = torch.tensor(sensor.empty).view(-1, 1, 1)
        self.register_buffer("empty", empty, persistent=False)
        self.register_buffer("sinking", torch.tensor(_SINKING))

    def forward(self, frames: Tensor) -> Tensor:
        # A lone pixel that was clipped to black is no hole, so its neighbours must be empty too.
        signal = _most_around((frames - self.empty).abs().amax(1, keepdim=True))
        # A wholly black frame stays as it is, and so teaches the gate about nearly black ones.
        sinking = self.sinking * (signal.amax((2, 3), keepdim=True) >= _EXACT)
        return super().forward(frames - sinking * (signal < _EXACT).float())
