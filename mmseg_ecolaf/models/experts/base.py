"""The second stage: each sensor's logits, from its own frames alone."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModule, ModuleDict
from torch import Tensor, nn

from ...errors import InputError
from ...sensors import Frames, Modalities
from ...sensors.modality import IGNORE

Features = Sequence[Tensor]
# The configs of ``backbone``, ``neck``, ``decode_head`` and ``auxiliary_head``, by those names.
Parts = Mapping[str, Any]
# Turns a stock head's config into the one to build.
WrapHead = Callable[[Parts], Parts]


def by_sensor(modules: Mapping[str, nn.Module], into: ModuleDict | None = None) -> ModuleDict:
    """In mmengine's container, because torch's would skip ``init_weights``."""
    container = ModuleDict() if into is None else into
    for name, module in modules.items():
        if hasattr(container, name):
            raise InputError(f"The model reserves the name '{name}'. Rename the sensor.")
        container[name] = module
    return container


def idle_loss(module: nn.Module) -> Tensor:
    """Zero, as a function of every parameter: DDP waits for a gradient from each."""
    return 0 * torch.stack([x.sum() for x in module.parameters() if x.requires_grad]).sum()


class Experts(BaseModule):
    """The sensors' networks. A subclass implements :meth:`features` and :meth:`head`.

    No sensor's output may depend on another's frames: the sweep reuses it in every subset.
    """

    modalities: Modalities
    align_corners, ignore_index = False, IGNORE

    @abstractmethod
    def features(self, pixels: Mapping[str, Tensor]) -> dict[str, Features]:
        """For each sensor that is given, the feature maps that its head takes."""

    @abstractmethod
    def head(self, name: str) -> Any:
        """A sensor's head."""

    def modules_of(self, name: str) -> list[nn.Module]:
        """All that trains for one sensor alone."""
        return [self.head(name)]

    def logits(self, name: str, features: Features) -> Tensor:
        head = self.head(name)
        return head.logits(features) if hasattr(head, "logits") else head(features)

    def forward(self, pixels: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: self.logits(name, own) for name, own in self.features(pixels).items()}

    def loss_by_mass(self, mass: Tensor, label: Tensor) -> dict[str, Tensor]:
        """The losses of a mass against labels ``(N, H, W)``. The first sensor's head has them."""
        return self.head(self.modalities[0].name).loss_by_mass(mass, label)

    def training_features(self, frames: Frames) -> tuple[dict[str, Features], dict[str, Tensor]]:
        """The features of the sensors that some sample has, and a zero loss if one has none."""
        optional = next((sensor.name for sensor in self.modalities if sensor.optional), None)
        if optional and any(isinstance(m, nn.SyncBatchNorm) for m in self.modules()):
            raise InputError(
                f"Sensor '{optional}' is optional, so ranks may skip its expert, and SyncBN "
                "would wait for them. Set sync_bn=None and use norm_cfg=dict(type='BN')."
            )
        features = self.features({name: frames.without_gaps(name) for name in frames.wanted})
        idle = len(features) < len(self.modalities) and any(
            x.requires_grad for x in self.parameters()
        )
        return features, {"loss_idle": idle_loss(self)} if idle else {}

    def auxiliary_losses(self, name: str, features: Features, samples: Any) -> dict[str, Tensor]:
        """Any losses of a sensor's own. Labels are ignored in the ``samples`` that lack it."""
        return {}

    def compile_networks(self, mode: str | None = None) -> None:
        """Part by part, so that like experts share compiled code."""
