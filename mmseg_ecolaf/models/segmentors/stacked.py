"""One stock segmentor on the stacked channels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.config import ConfigDict
from torch import Tensor

from mmseg.registry import MODELS

from ...failures import Corrupter
from ...sensors import Frames, Modalities
from ..base import Samples
from ..decode_heads.evidential import with_default_losses
from ..experts.base import Parts
from ..utils.inputs import fit_input, widened
from ..utils.weights import without_pretrained
from .base import SensorSegmentor, without_stages
from .joint_head import JointHeadNetwork

_SLIDING = ("mode", "crop_size", "stride")


@MODELS.register_module()
class StackedSegmentor(SensorSegmentor):
    """Any stock MMSeg segmentor, given all sensors as one image. An absent sensor is zeroed.

    Args:
        modalities: The sensors, as handed to the dataset.
        segmentor: A stock model's config. Its backbone is widened to the sensors' channels, and
            its ``data_preprocessor`` is not used.
        from_scratch: Load no pretrained weights.
        corruption: ``failures`` and ``prob``: fail that share of the training frames in those ways.
        sensor_dropout: The chance that a sensor of a training sample is zeroed.
        **kwargs: Those of ``SensorSegmentor``.
    """

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        segmentor: Mapping[str, Any],
        from_scratch: bool = False,
        corruption: Mapping[str, Any] | None = None,
        sensor_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        config = ConfigDict(without_pretrained(segmentor) if from_scratch else segmentor)
        network = self._network(Modalities(modalities), config)
        windows = {k: v for k, v in (network.test_cfg or {}).items() if k in _SLIDING}
        kwargs["test_cfg"] = {**windows, **(kwargs.get("test_cfg") or {})}
        super().__init__(modalities, network.num_classes, **kwargs)
        self.network, self.align_corners = network, network.align_corners
        self.corrupt = None if corruption is None else Corrupter(**corruption)
        self.sensor_dropout = sensor_dropout

    @staticmethod
    def _network(modalities: Modalities, config: ConfigDict) -> Any:
        config.backbone, width = widened(config.backbone, modalities.channels)
        network = MODELS.build(ConfigDict({**config, "data_preprocessor": None}))
        fit_input(network, network.backbone, width)
        return network

    def _with_dropout(self, frames: Frames) -> Frames:
        """Each sample keeps at least one sensor that it has."""
        draws = torch.rand_like(frames.presence) * frames.presence
        kept = (draws >= self.sensor_dropout) | (draws == draws.amax(1, keepdim=True))
        columns = zip(frames.pixels.items(), kept.T[..., None, None, None], strict=True)
        return frames.with_pixels({name: x.where(keep, 0) for (name, x), keep in columns})

    def logits(self, frames: Frames) -> Tensor:
        metas = [{"img_shape": frames.size}]  # heads read only the first
        logits = self.network.encode_decode(frames.stacked(), metas)
        # A binary head gives one logit, for the second class.
        return logits if logits.shape[1] > 1 else torch.cat([0 * logits, logits], dim=1)

    def frame_losses(self, frames: Frames, samples: Samples) -> dict[str, Tensor]:
        if self.corrupt is not None:
            frames = self.corrupt.damaged_views(frames, samples, self.modalities)
        if self.sensor_dropout:
            frames = self._with_dropout(frames)
        return self.network.loss(frames.stacked(), samples)

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        return list(self.network.extract_feat(inputs))


@MODELS.register_module()
class EarlyFusion(StackedSegmentor):
    """``StackedSegmentor`` around an ``EncoderDecoder``, with the arguments of ``ECoLaF``.

    Args:
        modalities: The sensors, as handed to the dataset.
        backbone: A stock config.
        decode_head: Likewise.
        neck: Likewise.
        auxiliary_head: Likewise.
        experts: With ``SharedExperts``, one head takes the features of all sensors.
        **kwargs: Those of ``StackedSegmentor``. What configures ECoLaF's other stages is not used.
    """

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        backbone: Parts,
        decode_head: Parts,
        neck: Parts | None = None,
        auxiliary_head: Parts | list[Parts] | None = None,
        experts: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(auxiliary_head, list):
            auxiliary_head = [with_default_losses(head) for head in auxiliary_head]
        elif auxiliary_head is not None:
            auxiliary_head = with_default_losses(auxiliary_head)
        parts = {
            "backbone": backbone,
            "neck": neck,
            "decode_head": with_default_losses(decode_head),
        }
        segmentor = {"type": "EncoderDecoder", **parts, "auxiliary_head": auxiliary_head}
        if (experts or {}).get("type") == "SharedExperts":
            segmentor["experts"] = experts
        super().__init__(modalities, segmentor, **without_stages(kwargs, "overrides"))

    @staticmethod
    def _network(modalities: Modalities, config: ConfigDict) -> Any:
        if "experts" not in config:
            return StackedSegmentor._network(modalities, config)
        return JointHeadNetwork(modalities, config.backbone, config.decode_head, config.experts)
