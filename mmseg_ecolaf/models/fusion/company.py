"""Dempster's rule for experts that are right both alone and in company."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor

from ... import belief
from ...belief.mass import widen
from ...sensors.modality import IGNORE
from ..utils.maps import upsample
from ..utils.shares import BALANCE, ClassShares, label_shares
from .rules import DempsterFusion

# Beside 1 for all sensors. With less on each sensor alone, a small network spends itself on the
# fusion, and falls behind one that was trained on its sensor.
_ALONE_WEIGHT, _SUBSET_WEIGHT = 2.0, 0.5


def _discount_as_trained(fusion: "CompanyFusion", _: Any) -> None:
    fusion.discount = bool(fusion.trained_discounted)


@MODELS.register_module()
class CompanyFusion(DempsterFusion):
    """Each expert says what it would alone, corrected for what the trusted others already say.

    Dempster's rule is for independent sources. So an expert's logits are a term of its own, plus a
    term for each other sensor times the trust in that sensor at that pixel. The class prior is
    applied once, after the rule.

    Args:
        sensors: The sensors' names. The model passes on its own.
        num_classes: K, likewise.
        discount: Whether conflict lowers reliability too. That caps the evidence of a healthy
            sensor, so by default it applies only to experts that first learnt under the plain rule.
        **kwargs: ``lam``, ``eps`` and ``stacked``, as in ``DempsterFusion``.
    """

    trained_discounted: Tensor

    def __init__(
        self, sensors: Sequence[str], num_classes: int, discount: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(sensors, num_classes, bool(discount), **kwargs)
        self.register_buffer("trained_discounted", torch.zeros(()))
        if discount is None:
            self.register_load_state_dict_post_hook(_discount_as_trained)
        self.terms = len(sensors)
        self.alone_weight = _ALONE_WEIGHT * len(sensors) if len(sensors) > 1 else 0
        self.shares = ClassShares(num_classes)

    def state_for_plain_experts(self) -> dict[str, Tensor]:
        """The state with which it fuses as ``DempsterFusion`` does."""
        return {"shares.total": torch.zeros(self.num_classes), "trained_discounted": torch.ones(())}

    def _with_prior(self, mass: Tensor) -> Tensor:
        # The balanced loss leaves this power of the prior to be modelled.
        return belief.with_prior(mass, self.shares() ** (1 - BALANCE))

    def alone(self, name: str, logits: Tensor) -> Tensor:
        return self._with_prior(belief.from_logits(logits[:, : self.num_classes + 1]))

    def _masses(self, logits: Mapping[str, Tensor], trust: Tensor) -> list[Tensor]:
        trusts, masses = dict(zip(logits, trust.split(1, dim=1), strict=True)), []
        for name, terms in logits.items():
            total, *corrections = widen(terms).chunk(self.terms, dim=1)
            others = [other for other in self.sensors if other != name]
            for other, correction in zip(others, corrections, strict=True):
                if other in trusts:
                    total = total.addcmul(upsample(trusts[other], total.shape[2:]), correction)
            masses.append(belief.from_logits(total))
        return masses

    def combine(self, masses: list[Tensor], trust: Tensor) -> belief.Fusion:
        fused = super().combine(masses, trust)
        return fused._replace(mass=self._with_prior(fused.mass))

    def prepare_step(self, names: Sequence[str], label: Tensor) -> dict[tuple[str, ...], float]:
        """Count the labels, and draw one subset that is neither a single sensor nor all."""
        grid = torch.Size(max(1, length // 4) for length in label.shape[1:])
        self.shares.add(label_shares(label, self.num_classes, grid, IGNORE).sum((0, 2, 3)))
        if len(names) < 3:
            return {}
        chosen = torch.randperm(len(names))[: int(torch.randint(2, len(names), ()))]
        return {tuple(names[index] for index in sorted(chosen.tolist())): _SUBSET_WEIGHT}
