"""The third stage: one mass from the experts' outputs."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from mmengine.model import BaseModule
from torch import Tensor

from ... import belief
from ...belief.mass import EPSILON
from ..robust.check import Trust
from ..utils.maps import upsample


class Fused(NamedTuple):
    """A fusion's result on the finest expert's grid.

    ``mass`` is ``(N, K+1, h, w)``. The others are ``(N, M, h, w)``, and 0 for an absent sensor;
    but ``disputed`` has one channel, which is 1 where it is unknown which sensor is wrong.
    """

    mass: Tensor
    conflict: Tensor
    reliability: Tensor
    trust: Tensor
    health: Tensor | None
    disputed: Tensor | None = None


class Fusion(BaseModule):
    """A fusion rule. A subclass implements :meth:`combine`.

    Args:
        sensors: The sensors' names. The model passes on its own.
        num_classes: K, likewise.
        eps: ε of DSmP, which turns masses into probabilities.
    """

    # The sets of K + 1 logits that it takes from each expert.
    terms = 1
    # The weight of the experts' losses when alone.
    alone_weight = 0.0

    def __init__(self, sensors: Sequence[str], num_classes: int, eps: float = EPSILON) -> None:
        super().__init__()
        self.sensors, self.num_classes, self.eps = tuple(sensors), num_classes, eps

    @abstractmethod
    def combine(self, masses: list[Tensor], trust: Tensor) -> Tensor | belief.Fusion:
        """The fused mass, alone or with the rule's own conflict and reliability.

        Args:
            masses: One ``(N, K+1, h, w)`` for each sensor that is present in some sample.
            trust: ``(N, len(masses), h, w)`` from 0 to 1. At 0 a sensor must have no effect.
        """

    def alone(self, name: str, logits: Tensor) -> Tensor:
        """The mass of one sensor's expert, when no other sensor is there."""
        return belief.from_logits(logits)

    def prepare_step(self, names: Sequence[str], label: Tensor) -> dict[tuple[str, ...], float]:
        """Called in each training step. Returns more subsets to train on, with their weights."""
        return {}

    def _masses(self, logits: Mapping[str, Tensor], trust: Tensor) -> list[Tensor]:
        return [self.alone(*pair) for pair in logits.items()]

    def _for_all_sensors(self, names: Sequence[str], planes: Tensor) -> Tensor:
        if len(names) == len(self.sensors):
            return planes
        own = dict(zip(names, planes.split(1, dim=1), strict=True))
        absent = torch.zeros_like(planes[:, :1])
        return torch.cat([own.get(name, absent) for name in self.sensors], dim=1)

    def forward(
        self, logits: Mapping[str, Tensor], trust: Trust, align_corners: bool = False
    ) -> Fused:
        grids = {name: own.shape[2:] for name, own in logits.items()}
        finest = max(grids.values(), key=lambda grid: grid[0])
        align = partial(upsample, size=finest, align_corners=align_corners)
        weights, health = trust.maps(grids, align)
        weights = weights.expand(-1, -1, *finest)
        masses = [align(mass) for mass in self._masses(logits, weights)]
        result = self.combine(masses, weights)
        if isinstance(result, Tensor):
            result = belief.Fusion(result, belief.conflict(masses, weights), weights)
        spread = partial(self._for_all_sensors, list(logits))
        return Fused(
            result.mass,
            spread(result.conflict * (trust.of(list(logits)) > 0)),
            spread(result.reliability),
            spread(weights),
            None if health is None else spread(health),
        )
