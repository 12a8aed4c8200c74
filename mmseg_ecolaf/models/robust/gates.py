"""The robust recipe's check: a gate and a repairer for each sensor, and their comparison."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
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
from .agreement import Agreement, Verdict
from .alignment import moved_back, whole_cells
from .check import Check, Grids, Trust
from .health import CELL, LEAST_HEALTH, SensorGate, health_from, overlooked, trust_from
from .repair import Repairer


@dataclass(frozen=True)
class GatedTrust(Trust):
    """By sensor: its gate's ``logits (N, 1, h, w)``, and the share that a repair ``recovered``.

    ``verdict`` is on the sensors of ``logits``, if they were ``compared`` and are two or more.
    """

    logits: Mapping[str, Tensor]
    recovered: Mapping[str, Tensor]
    compared: bool = False
    verdict: Verdict | None = None

    def _health(self, name: str, grid: Sequence[int]) -> Tensor:
        if tuple(grid) == (1, 1):  # a classifier's
            return health_from(self.logits[name]).mean((2, 3), keepdim=True)
        return health_from(upsample(self.logits[name], grid))

    def maps(self, grids: Grids, align: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        present = self.of(list(grids))
        health = present * torch.cat([align(self._health(*pair)) for pair in grids.items()], dim=1)
        cleared = torch.ones_like(present)
        if self.verdict is not None:
            own = [list(self.logits).index(name) for name in grids]
            cleared = 1 - align(self.verdict.blame[:, own]) * (1 - LEAST_HEALTH)
        trust = trust_from((overlooked(health) if self.compared else health) * cleared)
        if self.recovered:
            mended = present * cleared * torch.cat([self.recovered[n] for n in grids], dim=1)
            # Beside a healthy sensor, a middling repair misleads more than it adds.
            trust = trust.maximum(trust_from(mended, trust) if self.compared else mended)
        return trust, health * cleared

    def findings(self) -> dict[str, Tensor]:
        if not self.compared:
            return {}
        still = torch.zeros_like(self.weights[:, :2])
        disputed, offsets = still[:, :1, None, None], {}
        if self.verdict is not None:
            disputed = self.verdict.disputed
            offsets = dict(zip(self.logits, self.verdict.offset.unbind(1), strict=True))
        offset = torch.cat([offsets.get(name, still) for name in self.sensors], dim=1)
        return {"disputed": disputed, "offset": offset[..., None, None]}


def _in_line(logits: Mapping[str, Tensor], offset: Tensor) -> dict[str, Tensor]:
    """Health moves back with its frame, and so loses the blank strip that the shift had left."""
    pairs = zip(logits.items(), whole_cells(offset / CELL).unbind(1), strict=True)
    return {name: moved_back(own, cells) for (name, own), cells in pairs}


def _own_pixels(frames: Frames, name: str, samples: Sequence[Any]) -> Tensor:
    """``(N, 1, H, W)``: 1 where the sensor recorded something, 0 on padding and gaps."""
    mask = torch.zeros_like(frames.pixels[name][:, :1])
    for plane, sample, has in zip(mask, samples, frames.present[name], strict=True):
        plane[unpadded(sample.metainfo, plane.shape)] = float(has)
    return mask


@MODELS.register_module()
class GateCheck(Check):
    """Trusts each sensor as far as it looks healthy or can be repaired, and agrees with the others.

    ``model.health`` builds it.

    Args:
        modalities: The sensors. The model passes on its own.
        channels: The gates' width.
        repair_channels: The repairers' width. At 0 there are none.
        failures: What both train on.
        agreement: Compare the sensors, to move a shifted one back and distrust one that is wrong.
    """

    frozen: Sequence[str] = ()

    def __init__(
        self,
        modalities: Sequence[Any],
        channels: int = 16,
        repair_channels: int = 24,
        failures: Sequence[str] = TRAINING_FAILURES,
        agreement: bool = True,
    ) -> None:
        super().__init__(modalities)
        self.corrupt, self.corrupt_all = Corrupter(failures), Corrupter(failures, prob=1)
        self.gates = ModuleDict({s.name: SensorGate(s, channels) for s in self.modalities})
        repaired = self.modalities if repair_channels else ()
        self.repairers = ModuleDict(
            {s.name: Repairer(s.channels, repair_channels) for s in repaired}
        )
        self.agreement = Agreement(self.modalities) if agreement and len(modalities) > 1 else None

    @property
    def compares(self) -> bool:
        """Whether the agreement is fitted. Checkpoints without one predict as they always did."""
        return self.agreement is not None and self.agreement.shrink > 0

    def _inspect(
        self, pixels: Mapping[str, Tensor], absent: Tensor | None = None
    ) -> dict[str, tuple[Any, ...]]:
        """Each sensor's gate logits, its frames after any repair, and the share recovered."""
        found = {}
        for index, (name, frames) in enumerate(pixels.items()):
            health = health_from(logits := self.gates[name](frames))
            health = overlooked(health) if self.compares else health
            if absent is not None:  # there is nothing to repair
                health = health.maximum(absent[:, index, None, None, None])
            repair = self.repairers[name](frames, health) if self.repairers else (frames, None)
            found[name] = (logits, *repair)
        return found

    def forward(self, frames: Frames, cache: Cache) -> tuple[Frames, Trust]:
        if torch.compiler.is_compiling():  # a traced graph is given the absent sensors too
            found = self._inspect(frames.pixels, 1 - frames.presence)
        else:
            found = cache.by_sensor(self._inspect, frames.wanted)
        logits, repaired, recovered = ({n: own[i] for n, own in found.items()} for i in range(3))
        trust = GatedTrust(
            frames.presence, tuple(frames.pixels), logits, recovered if self.repairers else {}
        )
        if self.agreement is not None and self.compares:
            trust = replace(trust, compared=True)
            if len(found) > 1:
                health = torch.cat([health_from(x).mean((2, 3)) for x in logits.values()], dim=1)
                health = trust.of(list(found))[..., 0, 0] * health
                repaired, verdict = self.agreement(repaired, health, cache)
                trust = replace(trust, verdict=verdict, logits=_in_line(logits, verdict.offset))
        return frames.with_pixels(repaired), trust

    def freeze(self, names: Sequence[str]) -> None:
        self.frozen = names
        for modules, name in product((self.gates, self.repairers), names):
            if name in modules:
                modules[name].requires_grad_(False)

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
            if s.name not in self.frozen
        ]
        return {name: torch.stack([losses[name] for losses in own]).mean() for name in own[0]}
