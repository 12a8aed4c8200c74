"""The paper's read-out."""

from collections.abc import Callable

from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from ... import belief
from ..fusion.base import Fused
from ..utils.maps import Maps


@MODELS.register_module()
class ReadOut(BaseModule):
    """DSmP probabilities, m(Ω) and uncertainty, as in the paper.

    Args:
        sensors: How many there are. The model passes that on.
        eps: ε of DSmP, likewise.
    """

    def __init__(self, sensors: int, eps: float) -> None:
        super().__init__()
        self.eps = eps

    def final_mass(self, fused: Fused) -> Tensor:
        """The mass to read. A subclass may adjust it."""
        return fused.mass

    def forward(self, fused: Fused, resize: Callable[[Tensor], Tensor], brief: bool) -> Maps:
        """``resize`` takes a map to the frame's size. ``brief`` keeps to what the scores read."""
        mass = self.final_mass(fused)
        if fused.disputed is not None:  # the sensor that was followed is as likely the wrong one
            mass = belief.discount(mass, 1 - fused.disputed / 2)
        maps = belief.read_out(mass, self.eps, resize)
        if brief:
            maps["conflict"] = resize(fused.conflict.mean(1, keepdim=True))
        else:
            maps |= {"conflict": resize(fused.conflict), "reliability": resize(fused.reliability)}
        if fused.health is not None:
            maps["health"] = resize(fused.health)
        if fused.disputed is not None:
            maps["disputed"] = resize(fused.disputed)
        return maps
