"""The model as four stages: check, experts, fusion and read-out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor

from mmseg.utils import add_prefix

from .. import belief
from ..errors import InputError
from ..sensors import Frames
from ..sensors.modality import IGNORE
from .base import Request, SensorModel
from .experts.base import Experts, Features
from .fusion.base import Fusion
from .fusion.company import CompanyFusion
from .fusion.read_out import ReadOut
from .robust.check import Check, Trust
from .utils.branch import when
from .utils.maps import Maps, top_class, upsample

Settings = Mapping[str, Any] | None
# An expert with under this share of the most trusted one's trust changes no label.
_NEGLIGIBLE, _COARSE = 1e-3, (16, 16)


def build_stage(what: str, default: str, settings: Settings, **given: Any) -> Any:
    """Build ``model.<what>``, naming any setting that its class does not have."""
    config = {"type": default, **(settings or {})}
    with MODELS.switch_scope_and_registry(config.get("_scope_")) as registry:
        kind = registry.get(config["type"]) if isinstance(config["type"], str) else config["type"]
    if kind is None:
        raise InputError(f"`model.{what}` names '{config['type']}'. Import its module first.")
    parameters = signature(kind).parameters
    known = [name for name in parameters if name not in given]
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if (unknown := sorted(set(config) - {"type", "_scope_", *known})) and not open_ended:
        raise InputError(
            f"`model.{what}` has no setting {unknown}. Choose from: {', '.join(known)}."
        )
    return MODELS.build({**config, **given})


class StagedModel(SensorModel):
    """What ECoLaF's segmentor and classifier share."""

    experts: Experts
    check: Check
    fusion: Fusion
    read_out: ReadOut
    expert_loss: float | None = None
    graphed = False

    def _build_fusion(self, settings: Settings) -> Fusion:
        sensors, classes = self.modalities.names, self.num_classes
        return build_stage(
            "fusion", "DempsterFusion", settings, sensors=sensors, num_classes=classes
        )

    def _add_stages(
        self, check: Settings, health: Settings, fusion: Fusion, read_out: Settings, calibrate: bool
    ) -> None:
        """Call it after ``experts`` is set: stored optimisers list the parameters in this order."""
        if (check is not None and health is not None) or (read_out is not None and calibrate):
            raise InputError(
                "`health` is short for a `check`, and `calibrate` for a `read_out`. Give only one "
                "of each pair: set health=None or calibrate=False."
            )
        what, default = ("check", "Check") if health is None else ("health", "GateCheck")
        self.check = build_stage(what, default, check or health, modalities=list(self.modalities))
        self.fusion = fusion
        default, sensors = "Calibrator" if calibrate else "ReadOut", len(self.modalities)
        self.read_out = build_stage("read_out", default, read_out, sensors=sensors, eps=fusion.eps)

    def maps(self, frames: Frames, request: Request) -> Maps:
        if self.graphed:
            torch.compiler.cudagraph_mark_step_begin()
        frames, trust = self.check(frames, request.cache)
        if request.lazy:
            logits = self._logits_if_trusted(frames, trust)
        else:
            logits = request.cache.by_sensor(self._logits, frames.wanted)
        maps = self._fuse_and_read(logits, trust, self._output_size(frames), request.detail)
        return self._lasting(maps)

    def _lasting(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """A CUDA graph writes over its outputs at the next step."""
        return {name: x.clone() for name, x in outputs.items()} if self.graphed else outputs

    def _logits(self, pixels: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._lasting(self.experts(pixels))

    def _logits_if_trusted(self, frames: Frames, trust: Trust) -> dict[str, Tensor]:
        """Zeros for a sensor whose trust is negligible, in a form that an ONNX file can skip."""
        grids = dict.fromkeys(frames.pixels, _COARSE)
        levels = trust.maps(grids, partial(upsample, size=_COARSE))[0].mean((2, 3))
        needed, logits = levels > _NEGLIGIBLE * levels.amax(1, keepdim=True), {}
        for (name, pixels), own in zip(frames.pixels.items(), needed.unbind(1), strict=True):
            found = self.experts({name: pixels})[name]
            logits[name] = when(own, partial(list, [found]), [found.new_zeros(found.shape)])[0]
        return logits

    def _output_size(self, frames: Frames) -> Sequence[int]:
        return frames.size

    def _fuse_and_read(
        self, logits: Mapping[str, Tensor], trust: Trust, size: Sequence[int], detail: str
    ) -> Maps:
        resize = partial(upsample, size=size, align_corners=self.experts.align_corners)
        fused = self.fusion(logits, trust, self.experts.align_corners)
        findings = trust.findings()
        if findings:
            fused = fused._replace(disputed=upsample(findings["disputed"], fused.mass.shape[2:]))
        maps = self.read_out(fused, resize, detail == "scores") | findings
        if findings:
            maps["disputed"] = resize(fused.disputed)
        if detail == "experts":
            maps["expert_probabilities"] = self._own_probabilities(logits, resize)
        elif detail == "panel":
            own = {name: resize(self._own_labels(name, x)) for name, x in logits.items()}
            maps["expert_labels"] = self._by_sensor(own)
        return maps

    def _own_labels(self, name: str, logits: Tensor) -> Tensor:
        """An expert that was skipped has logits of 0, and no label."""
        labels = top_class(self.fusion.alone(name, logits)[:, :-1], 1)
        return labels.masked_fill(logits[:, :1] == 0, IGNORE).byte()

    def _by_sensor(self, own: Mapping[str, Tensor]) -> Tensor:
        """On one channel axis, with zeros for an absent sensor."""
        absent = torch.zeros_like(next(iter(own.values())))
        return torch.cat([own.get(name, absent) for name in self.modalities.names], dim=1)

    def _own_probabilities(
        self, logits: Mapping[str, Tensor], resize: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """What each sensor would say alone, as ``(N, M * K, H, W)``."""
        own = {
            name: belief.dsmp(resize(self.fusion.alone(name, values)), self.fusion.eps)
            for name, values in logits.items()
        }
        return self._by_sensor(own)

    def _fused_losses(
        self, logits: Mapping[str, Tensor], trust: Trust, label: Tensor
    ) -> dict[str, Tensor]:
        mass = self.fusion(logits, trust, self.experts.align_corners).mass
        return self.experts.loss_by_mass(mass, label)

    def _label_losses(
        self, frames: Frames, features: Mapping[str, Features], label: Tensor
    ) -> dict[str, Tensor]:
        """The loss of all sensors together, and of any subsets that the fusion trains on."""
        logits = {name: self.experts.logits(name, own) for name, own in features.items()}
        trust = Trust(frames.presence, tuple(frames.pixels))
        subsets = self.fusion.prepare_step(list(logits), label)
        losses = add_prefix(self._fused_losses(logits, trust, label), "decode")

        def seen_by(names: Sequence[str]) -> Tensor:
            return label.where(trust.of(names).amax(1) > 0, self.experts.ignore_index)

        alone_weight = self.fusion.alone_weight if self.expert_loss is None else self.expert_loss
        for name in (name for name in logits if alone_weight and name not in self.frozen):
            own = self.experts.loss_by_mass(self.fusion.alone(name, logits[name]), seen_by([name]))
            losses[f"{name}.loss_alone"] = alone_weight / len(self.modalities) * sum(own.values())
        for names, weight in subsets.items():
            own = self._fused_losses({name: logits[name] for name in names}, trust, seen_by(names))
            losses["loss_subset"] = losses.get("loss_subset", 0) + weight * sum(own.values())
        return losses

    def upgrade(self, state_dict: dict[str, Any], prefix: str = "") -> None:
        """What the weights were trained without is added as zeros, so they predict the same."""
        super().upgrade(state_dict, prefix)
        for key, own in self.check.state_dict().items():
            # A gate that the checkpoint lacks altogether starts with its own `sinking`.
            owner, _, name = f"{prefix}check.{key}".rpartition(".")
            stored_gate = name == "sinking" and f"{owner}.overall.weight" in state_dict
            if key.startswith("agreement.") or stored_gate:
                state_dict.setdefault(f"{prefix}check.{key}", torch.zeros_like(own))
        fusion = f"{prefix}fusion."
        if not isinstance(self.fusion, CompanyFusion) or f"{fusion}began_plain" in state_dict:
            return
        state_dict |= {fusion + k: v for k, v in self.fusion.weights_for_plain_experts().items()}
        outputs = self.num_classes + 1
        for key, own in self.state_dict().items():
            stored = state_dict.get(prefix + key)
            if stored is not None and stored.shape[:1] == (outputs,) != own.shape[:1]:
                zeros = [torch.zeros_like(stored)] * (self.fusion.terms - 1)
                state_dict[prefix + key] = torch.cat([stored, *zeros])

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        for name in self.frozen:
            for module in self.experts.modules_of(name):
                module.eval()
        return self
