"""One sensor's network, and the attention between two of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mmengine.model import BaseModule, ModuleDict, Sequential
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from mmpretrain.registry import MODELS

from .. import belief
from ..errors import InputError
from ..models.experts.base import Experts, Features, by_sensor
from ..models.utils.inputs import fit_input, widened
from ..models.utils.weights import without_pretrained
from ..sensors.modality import Modalities, from_settings


@MODELS.register_module()
class AlexNetNeck(Sequential):
    """AlexNet's two hidden dense layers, numbered as in torchvision's ``classifier``."""

    def __init__(self, init_cfg: Mapping[str, Any] | None = None) -> None:
        first = nn.Dropout(), nn.Linear(256 * 6 * 6, 4096), nn.ReLU()
        second = nn.Dropout(), nn.Linear(4096, 4096), nn.ReLU()
        super().__init__(*first, *second, init_cfg=init_cfg)

    def forward(self, feature_map: Tensor) -> Tensor:
        return super().forward(feature_map.flatten(1))


@dataclass(frozen=True)
class StreamSettings:
    """``backbone`` ends in a map of ``channels``; ``neck`` makes ``features`` numbers of it."""

    backbone: Mapping[str, Any]
    channels: int
    neck: Mapping[str, Any] = field(default_factory=lambda: {"type": "GlobalAveragePooling"})
    features: int | None = None

    @property
    def width(self) -> int:
        return self.features or self.channels


class Stream(BaseModule):
    """Calling it gives the last feature map; ``neck`` makes a vector of that."""

    def __init__(self, in_channels: int, settings: StreamSettings) -> None:
        super().__init__()
        config, width = widened(settings.backbone, in_channels)
        # MMPreTrain's AlexNet takes no `init_cfg` argument.
        init_cfg = config.pop("init_cfg", None)
        self.backbone = MODELS.build(config)
        self.backbone.init_cfg = init_cfg or self.backbone.init_cfg
        fit_input(self.backbone, self.backbone, width)
        self.neck, self.channels = MODELS.build(dict(settings.neck)), settings.channels

    def forward(self, frames: Tensor) -> Tensor:
        feature_map = self.backbone(frames)[-1]
        if feature_map.ndim != 4 or feature_map.shape[1] != self.channels:
            raise InputError(
                f"The backbone ends in {tuple(feature_map.shape)}, not in a map of {self.channels} "
                "channels. Correct `stream.channels`; a transformer needs out_type='featmap'."
            )
        return feature_map


class Streams(Experts, ModuleDict):
    """A :class:`Stream` for each sensor."""

    def __init__(
        self, modalities: Modalities, stream: Mapping[str, Any], from_scratch: bool
    ) -> None:
        super().__init__()
        stream = without_pretrained(stream) if from_scratch else stream
        self.modalities = modalities
        self.settings = from_settings(StreamSettings, stream, "`model.stream`")
        by_sensor({s.name: Stream(s.channels, self.settings) for s in modalities}, into=self)

    def features(self, pixels: Mapping[str, Tensor]) -> dict[str, Features]:
        return {name: (self[name](frames),) for name, frames in pixels.items()}

    def head(self, name: str) -> Any:
        return self[name].neck


class MassStreams(Streams):
    """Streams that each end in K + 1 logits, as a map of one pixel."""

    ignore_index = -1  # 255 may be a class

    def __init__(
        self,
        modalities: Modalities,
        stream: Mapping[str, Any],
        from_scratch: bool,
        num_classes: int,
        eps: float,
    ) -> None:
        super().__init__(modalities, stream, from_scratch)
        heads = {name: nn.Linear(self.settings.width, num_classes + 1) for name in modalities.names}
        by_sensor({"heads": by_sensor(heads)}, into=self)
        self.eps = eps

    def logits(self, name: str, features: Features) -> Tensor:
        return self.heads[name](self.head(name)(features[0]))[..., None, None]

    def loss_by_mass(self, mass: Tensor, label: Tensor) -> dict[str, Tensor]:
        return {"loss": belief.dsmp_nll(mass, label, eps=self.eps, ignore_index=self.ignore_index)}


class CrossModalAttention(nn.Module):
    """Z = softmax(Q Kᵀ / √d) V over spatial tokens (EMDL Eq. 2 and 3), as a map like the first."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(channels, channels) for _ in range(3))
        # The second stream's trained features pass through unchanged at first.
        nn.init.eye_(self.value.weight)
        nn.init.zeros_(self.value.bias)

    def forward(self, asking: Tensor, answering: Tensor) -> Tensor:
        first, second = (x.flatten(2).transpose(1, 2)[:, None] for x in (asking, answering))
        tokens = scaled_dot_product_attention(
            self.query(first), self.key(second), self.value(second)
        )
        return tokens[:, 0].transpose(1, 2).reshape(asking.shape)
