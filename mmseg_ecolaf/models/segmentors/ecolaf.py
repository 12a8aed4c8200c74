"""ECoLaF: an evidential expert a sensor, discounted by conflict, fused by Dempster's rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from mmengine.model import ModuleDict
from torch import Tensor

from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from mmseg.utils import add_prefix

from ... import belief
from ...belief.fusion import LAMBDA
from ...belief.mass import EPSILON
from ...errors import InputError
from ...sensors.modality import Modality, from_settings
from ..decode_heads.evidential import stack_labels
from ..experts.network import Parts, build_experts, labelled_for, make_template
from ..robust.calibrator import Calibrator
from ..robust.health import TRAINING_FAILURES, Corrupter, HealthGate, health_from, trust_from
from ..robust.repair import Repairer
from ..utils.maps import Maps, upsample
from ..view import View, Window
from .base import SensorSegmentor


@dataclass(frozen=True)
class FusionSettings:
    discount: bool = True
    lam: float = LAMBDA
    eps: float = EPSILON


@dataclass(frozen=True)
class HealthSettings:
    channels: int = 16
    repair_channels: int = 24
    failures: tuple[str, ...] = TRAINING_FAILURES


class Opinion(NamedTuple):
    """An expert's ``mass (N, K+1, h, w)``.

    With gates, also its sensor's ``health (N, 1, h, w)`` and a repair's ``worth (N, 1, 1, 1)``.
    """

    mass: Tensor
    health: Tensor | None = None
    worth: Tensor | None = None


# One for each sensor; None where the expert did not run.
Opinions = Sequence[Opinion | None]


@MODELS.register_module()
class ECoLaF(SensorSegmentor):
    """The segmentor of Deregnaucourt et al. (WACV 2025), and our robust additions to it.

    ``backbone``, ``neck``, ``decode_head`` and ``auxiliary_head`` are stock configs, copied for
    each sensor. The first sensor's head supplies the losses of the fused prediction.

    Args:
        modalities: The sensors, as handed to the dataset.
        overrides: For a sensor's name, changes to those four configs.
        fusion: ``discount`` (on or off), ``lam`` (λ) and ``eps`` (ε).
        from_scratch: Load no pretrained weights.
        health: Gate each expert by its sensor's health: ``channels`` is the gates' width,
            ``repair_channels`` the repairers' (0 for none), and ``failures`` what both train on.
        expert_loss: The weight of the experts' own losses, averaged over the experts.
        calibrate: Add a :class:`Calibrator`.
        freeze_experts: Train only gates and repairers, to add them to a finished checkpoint.
        compiled: Run the experts, the fusion and the loss through ``torch.compile``.
        **kwargs: ``data_preprocessor``, ``train_cfg``, ``test_cfg`` and ``init_cfg``, as in MMSeg.
    """

    OPTIONAL_PARTS = (*SensorSegmentor.OPTIONAL_PARTS, "gates", "repairers", "calibrator")

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        backbone: Parts,
        decode_head: Parts,
        neck: Parts | None = None,
        auxiliary_head: Parts | list[Parts] | None = None,
        overrides: Mapping[str, Parts] | None = None,
        fusion: Mapping[str, Any] | None = None,
        from_scratch: bool = False,
        health: Mapping[str, Any] | None = None,
        expert_loss: float = 0.0,
        calibrate: bool = False,
        freeze_experts: bool = False,
        compiled: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(modalities, **kwargs)
        self.fusion = from_settings(FusionSettings, fusion or {}, "`model.fusion`")
        self.expert_loss, self.freeze_experts = expert_loss, freeze_experts
        template = make_template(backbone, neck, decode_head, auxiliary_head)
        self.experts = build_experts(self.modalities, template, overrides, from_scratch, self._wrap)
        self._adopt(self.experts[self.modalities[0].name])
        self.gates = self.repairers = self.calibrator = None
        if health is not None:
            settings = from_settings(HealthSettings, health, "`model.health`")
            self.corrupt = Corrupter(settings.failures)
            self.corrupt_all = Corrupter(settings.failures, prob=1)
            gates = {s.name: HealthGate(s.channels, settings.channels) for s in self.modalities}
            self.gates = ModuleDict(gates)
            if width := settings.repair_channels:
                repairers = {s.name: Repairer(s.channels, width) for s in self.modalities}
                self.repairers = ModuleDict(repairers)
        if calibrate:
            self.calibrator = Calibrator(len(self.modalities), self.fusion.eps)
        if freeze_experts:
            if self.gates is None:
                raise InputError("With freeze_experts, only gates can train. Add model.health.")
            self.experts.requires_grad_(False)
        self._lacking: list[str] = []
        if compiled:
            self._compile()

    def _compile(self) -> None:
        """Part by part: like experts share compiled code, and data samples stay out of it."""
        for expert in self.experts.values():
            expert.backbone.compile()
            expert.decode_head.head.compile()
        for method in ("fusion_losses", "decide"):
            setattr(self, method, torch.compile(getattr(self, method)))

    def _wrap(self, head: Parts) -> Parts:
        inner = head["head"] if head["type"] == "EvidentialHead" else head
        return {"type": "EvidentialHead", "head": inner, "eps": self.fusion.eps}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        stored = {key.removeprefix(prefix).partition(".")[0] for key in state_dict}
        parts = ("gates", "repairers", "calibrator")
        self._lacking = [p for p in parts if getattr(self, p) and p not in stored]

    def train(self, mode: bool = True) -> "ECoLaF":
        super().train(mode)
        if self.freeze_experts:
            self.experts.eval()
        return self

    def consult(self, name: str, frames: Tensor) -> Opinion:
        """One expert's opinion of its sensor's normalised frames."""
        expert, worth = self.experts[name], None
        logits = None if self.gates is None else self.gates[name](frames)
        if logits is not None and self.repairers is not None:
            frames, worth = self.repairers[name](frames, health_from(logits))
        mass = expert.decode_head.mass(expert.extract_feat(frames))
        if logits is None:
            return Opinion(mass)
        return Opinion(mass, health_from(upsample(logits, mass.shape[2:])), worth)

    def fuse(
        self, opinions: Opinions, presence: Tensor | None = None, batch: int | None = None
    ) -> tuple[belief.Fusion, Tensor, Tensor]:
        """Fuse at the finest expert's resolution.

        Args:
            presence: ``(N, M)``, 0 where a sample lacks a sensor whose expert ran.
            batch: N, where some opinions have a batch size of 1.

        Returns:
            The fusion, and each sensor's health and trust, with all M sensors: 0 for an absent one.
        """
        given = {index: opinion for index, opinion in enumerate(opinions) if opinion is not None}
        size = max((opinion.mass.shape[2:] for opinion in given.values()), key=lambda s: s[0])

        def align(tensor: Tensor) -> Tensor:
            return upsample(tensor, size, self.align_corners).expand(
                -1 if batch is None else batch, -1, -1, -1
            )

        masses = [align(opinion.mass) for opinion in given.values()]
        ones = torch.ones_like(masses[0][:, :1])
        present = None if presence is None else presence[:, list(given), None, None]

        def masked(tensor: Tensor) -> Tensor:
            return tensor if present is None else tensor * present

        healths = [ones if o.health is None else align(o.health) for o in given.values()]
        health = masked(torch.cat(healths, dim=1))
        trust = health if self.gates is None else trust_from(health)
        if worths := [o.worth.expand_as(ones) for o in given.values() if o.worth is not None]:
            trust = trust.maximum(masked(torch.cat(worths, dim=1)))
        mass, conflict, reliability = belief.fuse(
            masses, discount=self.fusion.discount, lam=self.fusion.lam, trust=trust
        )

        def spread(tensor: Tensor) -> Tensor:
            if len(given) == len(opinions):
                return tensor
            columns = dict(zip(given, tensor.split(1, dim=1), strict=True))
            return torch.cat([columns.get(i, 0 * ones) for i in range(len(opinions))], dim=1)

        fusion = belief.Fusion(mass, spread(masked(conflict)), spread(reliability))
        return fusion, spread(health), spread(trust)

    def decide(
        self, opinions: Opinions, presence: Tensor | None, batch: int | None, size: Sequence[int]
    ) -> Maps:
        """The maps that follow from the experts' opinions, at ``size``."""
        fusion, health, trust = self.fuse(opinions, presence, batch)
        mass = fusion.mass
        if self.calibrator is not None:
            mass = self.calibrator(mass, fusion.conflict, trust)
        grow = partial(upsample, size=size, align_corners=self.align_corners)
        maps = belief.read_out(mass, self.fusion.eps, grow)
        if self.replaying:  # scores read only the mean over the sensors
            maps["conflict"] = grow(fusion.conflict.mean(1, keepdim=True))
        else:
            maps |= {"conflict": grow(fusion.conflict), "reliability": grow(fusion.reliability)}
        if self.gates is not None:
            maps["health"] = grow(health)
        if self.explains:
            blank = torch.zeros_like(maps["probabilities"])
            own = [
                blank if o is None else belief.dsmp(grow(o.mass), self.fusion.eps).expand_as(blank)
                for o in opinions
            ]
            maps["expert_probabilities"] = torch.cat(own, dim=1)
        return maps

    def opinions(self, view: View, window: Window | None = None) -> list[Opinion | None]:
        if self._lacking:
            raise InputError(
                f"The config has {' and '.join(self._lacking)}, but the checkpoint has none. Use "
                "the config that it was trained with, or fit them to it first (docs/robust.md)."
            )
        return [view.ask(s, partial(self.consult, s.name), window) for s in self.modalities]

    def window_maps(self, view: View, window: Window) -> Maps:
        opinions, presence = self.opinions(view, window), view.presence()
        if not any(opinions):  # the only sensors that these samples have were removed
            opinions[0] = Opinion(view.inputs.new_ones(1, self.num_classes + 1, 1, 1))
            presence = view.inputs.new_zeros(1, len(opinions))
        size = [stop - start for start, stop in window]
        return self.decide(opinions, presence, view.batch, size)

    def loss(self, inputs: Tensor, data_samples: list[SegDataSample]) -> dict[str, Tensor]:
        view = View(inputs, data_samples, self.modalities)
        losses: dict[str, Tensor] = {}
        if not self.freeze_experts:
            losses |= self._segmentation_losses(view)
        self._lacking = []
        if self.gates is not None:
            own = [self._health_losses(view, sensor, self.gates) for sensor in self.modalities]
            losses |= {name: torch.stack([o[name] for o in own]).mean() for name in own[0]}
        return losses

    def _health_losses(self, view: View, sensor: Modality, gates: ModuleDict) -> dict[str, Tensor]:
        frames, counted = view.stand_ins(sensor), view.own_pixels(sensor)
        losses = {"loss_health": gates[sensor.name].loss(*self.corrupt(sensor, frames), counted)}
        if self.repairers is not None:
            damaged = self.corrupt_all(sensor, frames)
            losses["loss_repair"] = self.repairers[sensor.name].loss(frames, *damaged, counted)
        return losses

    def _segmentation_losses(self, view: View) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        opinions: list[Opinion | None] = []
        label = stack_labels(view.samples)
        for sensor in self.modalities:
            expert = self.experts[sensor.name]
            own, features = expert.training_pass(view, sensor)
            opinions.append(
                None if features is None else Opinion(expert.decode_head.mass(features))
            )
            if self.expert_loss and (opinion := opinions[-1]) is not None:
                labels = stack_labels(labelled_for(view, sensor))
                alone = sum(expert.decode_head.loss_by_mass(opinion.mass, labels).values())
                own["loss_alone"] = alone * (self.expert_loss / len(self.modalities))
            losses |= add_prefix(own, sensor.name)
        fused = self.fusion_losses(opinions, view.presence(), label)
        return add_prefix(fused, "decode") | losses

    def fusion_losses(
        self, opinions: Opinions, presence: Tensor | None, label: Tensor
    ) -> dict[str, Tensor]:
        head = self.experts[self.modalities[0].name].decode_head
        return head.loss_by_mass(self.fuse(opinions, presence)[0].mass, label)
