"""Evidence as a Dirichlet distribution over class probabilities, with α = evidence + 1."""

import math

import torch
from torch import Tensor

from .mass import widen


def from_evidence(evidence: Tensor) -> Tensor:
    """The masses e_k / S and K / S, with S = Σ α. Their pignistic transform is α / S.

    >>> from_evidence(torch.tensor([[6.0, 2.0]]))
    tensor([[0.6000, 0.2000, 0.2000]])
    """
    evidence = widen(evidence)
    weights = torch.cat([evidence, torch.full_like(evidence[:, :1], evidence.shape[1])], dim=1)
    return weights / weights.sum(1, keepdim=True)


def kl_from_uniform(alpha: Tensor) -> Tensor:
    """KL(Dir(α) ‖ Dir(1)) of ``(N, K)``, as ``(N,)``.

    >>> kl_from_uniform(torch.tensor([[2.0, 1.0]]))
    tensor([0.1931])
    """
    # Large terms cancel, so this needs float64, which Apple's MPS has not.
    like = widen(alpha)
    alpha = (alpha.cpu() if alpha.device.type == "mps" else alpha).double()
    strength = alpha.sum(1, keepdim=True)
    terms = (alpha - 1) * (alpha.digamma() - strength.digamma()) - alpha.lgamma()
    divergence = strength[:, 0].lgamma() - math.lgamma(alpha.shape[1]) + terms.sum(1)
    return divergence.to(like.dtype).to(like.device)


def emdl_loss(alpha: Tensor, target: Tensor, lam: float) -> Tensor:
    """Σ (y - p)² + λ KL(Dir(α) ‖ Dir(1)) for one-hot ``target (N, K)`` (EMDL Eq. 5).

    >>> emdl_loss(torch.tensor([[3.0, 1.0]]), torch.tensor([[1.0, 0.0]]), lam=0)
    tensor([0.1250])
    """
    probabilities = alpha / alpha.sum(1, keepdim=True)
    return (target - probabilities).square().sum(1) + lam * kl_from_uniform(alpha)


def sensoy_loss(alpha: Tensor, target: Tensor, lam: float) -> Tensor:
    """The expected squared error, and a KL term that spares the true class's evidence.

    Sensoy, Kaplan and Kandemir, NeurIPS 2018.
    """
    strength = alpha.sum(1, keepdim=True)
    probabilities = alpha / strength
    error = (target - probabilities).square() + probabilities * (1 - probabilities) / (strength + 1)
    return error.sum(1) + lam * kl_from_uniform(target + (1 - target) * alpha)
