"""Conflict, discounting and Dempster's rule."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from .mass import split

LAMBDA = 2.0
# Keeps roots away from zero, where their slope is infinite.
_ROOT_FLOOR = 1e-30
# Keeps the ratio of two empty sums at 1, with a finite gradient.
_PRIOR_FLOOR = 1e-15

_Split = tuple[Tensor, Tensor]


class Fusion(NamedTuple):
    """The fused ``mass (N, K+1, *)``; each expert's ``conflict`` and ``reliability (N, M, *)``."""

    mass: Tensor
    conflict: Tensor
    reliability: Tensor


def _split_all(masses: Sequence[Tensor]) -> list[_Split]:
    if len(masses) == 0 or any(mass.shape != masses[0].shape for mass in masses):
        shapes = [tuple(mass.shape) for mass in masses]
        raise ValueError(f"Fusion needs one or more masses of the same shape, not {shapes}.")
    return [split(mass) for mass in masses]


def _distance(first: _Split, second: _Split) -> Tensor:
    """Jousselme's distance (Eq. 17), using that the differences of two masses sum to zero."""
    classes = first[0].shape[1]
    # Unlike (a - b)², this keeps no tensor of its own for the backward pass.
    squares = mse_loss(first[0], second[0], reduction="none").sum(1, keepdim=True)
    squares = squares + (1 - 2 / classes) * (first[1] - second[1]).square()
    return (squares / 2).clamp_min(_ROOT_FLOOR).sqrt()


def _distances(pairs: Sequence[tuple[_Split, _Split]], stacked: bool) -> Sequence[Tensor]:
    """``stacked`` takes all pairs as one batch: fewer kernels, but more copies of the masses."""
    if not stacked or len(pairs) < 2:
        return [_distance(*pair) for pair in pairs]
    first, second = (
        (torch.cat([own[0] for own in side]), torch.cat([own[1] for own in side]))
        for side in zip(*pairs, strict=True)
    )
    return _distance(first, second).chunk(len(pairs))


def _conflict(experts: list[_Split], trust: Tensor | None, stacked: bool = False) -> Tensor:
    classes = experts[0][0].shape[1]
    votes = torch.ones_like(experts[0][1]).expand(-1, len(experts), *experts[0][1].shape[2:])
    if trust is not None:
        votes = trust
    vote = votes.split(1, dim=1)
    sums = [torch.zeros_like(omega) for _, omega in experts]
    distances = _distances(list(combinations(experts, 2)), stacked)
    for (i, j), distance in zip(combinations(range(len(experts)), 2), distances, strict=True):
        sums[i] = torch.addcmul(sums[i], vote[j], distance)
        sums[j] = torch.addcmul(sums[j], vote[i], distance)
    # With less than one whole vote left, the conflict fades instead of being rescaled.
    others = (votes.sum(1, keepdim=True) - votes).clamp_min(1)
    return (classes / (classes + 1)) ** 2 * torch.cat(sums, dim=1) / others


def _discounted_omega(omega: Tensor, reliability: Tensor) -> Tensor:
    return (1 - reliability) + reliability * omega


def _trace(like: Tensor) -> float:
    """So much ignorance settles total conflict as a tie, and bounds the gradient."""
    return torch.finfo(like.dtype).eps ** 1.5


def _weakened(expert: _Split, trust: Tensor) -> _Split:
    singles, omega = expert
    odds = (trust * (1 + singles / (omega + _trace(omega))).log()).exp() - 1
    omega = 1 / (1 + odds.sum(1, keepdim=True))
    return odds * omega, omega


def _dempster(experts: list[_Split], reliability: Tensor | None = None) -> Tensor:
    """One expert at a time: Algorithm 1's subtraction loses every digit when Ω dominates."""
    trace, floor = _trace(experts[0][0]), torch.finfo(experts[0][0].dtype).tiny ** 0.75
    omegas = torch.cat([omega for _, omega in experts], dim=1)
    if reliability is not None:
        # The rule ignores each expert's scale, so dividing Ω spares multiplying the K classes.
        omegas = _discounted_omega(omegas, reliability) / reliability.clamp_min(trace)
    ignorance, *later = (omegas + trace).split(1, dim=1)
    fused = experts[0][0]
    for step, ((singles, _), omega) in enumerate(zip(experts[1:], later, strict=True)):
        if step % 2:  # Three factors stay in range. The scale cancels, so it has no gradient.
            scale = 1 / (fused.sum(1, keepdim=True) + ignorance).detach()
            fused, ignorance = fused * scale, ignorance * scale + floor
        fused = (fused * (singles + omega)).add_(ignorance * singles)
        ignorance = ignorance * omega
    mass = torch.cat([fused, ignorance], dim=1)
    total = mass.sum(1, keepdim=True)
    # Equal to 1 / total, whose own derivative would overflow for extreme totals.
    return mass * (total.detach() / total / total.detach())


def conflict(masses: Sequence[Tensor], trust: Tensor | None = None) -> Tensor:
    """Each expert's mean conflict with the others (ECoLaF Eq. 7 and 15), as ``(N, M, *)``.

    Args:
        masses: M tensors ``(N, K+1, *)``.
        trust: ``(N, M, *)`` in [0, 1], the weight of each expert's vote in the others' means.

    >>> conflict([torch.tensor([[1.0, 0, 0]]), torch.tensor([[0, 1.0, 0]])])
    tensor([[0.4444, 0.4444]])
    """
    return _conflict(_split_all(masses), trust)


def reliability(conflict: Tensor, lam: float = LAMBDA) -> Tensor:
    """(1 - conflict^λ)^(1/λ) (ECoLaF Eq. 9).

    >>> reliability(torch.tensor(0.6))
    tensor(0.8000)
    """
    if not lam > 0:
        raise ValueError(f"Reliability needs lam > 0, not {lam}. The paper uses {LAMBDA}.")
    return (1 - conflict.clamp_min(_ROOT_FLOOR) ** lam) ** (1 / lam)


def discount(mass: Tensor, reliability: Tensor) -> Tensor:
    """Hand the share ``1 - reliability`` of every class's mass to Ω (ECoLaF Eq. 8).

    Args:
        mass: ``(N, K+1, *)``.
        reliability: ``(N, 1, *)``, from 0 to 1.

    >>> discount(torch.tensor([[0.6, 0.2, 0.2]]), torch.tensor([[0.5]]))
    tensor([[0.3000, 0.1000, 0.6000]])
    """
    singles, omega = split(mass)
    return torch.cat([reliability * singles, _discounted_omega(omega, reliability)], dim=1)


def weaken(mass: Tensor, trust: Tensor) -> Tensor:
    """Scale the weight of evidence: raise each commonality, s_k + o and o, to the power ``trust``.

    At 1 nothing changes, and at 0 the mass is vacuous. Two halves combine to the whole by
    Dempster's rule. A discount is far harsher: it caps the evidence however strong that was.

    Args:
        mass: ``(N, K+1, *)``.
        trust: ``(N, 1, *)``, from 0 to 1.

    >>> weaken(torch.tensor([[0.8, 0.1, 0.1]]), torch.tensor([[0.5]]))
    tensor([[0.5858, 0.1213, 0.2929]])
    """
    return torch.cat(_weakened(split(mass), trust), dim=1)


def dempster(masses: Sequence[Tensor]) -> Tensor:
    """Combine M masses ``(N, K+1, *)`` by Dempster's rule (ECoLaF Eq. 10).

    >>> dempster([torch.tensor([[0.5, 0, 0.5]]), torch.tensor([[0, 0.5, 0.5]])])
    tensor([[0.3333, 0.3333, 0.3333]])
    """
    return _dempster(_split_all(masses))


def fuse(
    masses: Sequence[Tensor],
    *,
    discount: bool = True,
    lam: float = LAMBDA,
    trust: Tensor | None = None,
    gradual: bool = False,
    stacked: bool = False,
) -> Fusion:
    """Discount each expert by its conflict with the others, then apply Dempster's rule.

    Args:
        masses: M tensors ``(N, K+1, *)``.
        discount: Whether conflict lowers reliability. It is measured either way.
        lam: λ of :func:`reliability`.
        trust: ``(N, M, *)`` in [0, 1]. It multiplies an expert's reliability and weights its vote
            in the others' conflict, so that 0 is the same as leaving the expert out.
        gradual: Apply ``trust`` by :func:`weaken`, and not as a discount.
        stacked: Measure the distances of all pairs in one call, for a GPU. The result is the same.
    """
    experts = _split_all(masses)
    conflicts = _conflict(experts, trust, stacked)
    weights = reliability(conflicts, lam) if discount else torch.ones_like(conflicts)
    if trust is None or not gradual:
        weights = weights if trust is None else weights * trust
        return Fusion(_dempster(experts, weights), conflicts, weights)
    experts = list(map(_weakened, experts, trust.split(1, dim=1)))
    return Fusion(_dempster(experts, weights if discount else None), conflicts, weights * trust)


def with_prior(mass: Tensor, prior: Tensor) -> Tensor:
    """Weight the classes' masses by a prior, as Dempster's rule does with a Bayesian mass.

    Ω keeps its share. The rule itself would hand it to the commonest classes.

    Args:
        mass: ``(N, K+1, *)``.
        prior: ``(K,)``, positive, at any scale.

    >>> with_prior(torch.tensor([[0.4, 0.4, 0.2]]), torch.tensor([3.0, 1.0]))
    tensor([[0.6000, 0.2000, 0.2000]])
    """
    singles, omega = split(mass)
    weighted = singles * (prior / prior.max()).view(-1, *[1] * (mass.ndim - 2))
    before, after = (part.sum(1, keepdim=True) + _PRIOR_FLOOR for part in (singles, weighted))
    return torch.cat([weighted * (before / after), omega], dim=1)
