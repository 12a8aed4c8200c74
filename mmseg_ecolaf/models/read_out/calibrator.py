"""The robust recipe's read-out: calibrated probabilities, and an Ω that predicts errors."""

from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, nll_loss

from ... import belief
from ...belief.loss import PROBABILITY_FLOOR
from ...sensors.modality import IGNORE
from ..fusion.base import Fused
from ..utils.descent import descend
from .base import ReadOut

_REACH = 10  # of the masses' pixels
_BATCH = 8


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
        clues = 2 * sensors + 2
        self.sharpness, self.judge = nn.Conv2d(clues, 1, 1), nn.Conv2d(clues + 2, 1, 1)
        self.requires_grad_(False)
        self._reset()

    def _reset(self) -> None:
        """Start from the fusion's own confidence."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    @staticmethod
    def clues(fused: Fused) -> Tensor:
        """``(N, 2 M + 2, h, w)``: each trust, each damage that is trusted, and two summaries."""
        trust, damage = fused.trust, 1 - fused.trust if fused.damage is None else fused.damage
        votes = trust.sum(1, keepdim=True).clamp_min(1)
        disagreement = (fused.conflict * trust).sum(1, keepdim=True) / votes
        partial = (trust * (1 - trust)).sum(1, keepdim=True)  # less trust flattens the classes
        # The factors bring both to a range of about 0 to 1, like trust.
        return torch.cat([trust, trust * damage, 5 * disagreement, 4 * partial], dim=1)

    def _assess(self, mass: Tensor, clues: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Tempered probabilities, the logit of being right, and the chance that a sensor works."""
        logits = (belief.dsmp(mass, self.eps) + PROBABILITY_FLOOR).log()
        probabilities = (logits * self.sharpness(clues).exp()).softmax(dim=1)
        top = probabilities.detach().amax(1, keepdim=True)
        # A confident pixel is wrong more often when its neighbours are not confident.
        sureness = torch.cat([top, _surroundings(top)], dim=1).logit(1e-6)
        right = sureness[:, :1] + self.judge(torch.cat([clues, sureness], dim=1))
        trust = clues[:, : clues.shape[1] // 2 - 1]
        return probabilities, right, 1 - (1 - trust).prod(1, keepdim=True)

    @staticmethod
    def _mass(probabilities: Tensor, reliability: Tensor) -> Tensor:
        bayesian = torch.cat([probabilities, torch.zeros_like(reliability)], dim=1)
        return belief.discount(bayesian, reliability)

    def final_mass(self, fused: Fused) -> Tensor:
        with torch.autocast(fused.mass.device.type, enabled=False):
            probabilities, right, working = self._assess(fused.mass, self.clues(fused))
        return self._mass(probabilities, right.sigmoid() * working)

    def fit(self, examples: Sequence[Tensor], steps: int) -> None:
        """``examples`` are the masses, their :meth:`clues`, and labels ``(N, 1, h, w)``."""

        def loss() -> Tensor:
            chosen = torch.randint(len(examples[0]), (_BATCH,)).tolist()
            mass, clues, label = (torch.stack([x[i] for i in chosen]) for x in examples)
            return self._loss(mass, clues, label[:, 0].long())

        self._reset()
        descend(self.parameters(), loss, steps, rate=0.025, across_ranks=True)

    def _loss(self, mass: Tensor, clues: Tensor, label: Tensor) -> Tensor:
        probabilities, right, working = self._assess(mass, clues)
        final = belief.dsmp(
            self._mass(probabilities, (right.sigmoid() * working).detach()), self.eps
        )
        nll = nll_loss(final.log(), label, ignore_index=IGNORE, reduction="none")
        correct = (probabilities.max(1).indices == label).float()
        judged = binary_cross_entropy_with_logits(right[:, 0], correct, reduction="none")
        valid = label != IGNORE
        return ((nll + judged) * valid).sum() / valid.sum().clamp_min(1)
