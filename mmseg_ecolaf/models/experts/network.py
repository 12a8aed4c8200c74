"""One stock network for one sensor."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from mmcv.cnn.bricks.transformer import MultiheadAttention
from mmengine.config import Config
from mmengine.model import ModuleDict
from mmengine.structures import PixelData
from torch import Tensor, nn

from mmseg.models import EncoderDecoder
from mmseg.structures import SegDataSample

from ...errors import InputError
from ...sensors.modality import IGNORE, Modalities, Modality
from ..utils.layout import fastest_layout
from ..utils.weights import accept_rgb_weights, fit_backbone, repeat_channels, without_pretrained
from ..view import View

Parts = Mapping[str, Any]
PART_NAMES = ("backbone", "neck", "decode_head", "auxiliary_head")


def _without_weights(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The host discards the attention weights, and asking for them rules out the fused kernel."""
    return args, {"need_weights": False, **kwargs}


class Expert(EncoderDecoder):
    """An ``EncoderDecoder`` that takes any number of channels.

    Args:
        parts: The configs of the backbone, neck and heads.
        wrap_head: Turns a stock head's config into the one to build.
    """

    def __init__(self, channels: int, parts: Parts, wrap_head: Callable[[Parts], Parts]) -> None:
        backbone, width = fit_backbone(parts["backbone"], channels)
        auxiliary = parts.get("auxiliary_head")
        if isinstance(auxiliary, list):
            auxiliary = [wrap_head(head) for head in auxiliary]
        elif auxiliary is not None:
            auxiliary = wrap_head(auxiliary)
        super().__init__(backbone, wrap_head(parts["decode_head"]), parts.get("neck"), auxiliary)
        self.width, self.layout = width, fastest_layout(self)
        accept_rgb_weights(self.backbone, width)
        for module in self.modules():
            if isinstance(module, MultiheadAttention):
                module.attn.register_forward_pre_hook(_without_weights, with_kwargs=True)

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        inputs = repeat_channels(inputs, self.width)
        return super().extract_feat(inputs.contiguous(memory_format=self.layout))

    def training_pass(
        self, view: View, sensor: Modality
    ) -> tuple[dict[str, Tensor], list[Tensor] | None]:
        """The auxiliary losses and the features; no features if no sample has the sensor."""
        if sensor.optional and any(isinstance(m, nn.SyncBatchNorm) for m in self.modules()):
            raise InputError(
                f"Sensor '{sensor.name}' is optional, so ranks may skip its expert, and SyncBN "
                "would wait for them. Set sync_bn=None and use norm_cfg=dict(type='BN')."
            )
        if not any(view.recorded(sensor)):
            return {"loss_idle": idle_loss(self)}, None
        features = self.extract_feat(view.stand_ins(sensor))
        if not self.with_auxiliary_head:
            return {}, features
        return self._auxiliary_head_forward_train(features, labelled_for(view, sensor)), features


def idle_loss(module: nn.Module) -> Tensor:
    """Zero, as a function of every parameter: DDP waits for a gradient from each."""
    return torch.stack([parameter.sum() for parameter in module.parameters()]).sum() * 0


def labelled_for(view: View, sensor: Modality) -> list[SegDataSample]:
    """The batch's samples, with every label ignored in those that lack the sensor."""
    return [
        sample
        if has
        else SegDataSample(
            gt_sem_seg=PixelData(data=torch.full_like(sample.gt_sem_seg.data, IGNORE))
        )
        for sample, has in zip(view.samples, view.recorded(sensor), strict=True)
    ]


def make_template(*parts: Any) -> Parts:
    """The backbone, neck, decode head and auxiliary head, by name."""
    return {name: part for name, part in zip(PART_NAMES, parts, strict=True) if part is not None}


def resolve_parts(template: Parts, override: Parts | None, from_scratch: bool) -> Parts:
    """Merge as config files do: key by key, unless a dict says ``_delete_=True``."""
    if unknown := set(override or ()) - set(PART_NAMES):
        raise InputError(f"An override may hold {', '.join(PART_NAMES)}; not {sorted(unknown)}.")
    merged = Config._merge_a_into_b(
        Config(dict(override or {})).to_dict(), Config(dict(template)).to_dict()
    )
    return Config(without_pretrained(merged) if from_scratch else merged)._cfg_dict


def build_experts(
    modalities: Modalities,
    template: Parts,
    overrides: Mapping[str, Parts] | None,
    from_scratch: bool,
    wrap_head: Callable[[Parts], Parts],
) -> ModuleDict:
    """An expert for each sensor, in mmengine's container: torch's would skip ``init_weights``."""
    overrides = overrides or {}
    modalities.select(overrides)
    experts = ModuleDict()
    for sensor in modalities:
        if hasattr(experts, sensor.name):
            raise InputError(f"PyTorch reserves the name '{sensor.name}'. Rename the sensor.")
        parts = resolve_parts(template, overrides.get(sensor.name), from_scratch)
        experts[sensor.name] = Expert(sensor.channels, parts, wrap_head)
    if len({expert.num_classes for expert in experts.values()}) > 1:
        raise InputError("The experts differ in `num_classes`. Set it in the shared head alone.")
    return experts
