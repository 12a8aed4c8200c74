"""A stock network for each sensor, with their probabilities averaged."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from mmseg.registry import MODELS
from mmseg.utils import add_prefix

from ...sensors import Frames
from ..base import Request, Samples
from ..decode_heads.evidential import with_default_losses
from ..experts.base import Parts
from ..experts.build import build_experts
from ..utils.maps import Maps
from .base import SensorSegmentor, labelled_where, softmax_at, without_stages


@MODELS.register_module()
class LateFusion(SensorSegmentor):
    """Softmax experts, each trained on its own loss. An absent sensor is left out of the mean.

    Args:
        modalities: The sensors, as handed to the dataset.
        backbone: This and the next six are as in ``ECoLaF``.
        **kwargs: Those of ``SensorSegmentor``. What configures ECoLaF's other stages is not used.
    """

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        backbone: Parts,
        decode_head: Parts,
        neck: Parts | None = None,
        auxiliary_head: Parts | list[Parts] | None = None,
        overrides: Mapping[str, Parts] | None = None,
        from_scratch: bool = False,
        experts: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(modalities, decode_head["num_classes"], **without_stages(kwargs))
        parts = {"backbone": backbone, "neck": neck, "decode_head": decode_head}
        parts["auxiliary_head"] = auxiliary_head  # type: ignore[assignment]
        self.experts = build_experts(
            self.modalities, experts, parts, overrides, from_scratch, with_default_losses
        )
        self.align_corners = self.experts.align_corners

    def frame_losses(self, frames: Frames, samples: Samples) -> dict[str, Tensor]:
        features, losses = self.experts.training_features(frames)
        for name, own in features.items():
            labelled = labelled_where(frames.present[name], samples)
            head_losses = self.experts.head(name).loss(own, labelled, self.train_cfg)
            losses |= add_prefix(
                self.experts.auxiliary_losses(name, own, labelled) | head_losses, name
            )
        return losses

    def maps(self, frames: Frames, request: Request) -> Maps:
        total: Any = 1e-12  # so that a sample with no sensor left comes out uniform
        for name, logits in request.cache.by_sensor(self.experts, frames.wanted).items():
            present = frames.presence[:, self.modalities.names.index(name), None, None, None]
            total = total + present * softmax_at(logits, frames.size, self.align_corners)
        return {"probabilities": total / total.sum(1, keepdim=True)}
