"""Belief functions whose focal sets are the K classes and the whole frame Ω.

A *mass* is a tensor ``(N, K+1, *)`` that sums to 1 over axis 1, with Ω last. Every function is
pure and differentiable, and computes half-precision input in float32.
"""

from .dirichlet import emdl_loss, from_evidence, kl_from_uniform, sensoy_loss
from .fusion import Fusion, conflict, dempster, discount, fuse, reliability, weaken, with_prior
from .loss import dsmp_nll, dsmp_pixel_nll
from .mass import dsmp, from_logits, pignistic, read_out, vacuous_like

__all__ = [
    "Fusion",
    "conflict",
    "dempster",
    "discount",
    "dsmp",
    "dsmp_nll",
    "dsmp_pixel_nll",
    "emdl_loss",
    "from_evidence",
    "from_logits",
    "fuse",
    "kl_from_uniform",
    "pignistic",
    "read_out",
    "reliability",
    "sensoy_loss",
    "vacuous_like",
    "weaken",
    "with_prior",
]
