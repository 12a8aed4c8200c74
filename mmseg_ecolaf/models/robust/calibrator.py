"""The robust recipe's read-out: calibrated probabilities, and an Ω that predicts errors."""

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, nll_loss

from ... import belief
from ...belief.loss import PROBABILITY_FLOOR
from ..fusion.base import Fused
from ..fusion.read_out import ReadOut

_REACH = 10  # of the masses' pixels


def _surroundings(values: Tensor) -> Tensor:
    """The mean over a square around each pixel."""
    side = 2 * _REACH + 1
    rows = avg_pool2d(values, (1, side), 1, (0, _REACH), count_include_pad=False)
    return avg_pool2d(rows, (side, 1), 1, (_REACH, 0), count_include_pad=False)


@MODELS.register_module()
class Calibrator(ReadOut):
    """Tempers the fused classes, and discounts them by the chance that the label is right.

    m(Ω) then estimates the chance of a wrong label. A network is too sure of the frames that it
    trained on, so ``CalibrationHook`` fits these few weights on others; the optimiser skips them.
    ``model.calibrate=True`` builds it.

    Args:
        sensors: How many there are. The model passes that on.
        eps: ε of DSmP, likewise.
    """

    def __init__(self, sensors: int, eps: float) -> None:
        super().__init__(sensors, eps)
        # Linear, because a hidden layer overfits the few frames that can be set aside.
        self.sharpness, self.judge = nn.Conv2d(sensors + 2, 1, 1), nn.Conv2d(sensors + 4, 1, 1)
        self.requires_grad_(False)
        self.reset()

    def reset(self) -> None:
        """Start from the fusion's own confidence."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def _assess(
        self, mass: Tensor, conflict: Tensor, trust: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Tempered probabilities, the logit of being right, and the chance that a sensor works."""
        votes = trust.sum(1, keepdim=True).clamp_min(1)
        disagreement = (conflict * trust).sum(1, keepdim=True) / votes
        partial = (trust * (1 - trust)).sum(1, keepdim=True)  # a discount flattens the classes
        # The factors bring both to a range of about 0 to 1, like trust.
        clues = torch.cat([trust, 5 * disagreement, 4 * partial], dim=1)
        logits = (belief.dsmp(mass, self.eps) + PROBABILITY_FLOOR).log()
        probabilities = (logits * self.sharpness(clues).exp()).softmax(dim=1)
        top = probabilities.detach().amax(1, keepdim=True)
        # A confident pixel is wrong more often when its neighbours are not confident.
        sureness = torch.cat([top, _surroundings(top)], dim=1).logit(1e-6)
        right = sureness[:, :1] + self.judge(torch.cat([clues, sureness], dim=1))
        return probabilities, right, 1 - (1 - trust).prod(1, keepdim=True)

    @staticmethod
    def _mass(probabilities: Tensor, reliability: Tensor) -> Tensor:
        bayesian = torch.cat([probabilities, torch.zeros_like(reliability)], dim=1)
        return belief.discount(bayesian, reliability)

    def final_mass(self, fused: Fused) -> Tensor:
        with torch.autocast(fused.mass.device.type, enabled=False):
            probabilities, right, working = self._assess(fused.mass, fused.conflict, fused.trust)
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
