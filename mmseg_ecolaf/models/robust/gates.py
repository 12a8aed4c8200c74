"""The robust recipe's check: a health gate and a repairer for each sensor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.model import ModuleDict
from mmengine.registry import MODELS
from torch import Tensor

from ...failures.corrupter import TRAINING_FAILURES, Corrupter
from ...sensors.frames import Frames, unpadded
from ...sensors.modality import Modality
from ..utils.cache import Cache
from ..utils.maps import upsample
from .check import Check, Grids, Trust
from .health import HealthGate, health_from, trust_from
from .repair import Repairer


@dataclass(frozen=True)
class GatedTrust(Trust):
    """By sensor: its gate's ``logits (N, 1, h, w)``, and the share that a repair ``recovered``."""

    logits: Mapping[str, Tensor]
    recovered: Mapping[str, Tensor]

    def _health(self, name: str, grid: Sequence[int]) -> Tensor:
        if tuple(grid) == (1, 1):  # a classifier's
            return health_from(self.logits[name]).mean((2, 3), keepdim=True)
        return health_from(upsample(self.logits[name], grid))

    def maps(self, grids: Grids, align: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        present = self.of(list(grids))
        health = present * torch.cat([align(self._health(*pair)) for pair in grids.items()], dim=1)
        trust = trust_from(health)
        if self.recovered:
            trust = trust.maximum(present * torch.cat([self.recovered[n] for n in grids], dim=1))
        return trust, health


def _own_pixels(frames: Frames, name: str, samples: Sequence[Any]) -> Tensor:
    """``(N, 1, H, W)``: 1 where the sensor recorded something, 0 on padding and gaps."""
    mask = torch.zeros_like(frames.pixels[name][:, :1])
    for plane, sample, has in zip(mask, samples, frames.present[name], strict=True):
        plane[unpadded(sample.metainfo, plane.shape)] = float(has)
    return mask


@MODELS.register_module()
class GateCheck(Check):
    """Trusts each sensor as far as it looks healthy or can be repaired. ``model.health`` builds it.

    Args:
        modalities: The sensors. The model passes on its own.
        channels: The gates' width.
        repair_channels: The repairers' width. At 0 there are none.
        failures: What both train on.
    """

    def __init__(
        self,
        modalities: Sequence[Any],
        channels: int = 16,
        repair_channels: int = 24,
        failures: Sequence[str] = TRAINING_FAILURES,
    ) -> None:
        super().__init__(modalities)
        self.corrupt, self.corrupt_all = Corrupter(failures), Corrupter(failures, prob=1)
        self.gates = ModuleDict({s.name: HealthGate(s.channels, channels) for s in self.modalities})
        repaired = self.modalities if repair_channels else ()
        self.repairers = ModuleDict(
            {s.name: Repairer(s.channels, repair_channels) for s in repaired}
        )

    def _inspect(self, pixels: Mapping[str, Tensor]) -> dict[str, tuple[Any, ...]]:
        """Each sensor's gate logits, its frames after any repair, and the share recovered."""
        found = {}
        for name, frames in pixels.items():
            logits = self.gates[name](frames)
            repair = self.repairers[name](frames, health_from(logits)) if self.repairers else None
            found[name] = (logits, *(repair or (frames, None)))
        return found

    def forward(self, frames: Frames, cache: Cache) -> tuple[Frames, Trust]:
        found = cache.by_sensor(self._inspect, frames.wanted)
        logits, repaired, recovered = ({n: own[i] for n, own in found.items()} for i in range(3))
        trust = GatedTrust(
            frames.presence, tuple(frames.pixels), logits, recovered if self.repairers else {}
        )
        return frames.with_pixels(repaired), trust

    def _losses(self, sensor: Modality, frames: Tensor, counted: Tensor) -> dict[str, Tensor]:
        gate = self.gates[sensor.name]
        losses = {"loss_health": gate.loss(*self.corrupt(sensor, frames), counted)}
        if self.repairers:
            damaged = self.corrupt_all(sensor, frames)
            losses["loss_repair"] = self.repairers[sensor.name].loss(frames, *damaged, counted)
        return losses

    def loss(self, frames: Frames, samples: Sequence[Any]) -> dict[str, Tensor]:
        own = [
            self._losses(s, frames.without_gaps(s.name), _own_pixels(frames, s.name, samples))
            for s in self.modalities
        ]
        return {name: torch.stack([losses[name] for losses in own]).mean() for name in own[0]}
