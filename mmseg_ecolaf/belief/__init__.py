"""Belief functions whose focal sets are the K classes and the whole frame Ω.

A *mass* is a tensor ``(N, K+1, *)`` that sums to 1 over axis 1, with Ω last. Every function is
pure and differentiable, and computes half-precision input in float32.
"""

from .dirichlet import emdl_loss, from_evidence, kl_from_uniform, sensoy_loss
from .fusion import Fusion, conflict, dempster, discount, fuse, reliability
from .loss import dsmp_nll, dsmp_pixel_nll
from .mass import doubt, dsmp, from_logits, pignistic, vacuous_like

__all__ = [
    "Fusion",
    "conflict",
    "dempster",
    "discount",
    "doubt",
    "dsmp",
    "dsmp_nll",
    "dsmp_pixel_nll",
    "emdl_loss",
    "from_evidence",
    "from_logits",
    "fuse",
    "kl_from_uniform",
    "pignistic",
    "reliability",
    "sensoy_loss",
    "vacuous_like",
]
