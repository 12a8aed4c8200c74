"""ECoLaF: an evidential expert a sensor, discounted by conflict, fused by Dempster's rule."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from mmseg.registry import MODELS
from mmseg.utils import add_prefix

from ...errors import InputError
from ...sensors import Frames
from ..base import Samples
from ..decode_heads.evidential import evidential, stack_labels, stock_head
from ..experts.base import Parts
from ..experts.build import build_experts
from ..staged import Settings, StagedModel
from .base import SensorSegmentor, labelled_where


@MODELS.register_module()
class ECoLaF(StagedModel, SensorSegmentor):
    """The segmentor of Deregnaucourt et al. (WACV 2025), with each of its four stages replaceable.

    Args:
        modalities: The sensors, as handed to the dataset.
        backbone: A stock config, for every sensor.
        decode_head: Likewise. The first sensor's head supplies the fused prediction's losses.
        neck: Likewise.
        auxiliary_head: Likewise.
        overrides: For a sensor's name, changes to those four configs.
        from_scratch: Load no pretrained weights.
        check: The first stage. By default ``Check``.
        experts: The second stage. By default ``SeparateExperts``.
        fusion: The third stage. By default ``DempsterFusion``.
        read_out: The last stage. By default ``ReadOut``.
        health: Short for a ``check`` of type ``GateCheck`` with these settings.
        calibrate: Short for a ``read_out`` of type ``Calibrator``.
        expert_loss: The weight of the experts' own losses, averaged over the experts. By default
            the fusion decides: 0 for the paper's, and 2 a sensor for ``CompanyFusion``.
        freeze_experts: True fits only the check, the trust and the calibrator, to a finished
            checkpoint. A list of sensors keeps their experts and gates, and trains the others.
        compiled: Run the experts, the fusion and the loss through ``torch.compile``.
            ``"graphs"`` also replays them as CUDA graphs, which is untested.
        **kwargs: Those of ``SensorSegmentor``.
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
        check: Settings = None,
        experts: Settings = None,
        fusion: Settings = None,
        read_out: Settings = None,
        health: Settings = None,
        calibrate: bool = False,
        expert_loss: float | None = None,
        freeze_experts: bool | Sequence[str] = False,
        compiled: bool | Literal["graphs"] = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(modalities, stock_head(decode_head)["num_classes"], **kwargs)
        self.expert_loss = expert_loss
        rule = self._build_fusion(fusion)
        parts = {"backbone": backbone, "neck": neck, "decode_head": decode_head}
        parts["auxiliary_head"] = auxiliary_head  # type: ignore[assignment]
        self.experts = build_experts(
            self.modalities,
            experts,
            parts,
            overrides,
            from_scratch,
            evidential(rule.eps, rule.terms),
        )
        self.align_corners = self.experts.align_corners
        self._add_stages(check, health, rule, read_out, calibrate)
        self._freeze(self.modalities.names if freeze_experts is True else freeze_experts or ())
        self.graphed = compiled == "graphs"
        if compiled:
            mode = "reduce-overhead" if self.graphed else None
            self.experts.compile_networks(mode)
            for method in ("_fused_losses", "_fuse_and_read"):
                setattr(self, method, torch.compile(getattr(self, method), mode=mode))

    def _freeze(self, names: Sequence[str]) -> None:
        self.frozen = self.modalities.select(names)
        for name in self.frozen:
            for module in self.experts.modules_of(name):
                module.requires_grad_(False)
        if self.all_frozen and not self.check.inspects:
            raise InputError("With freeze_experts, only the trust can train. Add model.health.")
        if self.all_frozen:
            self.experts.requires_grad_(False)

    def frame_losses(self, frames: Frames, samples: Samples) -> dict[str, Tensor]:
        if self.graphed:
            torch.compiler.cudagraph_mark_step_begin()
        frames = self.check.training_views(frames, samples)
        features, losses = self.experts.training_features(frames)
        for name, own in features.items():
            labelled = labelled_where(frames.present[name], samples)
            losses |= add_prefix(self.experts.auxiliary_losses(name, own, labelled), name)
        return self._label_losses(frames, samples, features, stack_labels(samples)) | losses

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        """Every sensor's feature maps, one sensor after another."""
        features = self.experts.features(self._split(inputs).pixels)
        return [feature for own in features.values() for feature in own]
