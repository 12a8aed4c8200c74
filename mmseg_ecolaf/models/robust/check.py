"""The first stage: what the experts are shown, and how far each is believed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from ...sensors import Frames, Modalities
from ..utils.cache import Cache

# The height and width of each expert's output, by its sensor's name.
Grids = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Trust:
    """How far to believe each sensor.

    Args:
        weights: ``(N, M)`` from 0 to 1, where 0 leaves a sensor out. By default, its presence.
        sensors: The M names.
    """

    weights: Tensor
    sensors: tuple[str, ...]

    def of(self, names: Sequence[str]) -> Tensor:
        """Some sensors' weights, as ``(N, len(names), 1, 1)``."""
        weights = self.weights[..., None, None]
        if tuple(names) == self.sensors:
            return weights
        return weights[:, [self.sensors.index(name) for name in names]]

    def maps(self, grids: Grids, align: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor | None]:
        """The trust in the sensors of ``grids``, and their health if it is known.

        Args:
            align: Takes a map from an expert's grid to the fusion's.
        """
        return self.of(list(grids)), None

    def findings(self) -> dict[str, Tensor]:
        """``disputed (N, 1, h, w)`` and ``offset (N, 2 M, 1, 1)``, if sensors are compared."""
        return {}


@MODELS.register_module()
class Check(BaseModule):
    """Passes the frames on, and trusts every sensor that is present, as the paper does.

    Args:
        modalities: The sensors. The model passes on its own.
    """

    def __init__(self, modalities: Sequence[Any]) -> None:
        super().__init__()
        self.modalities = Modalities(modalities)

    def forward(self, frames: Frames, cache: Cache) -> tuple[Frames, Trust]:
        return frames, Trust(frames.presence, tuple(frames.pixels))

    def freeze(self, names: Sequence[str]) -> None:
        """Stop training what it has for these sensors."""

    def loss(self, frames: Frames, samples: Sequence[Any]) -> dict[str, Tensor]:
        """What the check itself trains on. The experts train on unchecked frames."""
        return {}
