"""The last step of the robust recipe: honest probabilities, and an Ω that means something."""

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, nll_loss

from .. import belief
from ..belief.loss import PROBABILITY_FLOOR


class Calibrator(BaseModule):
    """Tempers the fused classes, and discounts them by the chance that the label is right.

    m(Ω) then estimates the chance of a wrong label. A network is too sure of the frames that it
    trained on, so ``CalibrationHook`` fits these few weights on others; the optimiser skips them.
    """

    def __init__(self, classes: int, sensors: int, eps: float, channels: int = 16) -> None:
        super().__init__()
        self.eps = eps
        self.sharpness = nn.Conv2d(sensors + 1, 1, 1)
        self.judge = nn.Sequential(
            nn.Conv2d(classes + sensors + 3, channels, 1), nn.ReLU(), nn.Conv2d(channels, 1, 1)
        )
        self.reset()
        self.requires_grad_(False)

    @torch.no_grad()
    def reset(self) -> None:
        """Start from the fusion's own confidence."""
        self.judge[0].reset_parameters()
        for layer in (self.sharpness, self.judge[2]):
            for parameter in layer.parameters():
                parameter.zero_()

    def _assess(
        self, mass: Tensor, conflict: Tensor, trust: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Tempered probabilities, the logit of being right, and the chance that a sensor works."""
        votes = trust.sum(1, keepdim=True).clamp_min(1)
        conflict = (conflict * trust).sum(1, keepdim=True) / votes
        logits = (belief.dsmp(mass, self.eps) + PROBABILITY_FLOOR).log()
        sharpness = self.sharpness(torch.cat([trust, conflict], dim=1)).exp()
        probabilities = (logits * sharpness).softmax(dim=1)
        seen = probabilities.detach()
        top = seen.amax(1, keepdim=True)
        # How far the neighbourhood backs this pixel's classes.
        nearby = avg_pool2d(seen, 7, stride=1, padding=3, count_include_pad=False)
        backing = (seen * nearby).sum(1, keepdim=True)
        right = top.logit(1e-3) + self.judge(
            torch.cat([seen, trust, conflict, top, backing], dim=1)
        )
        return probabilities, right, 1 - (1 - trust).prod(1, keepdim=True)

    @staticmethod
    def _mass(probabilities: Tensor, reliability: Tensor) -> Tensor:
        bayesian = torch.cat([probabilities, torch.zeros_like(reliability)], dim=1)
        return belief.discount(bayesian, reliability)

    def forward(self, mass: Tensor, conflict: Tensor, trust: Tensor) -> Tensor:
        """The calibrated mass ``(N, K+1, h, w)``, given ``conflict`` and ``trust (N, M, h, w)``."""
        with torch.autocast(trust.device.type, enabled=False):
            probabilities, right, working = self._assess(mass, conflict, trust)
        return self._mass(probabilities, right.sigmoid() * working)

    def loss(
        self, mass: Tensor, conflict: Tensor, trust: Tensor, label: Tensor, ignore: int
    ) -> Tensor:
        """For labels ``(N, h, w)`` at the masses' resolution."""
        probabilities, right, working = self._assess(mass, conflict, trust)
        final = belief.dsmp(
            self._mass(probabilities, (right.sigmoid() * working).detach()), self.eps
        )
        nll = nll_loss(final.log(), label, ignore_index=ignore, reduction="none")
        correct = (probabilities.max(1).indices == label).float()
        judged = binary_cross_entropy_with_logits(right[:, 0], correct, reduction="none")
        valid = label != ignore
        return ((nll + judged) * valid).sum() / valid.sum().clamp_min(1)
