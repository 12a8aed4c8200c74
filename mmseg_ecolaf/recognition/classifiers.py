"""Classifiers with a stream for each sensor."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mmpretrain.registry import MODELS

from ..errors import InputError
from ..models.base import Request, Samples
from ..models.staged import Settings, StagedModel
from ..models.utils.cache import Cache
from ..models.utils.maps import Maps
from ..sensors import Frames
from .base import SensorClassifier
from .streams import CrossModalAttention, MassStreams, Streams

_JOINS = ("concat", "attention_add", "attention_concat")


@MODELS.register_module()
class JointClassifier(SensorClassifier):
    """The paper's five rows: one head on one stream, or on two joined. An absent sensor is zeroed.

    Args:
        stream: Each sensor's ``backbone``, which ends in a map of ``channels``, and its ``neck``,
            which makes ``features`` numbers of that.
        head: ``SoftmaxHead`` or ``DirichletHead``.
        join: ``concat``; or ``attention_add`` or ``attention_concat``, where the first sensor
            gives the queries and the second the keys and values.
        from_scratch: Load no pretrained weights.
        **kwargs: ``modalities``, ``num_classes``, ``test_cfg`` and ``init_cfg``.
    """

    def __init__(
        self,
        stream: Mapping[str, Any],
        head: Mapping[str, Any],
        join: str = "concat",
        from_scratch: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if join not in _JOINS or (join != "concat" and len(self.modalities) != 2):
            raise InputError(f"`join` is one of {_JOINS}, and attention takes two sensors.")
        self.join, self.experts = join, Streams(self.modalities, stream, from_scratch)
        settings = self.experts.settings
        if join != "concat":
            self.attention = CrossModalAttention(settings.channels)
        if join == "attention_add":  # the sum goes through the first neck
            self.experts[self.modalities[1].name].neck = None
        width = settings.width * (1 if join == "attention_add" else len(self.modalities))
        self.head = MODELS.build({**head, "features": width, "num_classes": self.num_classes})

    def _joined(self, frames: Frames, cache: Cache) -> Tensor:
        streams = list(self.experts.values())
        maps = [own[0] for own in cache.by_sensor(self.experts.features, frames.pixels).values()]
        if self.join != "concat":
            maps[1] = self.attention(*maps)
        if self.join == "attention_add":
            return streams[0].neck(maps[0] + maps[1])
        return torch.cat([s.neck(x) for s, x in zip(streams, maps, strict=True)], dim=1)

    def maps(self, frames: Frames, request: Request) -> Maps:
        return self.head(self._joined(frames, request.cache))

    def frame_losses(self, frames: Frames, samples: Samples, label: Tensor) -> dict[str, Tensor]:
        return {"loss": self.head.loss(self._joined(frames, Cache()), label)}


class StagedClassifier(StagedModel, SensorClassifier):
    """The four stages, on maps of one pixel."""

    def _output_size(self, frames: Frames) -> Sequence[int]:
        return 1, 1

    def maps(self, frames: Frames, request: Request) -> Maps:
        return {name: x[..., 0, 0] for name, x in super().maps(frames, request).items()}

    def frame_losses(self, frames: Frames, samples: Samples, label: Tensor) -> dict[str, Tensor]:
        frames = self.check.training_views(frames, samples)
        features, losses = self.experts.training_features(frames)
        return losses | self._label_losses(frames, samples, features, label[:, None, None])


@MODELS.register_module()
class EvidentialLateClassifier(StagedClassifier):
    """ECoLaF's four stages on whole images: each stream gives a mass, or is left out.

    Args:
        stream: As in ``JointClassifier``.
        from_scratch: Load no pretrained weights.
        check: This, ``health``, ``fusion`` and ``read_out`` are as in ``ECoLaF``.
        **kwargs: ``modalities``, ``num_classes``, ``test_cfg`` and ``init_cfg``.
    """

    def __init__(
        self,
        stream: Mapping[str, Any],
        from_scratch: bool = False,
        check: Settings = None,
        health: Settings = None,
        fusion: Settings = None,
        read_out: Settings = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        rule = self._build_fusion(fusion)
        self.experts = MassStreams(
            self.modalities, stream, from_scratch, self.num_classes, rule.eps
        )
        self._add_stages(check, health, rule, read_out, calibrate=False)
