"""What a check is, and the plain tensors that it hands to the fusion."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from ...sensors import Frames, Modalities
from ..utils.cache import Cache
from ..utils.maps import planes_of


class Comparison(NamedTuple):
    """How the M sensors' frames fit together.

    Args:
        match: ``(N, M, M, h, w)``: near 1 where a pair agrees as usual, and 0 without evidence.
        outvoted: ``(N, M, h, w)``: 1 where a sensor contradicts more devices than support it.
        disputes: ``(N, M, M, h, w)``: 1 where a pair contradicts, and no vote settles it.
        offset: ``(N, M, 2)``: the shift that was undone, in pixels.
    """

    match: Tensor
    outvoted: Tensor
    disputes: Tensor
    offset: Tensor


class Findings(NamedTuple):
    """What a check saw. Everything is 0 for an absent sensor.

    Args:
        intact: ``(N, M, h, w)``: from 0 to 1, whether a sensor shows no damage, however slight.
        sound: Likewise, but low only for damage that no healthy frame resembles.
        contrast: ``(N, M, 1, 1)``: how much of a picture is left in each frame.
    """

    intact: Tensor
    sound: Tensor
    contrast: Tensor
    comparison: Comparison | None = None

    @property
    def health(self) -> Tensor:
        """High where a sensor looks sound and is not outvoted."""
        return self.sound * (1 - self.comparison.outvoted) if self.comparison else self.sound


@dataclass(frozen=True)
class Trust:
    """What the fusion is told about the sensors.

    Args:
        weights: ``(N, M)``, or ``(N, M, h, w)``, from 0 to 1. At 0 a sensor is left out. By
            default, its presence.
        sensors: The M names.
        findings: What the check saw, from which the fusion works out the rest of the trust.
    """

    weights: Tensor
    sensors: tuple[str, ...]
    findings: Findings | None = None

    def of(self, names: Sequence[str]) -> Tensor:
        """Some sensors' weights, as ``(N, len(names), h, w)``."""
        weights = self.weights if self.weights.ndim == 4 else self.weights[..., None, None]
        return planes_of(weights, self.sensors, names)

    def only(self, kept: Tensor) -> "Trust":
        """With weights of 0 wherever ``kept (N, M)`` is false."""
        kept = kept[..., None, None] if self.weights.ndim == 4 else kept
        return replace(self, weights=self.weights * kept)


@MODELS.register_module()
class Check(BaseModule):
    """Passes the frames on, and trusts every sensor that is present, as the paper does.

    Args:
        modalities: The sensors. The model passes on its own.
    """

    # Whether its `Trust` has findings. The model then trains on damaged views, and learns trust.
    inspects = False

    def __init__(self, modalities: Sequence[Any]) -> None:
        super().__init__()
        self.modalities = Modalities(modalities)

    def forward(self, frames: Frames, cache: Cache) -> tuple[Frames, Trust]:
        return frames, Trust(frames.presence, tuple(frames.pixels))

    def training_views(self, frames: Frames, samples: Sequence[Any]) -> Frames:
        """A batch as the model is to train on it."""
        return frames

    def damaged_copies(self, frames: Frames, samples: Sequence[Any]) -> list[Frames]:
        """The batch with every sensor damaged as in training, if training damages any."""
        return []

    def fit(
        self, frames: Iterable[Frames], steps: int, keep: Sequence[str] = (), compare: bool = True
    ) -> list[str]:
        """Learn what healthy frames look like, without labels. Returns remarks for the user.

        Args:
            frames: Batches of one frame.
            steps: The most Adam steps for each of its networks.
            keep: The sensors whose own networks are to stay as they are.
            compare: Whether the sensors are registered to each other, and so can be compared.
        """
        return []
