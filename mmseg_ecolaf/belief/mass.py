"""Making a mass function, and reading probabilities from one."""

from collections.abc import Callable

import torch
from torch import Tensor

EPSILON = 1e-3


def widen(tensor: Tensor) -> Tensor:
    """Raise half precision to float32, and leave float32 and float64 alone."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def split(mass: Tensor) -> tuple[Tensor, Tensor]:
    """The classes' masses ``(N, K, *)`` and Ω's ``(N, 1, *)``."""
    if mass.ndim < 2 or mass.shape[1] < 3:
        raise ValueError(f"A mass is (N, K+1, *) with K >= 2 and Ω last, not {tuple(mass.shape)}.")
    singles, omega = widen(mass).split([mass.shape[1] - 1, 1], dim=1)
    return singles, omega


def from_logits(logits: Tensor) -> Tensor:
    """The mass of an expert with K+1 outputs (ECoLaF Sec. 4.1)."""
    return widen(logits).softmax(dim=1)


def vacuous_like(mass: Tensor) -> Tensor:
    """Total ignorance, m(Ω) = 1, in the shape of ``mass``."""
    singles, omega = split(mass)
    return torch.cat([torch.zeros_like(singles), torch.ones_like(omega)], dim=1)


def _share(classes: int, eps: float) -> float:
    if not eps > 0:
        raise ValueError(f"DSmP needs eps > 0, not {eps}. The paper uses {EPSILON}.")
    return eps / (1 + classes * eps)


def dsmp_weights(mass: Tensor, eps: float, floor: float = 0.0) -> Tensor:
    """DSmP before normalisation, plus ``floor``, as ``(N, K, *)``.

    Since Σ s + o = 1, Eq. 14 is proportional to s_k + o ε / (1 + K ε). That is linear in the mass,
    so upsampling these weights is the same as upsampling the mass.
    """
    singles, omega = split(mass)
    return singles + (omega * _share(singles.shape[1], eps) + floor)


def dsmp(mass: Tensor, eps: float = EPSILON) -> Tensor:
    """Share Ω among the classes in proportion to their masses (ECoLaF Eq. 14).

    p_k = s_k + o (s_k + ε) / (Σ s + K ε). Returns probabilities ``(N, K, *)``.

    >>> dsmp(torch.tensor([[0.3, 0.1, 0.6]]), eps=1e-9)
    tensor([[0.7500, 0.2500]])
    """
    weights = dsmp_weights(mass, eps)
    return weights / weights.sum(1, keepdim=True)


def pignistic(mass: Tensor) -> Tensor:
    """Share Ω equally among the classes (ECoLaF Eq. 13). Returns ``(N, K, *)``.

    >>> pignistic(torch.tensor([[0.3, 0.1, 0.6]]))
    tensor([[0.6000, 0.4000]])
    """
    singles, omega = split(mass)
    return singles + omega / singles.shape[1]


def read_out(
    mass: Tensor, eps: float = EPSILON, resize: Callable[[Tensor], Tensor] = lambda tensor: tensor
) -> dict[str, Tensor]:
    """DSmP ``probabilities``, ``ignorance`` m(Ω), and ``uncertainty`` 1 - max_k s_k.

    Uncertainty is high both where classes compete and where Ω dominates.

    Args:
        resize: A linear resampling of the mass. It builds just one full-size map of the classes.

    >>> read_out(torch.tensor([[0.3, 0.1, 0.6]]))["uncertainty"]
    tensor([[0.7000]])
    """
    weights, omega = resize(dsmp_weights(mass, eps)), resize(split(mass)[1])
    best = weights.amax(1, keepdim=True) - omega * _share(weights.shape[1], eps)
    # Without a gradient to keep them for, the weights' memory is reused.
    scale = weights.mul if weights.requires_grad else weights.mul_
    probabilities = scale(1 / weights.sum(1, keepdim=True))
    return {"probabilities": probabilities, "ignorance": omega, "uncertainty": 1 - best}
