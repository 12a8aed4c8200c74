"""The one rule of trust: each doubt about a sensor costs what the labels showed it should."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..check.base import Findings
from ..utils.maps import upsample, with_gaps

# The order in which each network gets its clues. The second also gets those of the first.
CHECK_CLUES = (
    "intact", "severity", "match", "mean intact", "mean severity", "mean match", "blankness",
    "witnesses",
)  # fmt: skip
EXPERT_CLUES = (
    "top", "entropy", "overlap", "mean top", "mean entropy", "mean overlap", "same classes",
)  # fmt: skip
_HIDDEN = 16
# Before any training, damage has a low price: softplus of this.
_FIRST_LOGIT = -1.0
# However little a sensor is trusted, the loss pulls on its price with at least this slope.
# Otherwise one that was written off early in training could never win trust back.
_LEAST_SLOPE = 0.05
# Trust stays above this, so that there is a best sensor even where all have failed.
LEAST_TRUST = 1e-5
# An expert is not run if nowhere can it get this share of the best one's trust.
_NEGLIGIBLE = 0.1
# What running a damaged sensor's expert adds to the loss, so that a useless one is skipped.
_RUNNING_COST = 0.03
# In deviations: the contrast of a frame of one value, allowing for rounding.
_BLANK = 1e-4
# The weight of one training step in the running mean of each expert's loss.
_MOMENTUM = 0.02
# Between these correlations of two experts' opinions, their sensors begin to show one scene.
_SAME_SCENE = 0.3, 0.5


class Prices(nn.Module):
    """For each sensor, a small network from its clues to the prices of two kinds of damage.

    One is a damaged pixel in a frame that is otherwise intact. The other is a damaged frame.
    """

    def __init__(self, sensors: int, clues: Sequence[str]) -> None:
        super().__init__()
        self.clues = tuple(clues)
        # It starts the same whatever the seed, and leaves the experts' random draws alone.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.hidden: Any = nn.Conv2d(sensors * len(clues), sensors * _HIDDEN, 1, groups=sensors)
            self.last: Any = nn.Conv2d(sensors * _HIDDEN, sensors * 2, 1, groups=sensors)
            # Clues vary by a few tenths, which these weights spread over the range of tanh.
            nn.init.normal_(self.hidden.weight, std=2 / len(clues) ** 0.5)
        nn.init.zeros_(self.last.weight)
        self.last.bias = nn.Parameter(torch.full((2 * sensors,), _FIRST_LOGIT))

    def forward(self, clues: Tensor, intact: Tensor) -> Tensor:
        """The cost ``(N, M, h, w)``, from ``clues (N, M, C, h, w)``. Without damage it is 0."""
        prices = softplus(self.last(self.hidden(clues.flatten(1, 2) - 0.5).tanh()))
        (local, whole), share = prices.unflatten(1, (-1, 2)).unbind(2), _frame_mean(intact)
        # Squared, so that the few odd pixels of a healthy frame cost the rest of it nothing.
        return local * (1 - intact) * share + whole * (1 - share).square()


def _frame_mean(values: Tensor) -> Tensor:
    return values.mean((-2, -1), keepdim=True)


def _with_means(*clues: Tensor) -> Tensor:
    """Maps ``(N, M, h, w)`` as ``(N, M, C, h, w)``, followed by each one's mean over the frame."""
    local = torch.stack(clues, dim=2)
    return torch.cat([local, _frame_mean(local).expand_as(local)], dim=2)


def _followed_by(clues: Tensor, *of_the_frame: Tensor) -> Tensor:
    """``clues (N, M, C, h, w)``, and then more that are ``(N, M, 1, 1)`` each."""
    more = torch.stack(of_the_frame, dim=2).expand(-1, -1, -1, *clues.shape[3:])
    return torch.cat([clues, more], dim=2)


def _witnesses(intact: Tensor, weights: Tensor) -> Tensor:
    """``(N, M, M, 1, 1)``: each other sensor's share in judging a sensor, by its own health."""
    others = 1 - torch.eye(intact.shape[1], device=intact.device)[..., None, None]
    shares = others * (_frame_mean(intact) * weights)[:, None]
    return shares / shares.sum(2, keepdim=True).clamp_min(1)


def _from_experts(own: Tensor, witnesses: Tensor) -> Tensor:
    """The ``EXPERT_CLUES``: how sure each expert is, and how well it fits the healthy ones."""
    others = (witnesses[:, :, :, None] * own[:, None]).sum(2)
    entropy = -(own * (own + 1e-9).log()).sum(2) / math.log(own.shape[2])
    clues = _with_means(own.amax(2), entropy, own.minimum(others).sum(2))
    return _followed_by(clues, _frame_mean(own).minimum(_frame_mean(others)).sum(2))


def _correlation(first: Tensor, second: Tensor, region: Tensor) -> Tensor:
    """``(N, M, 1, 1)``: that of two sets of opinions, in each sensor's ``region``."""
    weights = (region / (_frame_mean(region) + 1e-6))[:, :, None]
    first, second = (x - _frame_mean(weights * x) for x in (first, second))
    shared, own, other = (
        _frame_mean(weights * a * b).sum(2)
        for a, b in ((first, second), (first, first), (second, second))
    )
    return shared / (own * other + 1e-6).sqrt()


class TrustRule(BaseModule):
    """trust = exp(-price x damage), with prices that two small networks set for each sensor.

    The first reads what the check saw, and so can rule an expert out before it runs. The second
    also reads how sure the expert is, and how well it fits the others. Both train on the fused
    loss. A sensor that is outvoted, or shows another scene than a better one, has no trust there.

    Attributes:
        losses: Each expert's recent training loss when alone. The lowest is the best sensor's.
    """

    losses: Tensor

    def __init__(self, sensors: Sequence[str]) -> None:
        super().__init__()
        self.sensors, count = tuple(sensors), len(sensors)
        self.by_check = Prices(count, CHECK_CLUES)
        self.by_expert = Prices(count, CHECK_CLUES + EXPERT_CLUES)
        self.register_buffer("losses", torch.zeros(count))

    @torch.no_grad()
    def note_loss(self, name: str, loss: Tensor) -> None:
        """Count one step's loss of a sensor alone. A step that overflowed is left out."""
        mean = self.losses[self.sensors.index(name)]
        mean.lerp_(loss.float().where(loss.isfinite(), mean), _MOMENTUM)

    def _overruled(self, disputes: Tensor, opinions: Tensor) -> Tensor:
        """Where a sensor disputes with the best of those in dispute, and shows another scene.

        If their experts still draw much the same picture, one sensor has only turned or zoomed.
        Either may be that one, so both are heard.
        """
        order = torch.arange(len(self.sensors), device=self.losses.device)
        key = self.losses + 1e-4 * order  # of two equals, the first is followed
        better = (key[:, None] > key).float()[..., None, None]
        involved = (disputes.amax(2) > 0).float()
        best = involved * (1 - (involved[:, None] * better).amax(2))
        losing = (disputes * best[:, None]).amax(2)
        followed = (best[:, :, None] * opinions).sum(1, keepdim=True)
        low, high = _SAME_SCENE
        return losing * ((high - _correlation(opinions, followed, losing)) / (high - low)).clamp(
            0, 1
        )

    def _from_check(self, findings: Findings, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The weights that the vote and blank frames leave, and the ``CHECK_CLUES``."""
        intact, _, contrast, comparison = findings
        witnesses, match = _witnesses(intact, weights), torch.zeros_like(intact)
        # A frame of one value holds no evidence, unless that is normal for its sensor.
        weights = weights * torch.where(contrast < _BLANK, _frame_mean(intact), 1)
        if comparison is not None:
            match = (comparison.match * witnesses).sum(2).clamp(-2, 2)
            weights = weights * (1 - comparison.outvoted)
        # The logarithms, scaled to about 0 to 1, tell slight damage from total.
        clues = _with_means(intact, (intact + 1e-6).log() / -14, match)
        return weights, _followed_by(clues, (contrast + 1e-3).log() / -7, witnesses.sum(2))

    def _opinions(self, logits: Mapping[str, Tensor], grid: Sequence[int]) -> Tensor:
        """``(N, M, K, h, w)``: each expert's probabilities."""
        own = {n: upsample(x.detach().float(), grid).softmax(1)[:, None] for n, x in logits.items()}
        return with_gaps(own, self.sensors)

    def _ceiling(self, findings: Findings, weights: Tensor) -> Tensor:
        """The most trust that each expert can get, whatever it says."""
        with torch.autocast(weights.device.type, enabled=False):
            left, clues = self._from_check(findings, weights)
            return left * (-self.by_check(clues, findings.intact)).exp() + LEAST_TRUST * weights

    def needed(self, findings: Findings, weights: Tensor) -> Tensor:
        """``(N, M)``: whether an expert can matter. ``weights (N, M, 1, 1)`` is its presence."""
        ceiling = self._ceiling(findings, weights)
        return (ceiling > _NEGLIGIBLE * ceiling.amax(1, keepdim=True)).flatten(2).any(2)

    def running_cost(self, findings: Findings, weights: Tensor) -> Tensor:
        """A small loss for each wholly damaged frame whose expert could not be skipped."""
        damage = (1 - _frame_mean(findings.intact)).square()
        return _RUNNING_COST * (self._ceiling(findings, weights) * damage).sum(1).mean()

    def forward(self, findings: Findings, weights: Tensor, logits: Mapping[str, Tensor]) -> Tensor:
        """``(N, M, h, w)`` on the findings' grid, given each expert's ``logits`` of the classes."""
        with torch.autocast(weights.device.type, enabled=False):
            (left, clues), intact = self._from_check(findings, weights), findings.intact
            opinions = self._opinions(logits, intact.shape[2:])
            every = torch.cat([clues, _from_experts(opinions, _witnesses(intact, weights))], dim=2)
            if findings.comparison is not None and not self.training:  # which has no disputes
                left = left * (1 - self._overruled(findings.comparison.disputes, opinions))
            cost = self.by_check(clues, intact) + self.by_expert(every, intact)
        trust = (left * (-cost).exp()).maximum(LEAST_TRUST * weights)
        if cost.requires_grad:
            slope = _LEAST_SLOPE * left * trust.detach().amax(1, keepdim=True)
            trust = trust - slope * (cost - cost.detach())
        return trust
