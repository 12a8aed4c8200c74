"""The model as four stages: check, experts, fusion and read-out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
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
from ..sensors.frames import unpadded
from ..sensors.modality import IGNORE
from .base import Request, Samples, SensorModel
from .check.base import Check, Trust
from .experts.base import Experts, Features
from .fusion.base import Fused, Fusion
from .fusion.company import CompanyFusion
from .fusion.trust import TrustRule
from .read_out.base import ReadOut
from .utils.branch import when
from .utils.cache import Cache
from .utils.maps import Maps, planes_of, top_class, upsample, with_gaps

Settings = Mapping[str, Any] | None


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
        """Call it after ``experts`` is set: an optimiser lists their parameters first."""
        if (check is not None and health is not None) or (read_out is not None and calibrate):
            raise InputError(
                "`health` is short for a `check`, and `calibrate` for a `read_out`. Give only one "
                "of each pair: set health=None or calibrate=False."
            )
        what, default = ("check", "Check") if health is None else ("health", "GateCheck")
        self.check = build_stage(what, default, check or health, modalities=list(self.modalities))
        self.fusion = fusion
        fusion.trust = TrustRule(fusion.sensors) if self.check.inspects else None
        default, sensors = "Calibrator" if calibrate else "ReadOut", len(self.modalities)
        self.read_out = build_stage("read_out", default, read_out, sensors=sensors, eps=fusion.eps)

    def maps(self, frames: Frames, request: Request) -> Maps:
        logits, trust = self._hear(frames, request)
        maps = self._fuse_and_read(logits, trust, self._output_size(frames), request.detail)
        return self._lasting(maps)

    def fused(self, frames: Frames, request: Request) -> Fused:
        """What the first three stages make of a batch."""
        return self.fusion(*self._hear(frames, request), self.experts.align_corners)

    def _hear(self, frames: Frames, request: Request) -> tuple[dict[str, Tensor], Trust]:
        """The check, and then the experts that can matter."""
        if self.graphed:
            torch.compiler.cudagraph_mark_step_begin()
        trust = Trust(frames.presence, tuple(frames.pixels))
        if not request.blind:
            frames, trust = self.check(frames, request.cache)
        traced = torch.compiler.is_compiling()
        if trust.findings is None and not traced:
            return request.cache.by_sensor(self._logits, frames.wanted), trust
        needed = self.fusion.needed(trust)
        trust = trust.only(needed)
        if traced:
            pairs = zip(frames.pixels.items(), needed.unbind(1), strict=True)
            return {name: self._logits_if(runs, name, x) for (name, x), runs in pairs}, trust
        skipped = [
            n for n, runs in zip(trust.sensors, needed.any(0).tolist(), strict=True) if not runs
        ]
        return request.cache.by_sensor(self._logits, frames.without(skipped).wanted), trust

    def _lasting(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """A CUDA graph writes over its outputs at the next step."""
        return {name: x.clone() for name, x in outputs.items()} if self.graphed else outputs

    def _logits(self, pixels: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._lasting(self.experts(pixels))

    def _logits_if(self, needed: Tensor, name: str, pixels: Tensor) -> Tensor:
        """Zeros unless some sample needs them, in a form that an ONNX file can skip."""
        logits = self.experts({name: pixels})[name]
        return when(needed, lambda: [logits], [logits.new_zeros(logits.shape)])[0]

    def _output_size(self, frames: Frames) -> Sequence[int]:
        return frames.size

    def _fuse_and_read(
        self, logits: Mapping[str, Tensor], trust: Trust, size: Sequence[int], detail: str
    ) -> Maps:
        resize = partial(upsample, size=size, align_corners=self.experts.align_corners)
        fused = self.fusion(logits, trust, self.experts.align_corners)
        maps = self.read_out(fused, resize, detail == "scores")
        if trust.findings is not None and trust.findings.comparison is not None:
            maps["offset"] = trust.findings.comparison.offset.flatten(1)[..., None, None]
        if detail == "experts":
            maps["expert_probabilities"] = self._own_probabilities(logits, resize)
        elif detail == "panel":
            own = {name: resize(self._own_labels(name, x)) for name, x in logits.items()}
            unlabelled = torch.full_like(next(iter(own.values())), IGNORE)
            maps["expert_labels"] = torch.cat([own.get(n, unlabelled) for n in trust.sensors], 1)
        return maps

    def _own_labels(self, name: str, logits: Tensor) -> Tensor:
        """An expert that was skipped has logits of 0, and no label."""
        labels = top_class(self.fusion.alone(name, logits)[:, :-1], 1)
        return labels.masked_fill(logits[:, :1] == 0, IGNORE).byte()

    def _own_probabilities(
        self, logits: Mapping[str, Tensor], resize: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """What each sensor would say alone, as ``(N, M * K, H, W)``."""
        own = {
            name: belief.dsmp(resize(self.fusion.alone(name, values)), self.fusion.eps)
            for name, values in logits.items()
        }
        return with_gaps(own, self.modalities.names)

    def _fused_losses(
        self, logits: Mapping[str, Tensor], trust: Trust, label: Tensor
    ) -> dict[str, Tensor]:
        mass = self.fusion(logits, trust, self.experts.align_corners).mass
        return self.experts.loss_by_mass(mass, label)

    def _alone_losses(
        self, logits: Mapping[str, Tensor], seen_by: Callable[[Sequence[str]], Tensor]
    ) -> dict[str, Tensor]:
        """Each expert's loss by itself, which also tells the trust which sensor is best."""
        weight = self.fusion.alone_weight if self.expert_loss is None else self.expert_loss
        losses, rule = {}, self.fusion.trust
        for name in logits if weight or rule is not None else ():
            mass = self.fusion.alone(name, logits[name])
            loss: Any = sum(self.experts.loss_by_mass(mass, seen_by([name])).values())
            if rule is not None:
                rule.note_loss(name, loss)
            if weight and name not in self.frozen:
                losses[f"{name}.loss_alone"] = weight / len(self.modalities) * loss
        return losses

    def _training_trust(self, frames: Frames, samples: Samples) -> Trust:
        """What the check makes of a training batch, in which padding is no damage."""
        if not self.check.inspects:
            return Trust(frames.presence, tuple(frames.pixels))
        trust = self.check(frames, Cache())[1]
        padding = frames.presence.new_ones(len(samples), 1, *frames.size)
        for plane, sample in zip(padding, samples, strict=True):
            plane[unpadded(sample.metainfo, plane.shape)].zero_()
        intact = trust.findings.intact
        intact = intact.maximum(upsample(padding, intact.shape[2:]) * trust.of(trust.sensors))
        return replace(trust, findings=trust.findings._replace(intact=intact))

    def _label_losses(
        self, frames: Frames, samples: Samples, features: Mapping[str, Features], label: Tensor
    ) -> dict[str, Tensor]:
        """The loss of all sensors together, and of any subsets that the fusion trains on."""
        logits = {name: self.experts.logits(name, own) for name, own in features.items()}
        trust = self._training_trust(frames, samples)
        subsets = self.fusion.prepare_step(list(logits), label)
        losses = add_prefix(self._fused_losses(logits, trust, label), "decode")
        if self.fusion.trust is not None and trust.findings is not None:
            losses["loss_trust"] = self.fusion.trust.running_cost(
                trust.findings, trust.of(trust.sensors)
            )

        def seen_by(names: Sequence[str]) -> Tensor:
            present = planes_of(frames.presence, trust.sensors, names).amax(1)
            return label.where(present[:, None, None] > 0, self.experts.ignore_index)

        losses |= self._alone_losses(logits, seen_by)
        for names, weight in subsets.items():
            own = self._fused_losses({name: logits[name] for name in names}, trust, seen_by(names))
            losses["loss_subset"] = losses.get("loss_subset", 0) + weight * sum(own.values())
        return losses

    def fusion_state_for(self, weights: Mapping[str, Any], prefix: str = "") -> dict[str, Tensor]:
        """What ``CompanyFusion`` lacks in the ``weights`` of experts of the plain rule."""
        if not isinstance(self.fusion, CompanyFusion):
            return {}
        state = {f"{prefix}fusion.{k}": v for k, v in self.fusion.state_for_plain_experts().items()}
        return state if state.keys().isdisjoint(weights) else {}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if lacking := self.fusion_state_for(state_dict, prefix):
            # Such experts get corrections of zero, and so predict as they did.
            state_dict |= lacking
            for key, own in self.experts.state_dict(prefix=f"{prefix}experts.").items():
                stored = state_dict.get(key, own)
                if stored.shape[:1] == (self.num_classes + 1,) != own.shape[:1]:
                    zeros = [torch.zeros_like(stored)] * (self.fusion.terms - 1)
                    state_dict[key] = torch.cat([stored, *zeros])
        super()._load_from_state_dict(state_dict, prefix, *args)

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        for name in self.frozen:
            for module in self.experts.modules_of(name):
                module.eval()
        if self.all_frozen:  # the class prior must stay the one that the experts learnt with
            self.fusion.eval()
        return self
