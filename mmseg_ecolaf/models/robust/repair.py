"""Mending a damaged frame, so that its expert can use the signal that is left."""

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, leaky_relu

from ..utils.branch import when
from ..utils.maps import upsample
from .health import CELL, HealthGate

# A frame whose mean health is above this is left alone.
_DAMAGED = 0.95
# A repair that is rated below this has recovered nothing.
_NOTHING = 0.1


def _cropped(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.narrow(2, 0, like.shape[2]).narrow(3, 0, like.shape[3])


def _middle(tensor: Tensor) -> Tensor:
    """The central quarter, unless the frames are tiny."""
    top, left = (length // 4 if length >= 64 else 0 for length in tensor.shape[2:])
    return tensor[..., top : tensor.shape[2] - top, left : tensor.shape[3] - left]


def _frame_mean(values: Tensor, weight: Tensor) -> Tensor:
    """Over the channels and the weighted pixels, as ``(N, 1, 1, 1)``."""
    total = (values.mean(1, keepdim=True) * weight).sum((2, 3), keepdim=True)
    return total / weight.sum((2, 3), keepdim=True).clamp_min(1)


class Repairer(BaseModule):
    """A small U-Net that estimates the intact frame, and a gate that rates its estimate.

    It learns from pixels alone, so the expert stays as it is and sees no corrupted frame in
    training.
    """

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        wide = 2 * channels
        self.down = nn.Conv2d(in_channels, channels, 5, stride=2, padding=2)
        self.coarse = nn.Sequential(
            nn.Conv2d(channels, wide, 3, stride=2, padding=1),
            nn.LeakyReLU(0.1),
            nn.Conv2d(wide, wide, 3, padding=2, dilation=2),
            nn.LeakyReLU(0.1),
            nn.Conv2d(wide, wide, 3, padding=1),
            nn.LeakyReLU(0.1),
            nn.ConvTranspose2d(wide, channels, 2, stride=2),
        )
        self.up = nn.Sequential(
            nn.LeakyReLU(0.1),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.LeakyReLU(0.1),
            nn.ConvTranspose2d(channels, in_channels, 2, stride=2),
        )
        self.critic = HealthGate(2 * in_channels)

    def _estimate(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The intact frames, and each cell's logit of how much of them was recovered."""
        fine = leaky_relu(self.down(frames.contiguous(memory_format=torch.channels_last)), 0.1)
        estimate = _cropped(self.up(fine + _cropped(self.coarse(fine), fine)), frames).float()
        return estimate, self.critic(torch.cat([frames, estimate.detach()], dim=1))

    def forward(self, frames: Tensor, health: Tensor) -> tuple[Tensor, Tensor]:
        """The frames with their failed parts mended, and the share recovered ``(N, 1, 1, 1)``.

        Args:
            health: ``(N, 1, h, w)``. A healthy frame comes back unchanged, with a share of 0.
        """
        damaged = health.mean((2, 3), keepdim=True) < _DAMAGED

        def mend() -> tuple[Tensor, Tensor]:
            estimate, logits = self._estimate(frames)
            failed = (1 - health) * damaged
            share = (_frame_mean(logits.sigmoid(), failed) - _NOTHING) / (1 - _NOTHING)
            return frames.lerp(estimate, upsample(failed, frames.shape[2:])), share.clamp_min(0)

        mended, share = when(damaged, mend, (frames, torch.zeros_like(damaged, dtype=health.dtype)))
        return mended, share

    def loss(self, frames: Tensor, corrupted: Tensor, intact: Tensor, counted: Tensor) -> Tensor:
        """``intact`` is 0 where corrupted, and ``counted`` 0 on padding: ``(N, 1, H, W)`` each."""
        pixels = counted.sum((2, 3), keepdim=True).clamp_min(1)
        centred = frames - (frames * counted).sum((2, 3), keepdim=True) / pixels
        variance = _frame_mean(centred.square(), counted).clamp_min(1e-6)
        # Training on the middle of each frame costs a quarter, and still sees every failure.
        frames, corrupted, failed = map(_middle, (frames, corrupted, (1 - intact) * counted))
        estimate, logits = self._estimate(corrupted)
        error, cells = estimate - frames, avg_pool2d(failed, CELL)

        # Train only on frames that still hold a signal. With blank inputs among them, the network
        # learns to ignore its input and blurs every frame.
        drift = _frame_mean(avg_pool2d(corrupted - frames, CELL).square(), cells)
        mending = _frame_mean(error.abs(), failed) * (drift < variance / 2)
        explained = (1 - _frame_mean(error.detach().square(), failed) / variance).clamp_min(0)
        rating = binary_cross_entropy_with_logits(
            logits, explained.square().expand_as(logits), reduction="none"
        )
        return (mending + _frame_mean(rating, cells)).mean()
