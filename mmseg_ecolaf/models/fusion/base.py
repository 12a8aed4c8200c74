"""What every fusion rule shares: the grids, the trust, and absent sensors."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from mmengine.model import BaseModule
from torch import Tensor

from ... import belief
from ...belief.mass import EPSILON
from ..check.base import Trust
from ..utils.maps import planes_of, upsample, with_gaps
from .trust import LEAST_TRUST, TrustRule

Resize = Callable[[Tensor], Tensor]


class Fused(NamedTuple):
    """A fusion's result on the finest expert's grid.

    ``mass`` is ``(N, K+1, h, w)``. The others are ``(N, M, h, w)``, and 0 for an absent sensor;
    but ``disputed`` has one channel, which is 1 where it is unknown which sensor is wrong.
    ``damage`` includes what is too slight to lower the ``health``.
    """

    mass: Tensor
    conflict: Tensor
    reliability: Tensor
    trust: Tensor
    health: Tensor | None
    disputed: Tensor | None = None
    damage: Tensor | None = None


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
        # The model sets it if its check has findings.
        self.trust: TrustRule | None = None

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

    def needed(self, trust: Trust) -> Tensor:
        """``(N, M)``: whether an expert can matter, as far as that is known before it runs."""
        weights = trust.of(self.sensors)
        if self.trust is None or trust.findings is None:
            return weights.amax((2, 3)) > 0
        return self.trust.needed(trust.findings, weights)

    def _fuse(self, logits: Mapping[str, Tensor], weights: Tensor, align: Resize) -> Fused:
        """``weights`` has a plane for each of ``logits``, on the finest grid."""
        masses = [align(mass) for mass in self._masses(logits, weights)]
        result = self.combine(masses, weights)
        if isinstance(result, Tensor):
            result = belief.Fusion(result, belief.conflict(masses, weights), weights)
        planes = result.conflict * (weights > 0), result.reliability, weights
        conflict, reliability, trust = (
            with_gaps(dict(zip(logits, x.split(1, dim=1), strict=True)), self.sensors)
            for x in planes
        )
        return Fused(result.mass, conflict, reliability, trust, None)

    def forward(
        self, logits: Mapping[str, Tensor], trust: Trust, align_corners: bool = False
    ) -> Fused:
        names, findings = list(logits), trust.findings
        finest = max((x.shape[2:] for x in logits.values()), key=lambda grid: grid[0])
        align = partial(upsample, size=finest, align_corners=align_corners)
        if self.trust is None or findings is None:
            weights = trust.of(names)
            weights = weights if trust.weights.ndim == 2 else align(weights)
            return self._fuse(logits, weights.expand(-1, -1, *finest), align)

        def spread(planes: Tensor) -> Tensor:  # a classifier has one pixel
            return planes.mean((2, 3), keepdim=True) if tuple(finest) == (1, 1) else align(planes)

        present = with_gaps({name: trust.of([name]) for name in names}, self.sensors)
        opinions = {name: x[:, : self.num_classes] for name, x in logits.items()}
        weights = spread(planes_of(self.trust(findings, present, opinions), self.sensors, names))
        # The best witness is heard in full, and what it lacks in trust goes to Ω afterwards.
        best = weights.amax(1, keepdim=True).clamp_min(LEAST_TRUST)
        fused, comparison = self._fuse(logits, weights / best, align), findings.comparison
        return Fused(
            belief.discount(fused.mass, best),
            fused.conflict,
            fused.reliability * best,
            fused.trust * best,
            spread(findings.health),
            comparison and spread(comparison.disputes.amax((1, 2))[:, None]),
            spread(1 - findings.intact),
        )
