"""A classifier that remembers its training frames, and is ignorant of what lies far from them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.model import BaseModule
from mmengine.runner import Runner
from torch import Tensor
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from mmpretrain.registry import HOOKS, MODELS

from .. import belief
from ..datasets.base import entries, members
from ..errors import InputError
from ..models.base import Samples, unwrap
from ..models.experts.base import Parts
from ..models.experts.build import build_experts
from ..models.staged import Settings
from ..sensors import Frames
from .classifiers import StagedClassifier

_NEIGHBOURS = 3
# Evidence is halved at the distance that this share of known frames stay within, and falls with
# this power of the distance.
_KNOWN_SHARE, _FADING = 0.9, 8
# A sensor that is no better than chance keeps this much of its evidence, to answer when alone.
_LEAST_SKILL = 0.02
_SHARPNESSES = [2 ** (step / 2) for step in range(12)]
_FAR = 1e12
_NO_LABEL = -1  # 255 may be a class


@MODELS.register_module()
class NeighbourHead(BaseModule):
    """Evidence for each class from its nearest remembered frames, fading into Ω with distance.

    Args:
        in_channels: The width of each of the backbone's maps. ``SharedExperts`` passes it on.
        num_classes: K. The model passes it on.
        per_class: The most frames to remember of each class.
    """

    memory: Tensor
    filled: Tensor
    spread: Tensor
    sharpness: Tensor
    radius: Tensor
    skill: Tensor

    def __init__(self, in_channels: Sequence[int], num_classes: int, per_class: int = 64) -> None:
        super().__init__()
        self.num_classes, self.per_class, width = num_classes, per_class, sum(in_channels)
        self.register_buffer("memory", torch.zeros(num_classes, per_class, width))
        self.register_buffer("filled", torch.zeros(num_classes, per_class))
        self.register_buffer("spread", torch.ones(width))
        for name in ("sharpness", "radius", "skill"):
            self.register_buffer(name, torch.ones(()))

    @staticmethod
    def describe(features: Sequence[Tensor]) -> Tensor:
        return torch.cat([x.mean((2, 3)) for x in features], dim=1).float()

    def _distances(self, vectors: Tensor, usable: Tensor) -> Tensor:
        """``(N, K)``: the mean squared distance to each class's nearest ``usable`` frames."""
        with torch.autocast(vectors.device.type, enabled=False):
            query, memory = vectors / self.spread, (self.memory / self.spread).flatten(0, 1)
            squares = query.square().sum(1, True) + memory.square().sum(1) - 2 * query @ memory.T
        squares = squares.unflatten(1, self.filled.shape).clamp_min(1e-6).where(usable, _FAR)
        nearest = squares.topk(min(_NEIGHBOURS, self.per_class), largest=False).values
        found = nearest < _FAR  # a class may have fewer frames
        return ((nearest * found).sum(2) / found.sum(2).clamp_min(1)).where(found[..., 0], _FAR)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """The logarithm of the mass, as ``(N, K+1, 1, 1)``."""
        distances = self._distances(self.describe(features), self.filled > 0)
        remoteness = (distances.amin(1, keepdim=True) / self.radius).clamp_max(10)
        committed = self.skill / (1 + remoteness**_FADING)
        classes = committed * (-self.sharpness * distances.log()).softmax(1)
        return torch.cat([classes, 1 - committed], dim=1).clamp_min(1e-30).log()[..., None, None]

    def loss_by_mass(self, mass: Tensor, label: Tensor) -> dict[str, Tensor]:
        return {"loss": belief.dsmp_nll(mass, label, ignore_index=_NO_LABEL)}

    def fit(self, vectors: Tensor, labels: Tensor, recordings: Tensor) -> None:
        """Remember the frames. Each is then judged by other recordings, as a new one will be."""
        owners = torch.full_like(self.filled, -1, dtype=torch.long)
        self.filled.zero_()
        for label in labels.unique().tolist():
            own = (labels == label).nonzero()[:, 0][: self.per_class]
            self.memory[label, : len(own)], self.filled[label, : len(own)] = vectors[own], 1
            owners[label, : len(own)] = recordings[own]
        self.spread.copy_(vectors.std(0, correction=0).clamp_min(1e-6))
        chunks = zip(vectors.split(256), recordings.split(256), strict=True)
        distances = torch.cat(
            [
                self._distances(x, (owners >= 0) & (owners != own[:, None, None]))
                for x, own in chunks
            ]
        )
        judged = distances.gather(1, labels[:, None])[:, 0] < _FAR
        if not judged.any():
            raise InputError("NeighbourHead needs a class with two training frames or more.")
        distances, labels = distances[judged], labels[judged]
        self.sharpness.fill_(
            min(_SHARPNESSES, key=lambda s: cross_entropy(-s * distances.log(), labels).item())
        )
        self.radius.copy_(distances.amin(1).quantile(_KNOWN_SHARE))
        accuracy, chance = (distances.argmin(1) == labels).float().mean(), 1 / self.num_classes
        self.skill.copy_(((accuracy - chance) / (1 - chance)).clamp_min(_LEAST_SKILL))


@MODELS.register_module()
class NeighbourClassifier(StagedClassifier):
    """The four stages, with a ``NeighbourHead`` for each sensor on one frozen backbone.

    ``MemoryHook`` fills the heads before training, which then has only the trust to learn.

    Args:
        backbone: Any that returns feature maps. They are averaged over the picture.
        head: The settings of ``NeighbourHead``.
        experts: The settings of ``SharedExperts``.
        from_scratch: Load no pretrained weights.
        check: This, ``health``, ``fusion`` and ``read_out`` are as in ``ECoLaF``.
        **kwargs: ``modalities``, ``num_classes``, ``test_cfg`` and ``init_cfg``.
    """

    def __init__(
        self,
        backbone: Parts,
        head: Settings = None,
        experts: Settings = None,
        from_scratch: bool = False,
        check: Settings = None,
        health: Settings = None,
        fusion: Settings = None,
        read_out: Settings = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        head = {"type": "NeighbourHead", **(head or {}), "num_classes": self.num_classes}
        parts = {"backbone": backbone, "decode_head": head}
        shared = {"type": "SharedExperts", **(experts or {})}
        self.experts = build_experts(self.modalities, shared, parts, None, from_scratch, dict)
        self._add_stages(check, health, self._build_fusion(fusion), read_out, calibrate=False)
        self.experts.ignore_index = _NO_LABEL
        if any(p.requires_grad for p in self.experts.parameters()) or not self.check.inspects:
            raise InputError("NeighbourClassifier trains its trust: give it `health`, no adapters.")

    def frame_losses(self, frames: Frames, samples: Samples, label: Tensor) -> dict[str, Tensor]:
        if not self.experts.head(self.modalities[0].name).filled.any():
            raise InputError("NeighbourClassifier needs a MemoryHook in `default_hooks`.")
        return super().frame_losses(frames, samples, label)


def _recordings(samples: Sequence[Mapping[str, Any]]) -> list[int]:
    """Number one class's recordings: its folders, else its videos, else its two halves.

    A video is a frame's name without the last number. All classes count from 0, so a frame is not
    judged against other classes that were filmed from its own angle either.
    """
    for ending in (r"[^/]*$", r"\d+$"):
        names = [re.sub(ending, "", sample["sample_id"]) for sample in samples]
        if len(order := sorted(set(names))) > 1:
            return [order.index(name) for name in names]
    return [2 * index // len(samples) for index in range(len(samples))]


@HOOKS.register_module()
class MemoryHook(Hook):
    """Fills the heads of a ``NeighbourClassifier`` with frames spread over each class."""

    priority = "LOWEST"  # after every check that could refuse the run

    @torch.no_grad()
    def before_train(self, runner: Runner) -> None:
        if runner.iter:  # the resumed checkpoint has them
            return
        model, loader = unwrap(runner.model), runner.train_dataloader
        most = model.experts.head(model.modalities[0].name).per_class
        by_class = defaultdict(list)
        for member in members(loader.dataset):
            for index, entry in enumerate(entries(member)):
                by_class[entry["gt_label"]].append({**entry, "source": (member, index)})
        chosen = []
        for label, own in by_class.items():
            spread = own[:: -(-len(own) // most)]
            chosen += [
                (e["source"], label, r) for e, r in zip(spread, _recordings(spread), strict=True)
            ]
        found = defaultdict(list)
        for (member, index), label, recording in tqdm(chosen, "Features", mininterval=1):
            data = model.data_preprocessor(loader.collate_fn([member.view(index, 0)]), False)
            frames = Frames.split(data["inputs"], data["data_samples"], model.modalities)
            for name, features in model.experts.features(frames.wanted).items():
                vector = NeighbourHead.describe(features)[0]
                found[name].append((vector, label, recording))
        for name, rows in found.items():
            vectors, *numbers = zip(*rows, strict=True)
            stacked = torch.stack(vectors)
            model.experts.head(name).fit(stacked, *(stacked.new_tensor(n).long() for n in numbers))
