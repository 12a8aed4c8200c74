"""Per-pixel sensor health, learnt from a sensor's own frames."""

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, conv2d, pad

from ...compat.copies import tensor_like
from ...failures.corrupter import Damaged
from ...sensors import Modality

# The side of a cell, and how many numbers describe each of its channels.
CELL, MEASURES = 8, 11
# A healthy event camera is blank in a still scene. Such frames must outweigh the blank ones that
# training makes up, and at this weight they do if they are one in a hundred.
_BLANK_EMPHASIS = 30
# In deviations: how near to its empty value a pixel is empty, and how far a gate then lowers it.
EXACT, _HOLE_DEPTH = 1e-4, 16.0


def health_from(logits: Tensor) -> Tensor:
    """Full health wherever a frame is more likely intact than not."""
    return (2 * logits.sigmoid()).clamp_max(1)


class _Texture(nn.Module):
    """For each channel of each 8 x 8 cell: its level, and its contrasts at three scales."""

    filters: Tensor
    averages: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Each measure is linear in the cell, so its response to single pixels is its filter.
        cell, details, directions = torch.eye(CELL**2).view(-1, 1, CELL, CELL), [], []
        for scale in range(3):
            if scale:  # motion blur wipes out the contrast of one direction
                directions += [cell.diff(dim=axis)[..., ::2, ::2].flatten(1) for axis in (2, 3)]
            first, second, cell = cell[..., ::2, ::2], cell[..., 1::2, 1::2], avg_pool2d(cell, 2)
            # The first vanishes on a constant; the second on a ramp too, so it measures grain.
            details += [(first - second).flatten(1), (first + second - 2 * cell).flatten(1)]
        details += directions
        averages = torch.block_diag(*(torch.ones_like(d[:1]) / d.shape[1] for d in details))
        filters = torch.cat([cell.flatten(1), *details], dim=1).T.reshape(-1, 1, CELL, CELL)
        self.register_buffer("filters", filters.contiguous(), persistent=False)
        self.register_buffer("averages", averages[..., None, None], persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        responses = conv2d(frames.flatten(0, 1)[:, None], self.filters, stride=CELL)
        contrasts = conv2d(responses[:, 1:].abs(), self.averages)
        # On a log scale, faint texture is as far from none as strong texture is from faint.
        features = torch.cat([responses[:, :1], (contrasts + 1e-3).log() / 2 + 1.5], dim=1)
        return features.reshape(frames.shape[0], -1, *features.shape[2:])


def _most_around(planes: Tensor) -> Tensor:
    """The greatest of each 3 x 3 values of 0 or more. ``max_pool2d`` is far slower on a CPU."""
    wide = pad(planes, (1, 1, 1, 1))
    rows = wide[..., :-2].maximum(wide[..., 1:-1]).maximum(wide[..., 2:])
    return rows[..., :-2, :].maximum(rows[..., 1:-1, :]).maximum(rows[..., 2:, :])


class Gate(BaseModule):
    """A few small convolutions that tell a sensor's real frames from failed ones.

    It reads the input and not the expert's features, so it suits any backbone.

    Attributes:
        hole_depth: How far it lowers empty pixels, to tell a hole from a black screen.
    """

    empty: Tensor
    hole_depth: Tensor

    def __init__(self, sensor: Modality, channels: int = 16) -> None:
        super().__init__()
        self.texture = _Texture()
        self.cells = nn.Sequential(
            nn.Conv2d(MEASURES * sensor.channels, channels, 1),
            nn.LeakyReLU(0.1),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.LeakyReLU(0.1),
        )
        self.overall = nn.Conv2d(channels, channels, 1, bias=False)
        self.verdict = nn.Sequential(nn.LeakyReLU(0.1), nn.Conv2d(channels, 2, 1))
        self.register_buffer("empty", torch.tensor(sensor.empty).view(-1, 1, 1), persistent=False)
        self.register_buffer("hole_depth", torch.zeros(()))

    def mark_holes(self) -> None:
        """Call it before training."""
        self.hole_depth.fill_(_HOLE_DEPTH)

    def forward(self, frames: Tensor) -> Tensor:
        """Logits ``(N, 2, H/8, W/8)`` of being sound, and of being intact, as in ``Findings``."""
        # A lone pixel that was clipped to black is no hole, so its neighbours must be empty too.
        signal = _most_around((frames - self.empty).abs().amax(1, keepdim=True))
        # A wholly black frame stays as it is, and so teaches the gate about nearly black ones.
        depth = self.hole_depth * (signal.amax((2, 3), keepdim=True) >= EXACT)
        cells = self.cells(self.texture(frames - depth * (signal < EXACT).float()))
        return self.verdict(cells + self.overall(cells.mean((2, 3), keepdim=True)))

    def loss(self, damaged: Damaged) -> Tensor:
        """A cell at the edge of a hole counts as failed."""
        frames, intact, plain = damaged
        target = (avg_pool2d(intact, CELL) > 0.9).float()
        quiet = ((frames == frames[..., :1, :1]) & (intact > 0)).flatten(1).all(1)
        emphasis = 1 + _BLANK_EMPHASIS * quiet.view(-1, 1, 1, 1).float()
        # Taught to raise an alarm for the slightest damage, it would find some in healthy frames.
        counted = target.maximum(tensor_like(plain, target).view(-1, 1, 1, 1))
        weights = emphasis * torch.cat([counted, torch.ones_like(counted)], dim=1)
        return binary_cross_entropy_with_logits(self(frames), target.expand_as(weights), weights)
