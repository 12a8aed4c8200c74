"""Early fusion for a frozen backbone, which takes only three channels."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.model import BaseModule
from torch import Tensor

from mmseg.registry import MODELS

from ...errors import InputError
from ...sensors import Modalities
from ..experts.base import Parts
from ..experts.shared import fitted_head
from ..experts.shared_backbone import SharedBackbone
from ..utils.maps import upsample


class JointHeadNetwork(BaseModule):
    """One head on every sensor's features and pixels, with an ``EncoderDecoder``'s methods."""

    test_cfg = None

    def __init__(
        self, modalities: Modalities, backbone: Parts, head: Parts, experts: Mapping[str, Any]
    ) -> None:
        super().__init__()
        if head["type"] != "FineHead":
            raise InputError("Early fusion on a shared backbone needs a FineHead.")
        settings = {key: value for key, value in experts.items() if key != "type"}
        self.modalities, self.shared = modalities, SharedBackbone(modalities, backbone, **settings)
        widths = self.shared.widths(modalities[0].name) * len(modalities)
        self.decode_head = MODELS.build(fitted_head(head, widths, modalities.channels))
        self.num_classes, self.align_corners = head["num_classes"], self.decode_head.align_corners

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        pixels = {
            sensor.name: inputs[:, self.modalities.span(sensor)] for sensor in self.modalities
        }
        return [*(x for maps in self.shared(pixels).values() for x in maps), inputs]

    def encode_decode(self, inputs: Tensor, metas: Any) -> Tensor:
        logits = self.decode_head(self.extract_feat(inputs))
        return upsample(logits, inputs.shape[2:], self.align_corners)

    def loss(self, inputs: Tensor, samples: Sequence[Any]) -> dict[str, Tensor]:
        return self.decode_head.loss(self.extract_feat(inputs), samples, None)
