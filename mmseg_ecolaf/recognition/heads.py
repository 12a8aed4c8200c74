"""From a feature vector to class probabilities and their uncertainty."""

from mmengine.logging import MessageHub
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, softplus

from mmpretrain.registry import MODELS

from .. import belief
from ..belief.mass import widen
from ..errors import InputError
from ..models.utils.maps import Maps

_LOSSES = {"paper": belief.emdl_loss, "sensoy": belief.sensoy_loss}


@MODELS.register_module()
class SoftmaxHead(BaseModule):
    """The paper's baseline. Its uncertainty is one minus the top probability."""

    def __init__(self, features: int, num_classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, num_classes)

    def forward(self, features: Tensor) -> Maps:
        probabilities = widen(self.linear(features)).softmax(1)
        return {"probabilities": probabilities, "uncertainty": 1 - probabilities.amax(1, True)}

    def loss(self, features: Tensor, label: Tensor) -> Tensor:
        return cross_entropy(self.linear(features), label)


@MODELS.register_module()
class DirichletHead(BaseModule):
    """Softplus evidence for each class. Probabilities are α / S, and uncertainty is K / S.

    Args:
        form: The loss: ``paper`` (Eq. 5 as printed) or ``sensoy``.
        lam: λ, the weight of the KL term.
        anneal_epochs: With ``sensoy``, λ rises from 0 over so many epochs.
        gain: Multiplies the linear layer. Confidence takes evidence far above K, which the squared
            error's small gradients would otherwise be slow to reach.
    """

    def __init__(
        self,
        features: int,
        num_classes: int,
        form: str = "paper",
        lam: float = 0.0001,
        anneal_epochs: int = 10,
        gain: float = 10.0,
    ) -> None:
        super().__init__()
        if form not in _LOSSES or lam < 0:
            raise InputError(f"DirichletHead takes a form of {list(_LOSSES)}, and lam >= 0.")
        self.linear = nn.Linear(features, num_classes)
        nn.init.normal_(self.linear.weight, std=0.01 / gain)
        nn.init.zeros_(self.linear.bias)
        self.form, self.lam, self.anneal_epochs, self.gain = form, lam, anneal_epochs, gain

    def evidence(self, features: Tensor) -> Tensor:
        return softplus(self.gain * widen(self.linear(features)))

    def forward(self, features: Tensor) -> Maps:
        mass = belief.from_evidence(self.evidence(features))
        return {"probabilities": belief.pignistic(mass), "uncertainty": mass[:, -1:]}

    def loss(self, features: Tensor, label: Tensor) -> Tensor:
        alpha, lam = self.evidence(features) + 1, self.lam
        if self.form == "sensoy" and self.anneal_epochs:
            epoch = MessageHub.get_current_instance().get_info("epoch", 0)
            lam *= min(1, epoch / self.anneal_epochs)
        return _LOSSES[self.form](alpha, one_hot(label, alpha.shape[1]), lam).mean()
