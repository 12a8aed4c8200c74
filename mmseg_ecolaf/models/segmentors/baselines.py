"""The two usual ways to fuse sensors, for comparison under the same failures."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from mmseg.utils import add_prefix

from ...belief.mass import widen
from ..decode_heads.evidential import with_default_losses
from ..experts.network import (
    Expert,
    Parts,
    build_experts,
    labelled_for,
    make_template,
    resolve_parts,
)
from ..robust.health import Corrupter
from ..utils.maps import Maps, upsample
from ..view import View, Window
from .base import SensorSegmentor


def _probabilities(logits: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    return upsample(widen(logits).contiguous(), size, align_corners).softmax(dim=1)


@MODELS.register_module()
class EarlyFusion(SensorSegmentor):
    """One stock network on the stacked channels. A removed or missing sensor is zeroed.

    Args:
        corruption: ``failures`` and ``prob`` of a :class:`Corrupter` for the training frames.
        **kwargs: As in ``ECoLaF``.
    """

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        backbone: Parts,
        decode_head: Parts,
        neck: Parts | None = None,
        auxiliary_head: Parts | list[Parts] | None = None,
        from_scratch: bool = False,
        corruption: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(modalities, **kwargs)
        parts = resolve_parts(
            make_template(backbone, neck, decode_head, auxiliary_head), None, from_scratch
        )
        self.network = Expert(self.modalities.channels, parts, with_default_losses)
        self.corrupt = None if corruption is None else Corrupter(**corruption)
        self._adopt(self.network)

    def loss(self, inputs: Tensor, data_samples: list[SegDataSample]) -> dict[str, Tensor]:
        view = View(inputs, data_samples, self.modalities)
        frames = [view.frames(sensor) for sensor in self.modalities]
        if self.corrupt is not None:
            frames = [self.corrupt(*pair)[0] for pair in zip(self.modalities, frames, strict=True)]
        return self.network.loss(torch.cat(frames, dim=1), data_samples)

    def window_maps(self, view: View, window: Window) -> Maps:
        frames = torch.cat([view.frames(sensor, window) for sensor in self.modalities], dim=1)
        logits = self.network(frames)
        return {"probabilities": _probabilities(logits, frames.shape[2:], self.align_corners)}


@MODELS.register_module()
class LateFusion(SensorSegmentor):
    """A stock network for each sensor, trained on its own loss; their probabilities are averaged.

    The arguments are as in ``ECoLaF``.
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
        **kwargs: Any,
    ) -> None:
        super().__init__(modalities, **kwargs)
        template = make_template(backbone, neck, decode_head, auxiliary_head)
        self.experts = build_experts(
            self.modalities, template, overrides, from_scratch, with_default_losses
        )
        self._adopt(self.experts[self.modalities[0].name])

    def loss(self, inputs: Tensor, data_samples: list[SegDataSample]) -> dict[str, Tensor]:
        view = View(inputs, data_samples, self.modalities)
        losses: dict[str, Tensor] = {}
        for sensor in self.modalities:
            expert = self.experts[sensor.name]
            own, features = expert.training_pass(view, sensor)
            if features is not None:
                own |= expert.decode_head.loss(features, labelled_for(view, sensor), self.train_cfg)
            losses |= add_prefix(own, sensor.name)
        return losses

    def window_maps(self, view: View, window: Window) -> Maps:
        size = [stop - start for start, stop in window]
        # The trace makes a sample with no sensor left come out uniform.
        total = view.inputs.new_full((view.batch, self.num_classes, *size), 1e-12)
        presence = view.presence()
        for index, sensor in enumerate(self.modalities):
            logits = view.ask(sensor, self.experts[sensor.name], window)
            if logits is not None:
                own = _probabilities(logits, size, self.align_corners)
                total += own if presence is None else own * presence[:, index, None, None, None]
        return {"probabilities": total / total.sum(1, keepdim=True)}
