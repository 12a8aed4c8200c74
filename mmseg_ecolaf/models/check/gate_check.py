"""The robust recipe's check: a gate for each sensor, and the comparison of all."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from mmengine.model import ModuleDict
from mmengine.registry import MODELS
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...failures.corrupter import TRAINING_FAILURES, Corrupter
from ...sensors import Frames
from ..utils.cache import Cache
from ..utils.maps import with_gaps
from .agreement import Agreement
from .alignment import moved_back, undo_shifts, whole_cells
from .base import Check, Findings, Trust
from .fitting import crop_for_gates, fit_agreement, fit_gate, shrink_for
from .gates import CELL, Gate, health_from
from .swaps import Swaps, moments_of

# The chance that a sensor of a training sample is damaged.
_DAMAGED_SHARE = 0.3


@MODELS.register_module()
class GateCheck(Check):
    """Finds sensors that are damaged, swapped or in contradiction, and undoes shifts.

    ``model.health`` builds it.

    Args:
        modalities: The sensors. The model passes on its own.
        channels: The gates' width.
        failures: The damage that the gates, the experts and the trust train on.
        agreement: Compare the sensors, to move a shifted one back and find one that is wrong.
    """

    inspects = True
    fitted: Tensor

    def __init__(
        self,
        modalities: Sequence[Any],
        channels: int = 16,
        failures: Sequence[str] = TRAINING_FAILURES,
        agreement: bool = True,
    ) -> None:
        super().__init__(modalities)
        self.failures = failures
        self.corrupter = Corrupter(failures, _DAMAGED_SHARE)
        self.gates = ModuleDict({s.name: Gate(s, channels) for s in self.modalities})
        self.agreement = Agreement(self.modalities) if agreement and len(modalities) > 1 else None
        self.swaps = Swaps(self.modalities)
        self.register_buffer("fitted", torch.zeros(()))
        self.requires_grad_(False)  # `fit` trains it, and the model's optimiser does not

    def training_views(self, frames: Frames, samples: Sequence[Any]) -> Frames:
        return self.corrupter.damaged_views(frames, samples, self.modalities)

    def damaged_copies(self, frames: Frames, samples: Sequence[Any]) -> list[Frames]:
        return [Corrupter(self.failures, 1).damaged_views(frames, samples, self.modalities)]

    def _inspect(self, pixels: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, ...]]:
        def contrast(frames: Tensor) -> Tensor:
            levels = avg_pool2d(frames, CELL)
            return (levels - levels.mean((2, 3), keepdim=True)).abs().mean((1, 2, 3), keepdim=True)

        return {
            n: (*health_from(self.gates[n](x)).split(1, 1), contrast(x)) for n, x in pixels.items()
        }

    def _moments(self, pixels: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {s.name: moments_of(s, pixels[s.name]) for s in self.modalities if s.name in pixels}

    def forward(self, frames: Frames, cache: Cache) -> tuple[Frames, Trust]:
        names, weights = tuple(frames.pixels), frames.presence
        with torch.autocast(weights.device.type, enabled=False):
            if self.swaps.pairs and not self.training:
                moments = cache.by_sensor(self._moments, frames.wanted)
                weights = weights * (1 - self.swaps(moments, weights))
            found = cache.by_sensor(self._inspect, frames.wanted)
            sound, intact, contrast = (
                weights[..., None, None]
                * with_gaps({name: own[index] for name, own in found.items()}, names)
                for index in range(3)
            )
            comparison = None
            if self.agreement is not None and self.agreement.shrink:
                offset, evidence = self.agreement.align(frames, sound, cache)
                if not self.training:  # training frames are registered
                    offsets = dict(zip(names, offset.unbind(1), strict=True))
                    frames = frames.with_pixels(undo_shifts(frames.wanted, offsets))
                    # Health moves back too, and so loses the blank strip that the shift had left.
                    cells = whole_cells(offset / CELL).unbind(1)
                    sound, intact = (
                        torch.cat([*map(moved_back, x.split(1, 1), cells)], 1)
                        for x in (sound, intact)
                    )
                comparison = self.agreement.compare(evidence, sound, offset)
        findings = Findings(intact.minimum(sound), sound, contrast, comparison)
        return frames, Trust(weights, names, findings)

    @torch.no_grad()
    def fit(
        self, frames: Iterable[Frames], steps: int, keep: Sequence[str] = (), compare: bool = True
    ) -> list[str]:
        crops, small, moments, shrink = [], [], [], 0
        for frame in frames:  # only what each part needs is kept
            shrink = shrink or shrink_for(frame.size)
            small.append(avg_pool2d(frame.stacked()[0], shrink))
            crops.append(crop_for_gates(frame))
            moments.append(self._moments(frame.wanted))
        self.swaps.fit(moments)
        for sensor in (sensor for sensor in self.modalities if sensor.name not in keep):
            seen = [crop[sensor.name] for crop in crops if sensor.name in crop]
            fit_gate(self.gates[sensor.name], sensor, seen, self.failures, steps)
        self.fitted.fill_(1)
        if self.agreement is None or not compare:
            return []
        return fit_agreement(self.agreement, small, shrink, steps)
