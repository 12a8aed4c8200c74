"""A loss that finds rare classes, with no weights to set."""

from typing import Any

from torch import Tensor, nn

from mmseg.registry import MODELS

from ...belief.loss import PROBABILITY_FLOOR
from ...belief.mass import widen
from ...errors import InputError
from ...sensors.modality import IGNORE
from ..utils.shares import BALANCE, ClassShares, label_shares


@MODELS.register_module()
class BalancedLoss(nn.Module):
    """Cross-entropy with each class weighted by 1 / ∛(its share of the labels), plus a Dice loss.

    Args:
        num_classes: K. Our models pass it on.
        loss_weight: Multiplies the loss.
    """

    loss_name = "loss_balanced"

    def __init__(self, num_classes: int, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.shares, self.loss_weight = ClassShares(num_classes), loss_weight

    def of_probabilities(self, probabilities: Tensor, label: Tensor, ignore: int) -> Tensor:
        """At the resolution of ``probabilities (N, K, h, w)``, for labels ``(N, H, W)``."""
        target = label_shares(label, probabilities.shape[1], probabilities.shape[2:], ignore)
        amounts = target.sum((0, 2, 3))
        self.shares.add(amounts)
        weights = self.shares() ** -BALANCE
        surprise = -((probabilities + PROBABILITY_FLOOR).log() * target).sum((0, 2, 3))
        entropy = (surprise * weights).sum() / (amounts * weights).sum().clamp_min(1e-12)
        overlap = (probabilities * target).sum((0, 2, 3))
        predicted = (probabilities * target.sum(1, keepdim=True)).sum((0, 2, 3))
        missed, present = 1 - 2 * overlap / (predicted + amounts + 1), amounts > 0
        return self.loss_weight * (entropy + (missed * present).sum() / present.sum().clamp_min(1))

    def forward(
        self, logits: Tensor, label: Tensor, weight: Any = None, ignore_index: int = IGNORE
    ) -> Tensor:
        if weight is not None:
            raise InputError("BalancedLoss weights the pixels itself. Remove the head's `sampler`.")
        return self.of_probabilities(widen(logits).softmax(1), label, ignore_index)
