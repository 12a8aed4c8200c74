"""Ways to make experts stand alone that the robust recipe does not use, for its ablation."""

from functools import partial

import torch

import mmseg_ecolaf.plugin  # noqa: F401
from mmseg_ecolaf import belief
from mmseg_ecolaf.models import ECoLaF

from mmseg.registry import MODELS


def _dirichlet_mass(head, features):
    return belief.from_evidence(torch.nn.functional.softplus(head(features)[:, :-1].contiguous()))


@MODELS.register_module()
class AblatedECoLaF(ECoLaF):
    """Adds a loss over sampled subsets, sensor dropout, distillation, or Dirichlet experts."""

    def __init__(
        self, subset_loss=0.0, sensor_dropout=0.0, distillation=0.0, dirichlet=False, **kwargs
    ):
        super().__init__(**kwargs)
        self.subset_loss, self.sensor_dropout = subset_loss, sensor_dropout
        self.distillation = distillation
        for expert in self.experts.values() if dirichlet else ():
            expert.decode_head.mass = partial(_dirichlet_mass, expert.decode_head.head)

    def _survivors(self, label, rate):
        """Each sensor is lost at this rate, but never all of a sample's."""
        draw = torch.rand(len(label), len(self.modalities), device=label.device)
        return ((draw >= rate) | (draw == draw.amax(1, keepdim=True))).float()

    def fusion_losses(self, opinions, presence, label):
        if self.sensor_dropout:
            presence = self._survivors(label, self.sensor_dropout)
        losses = super().fusion_losses(opinions, presence, label)
        if self.subset_loss:
            subset = super().fusion_losses(opinions, self._survivors(label, 0.5), label)
            losses["loss_subset"] = self.subset_loss * sum(subset.values())
        if self.distillation:
            teacher = belief.dsmp(self.fuse(opinions)[0].mass).detach()
            logs = torch.stack([(belief.dsmp(o.mass) + 1e-20).log() for o in opinions])
            losses["loss_distil"] = -self.distillation * (teacher * logs).sum(2).mean()
        return losses
