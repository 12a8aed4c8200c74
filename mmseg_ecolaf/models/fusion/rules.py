"""The paper's fusion rule, and the simplest alternative."""

from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor

from ... import belief
from ...belief.fusion import LAMBDA
from ...belief.mass import EPSILON
from .base import Fusion


@MODELS.register_module()
class DempsterFusion(Fusion):
    """Discounts each expert by its conflict with the others, then applies Dempster's rule.

    Args:
        sensors: The sensors' names. The model passes on its own.
        num_classes: K, likewise.
        discount: Whether conflict lowers an expert's reliability.
        lam: λ of the reliability.
        eps: ε of DSmP.
        stacked: Measure all conflicts in one call. It is meant for a GPU, and untested there.
    """

    def __init__(
        self,
        sensors: Sequence[str],
        num_classes: int,
        discount: bool = True,
        lam: float = LAMBDA,
        eps: float = EPSILON,
        stacked: bool = False,
    ) -> None:
        super().__init__(sensors, num_classes, eps)
        self.discount, self.lam, self.stacked = discount, lam, stacked

    def combine(self, masses: list[Tensor], trust: Tensor) -> belief.Fusion:
        return belief.fuse(
            masses,
            discount=self.discount,
            lam=self.lam,
            trust=trust,
            gradual=self.trust is not None,
            stacked=self.stacked,
        )


@MODELS.register_module()
class AverageFusion(Fusion):
    """The mean of the masses, weighted by trust. With under one trusted sensor, Ω gets the rest."""

    def combine(self, masses: list[Tensor], trust: Tensor) -> Tensor:
        votes = trust.sum(1, keepdim=True)
        total = (torch.stack(masses, dim=1) * trust[:, :, None]).sum(1)
        return belief.discount(total / votes.clamp_min(1e-12), votes.clamp_max(1))
