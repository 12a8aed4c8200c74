"""The negative log-likelihood of DSmP probabilities, without a full-size map of every class."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from .mass import EPSILON, dsmp_weights

PROBABILITY_FLOOR = 1e-20


def _positions(source: int, size: int, align_corners: bool, like: Tensor) -> Tensor:
    """Where bilinear upsampling reads along one axis, in source pixels."""
    position = torch.arange(size, device=like.device, dtype=like.dtype)
    if align_corners:
        position = position * ((source - 1) / max(size - 1, 1))
    else:
        position = (position + 0.5) * (source / size) - 0.5
    return position.clamp(0, source - 1)


def _upsample(weights: Tensor, label: Tensor, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The labelled class's weight and the sum over classes, upsampled to ``label (N, H, W)``."""
    batch, classes, height, width = weights.shape
    y = _positions(height, label.shape[1], align_corners, weights)[:, None]
    x = _positions(width, label.shape[2], align_corners, weights)

    # With the classes stacked into one tall image, a label is a vertical offset. A height that is
    # a power of two keeps whole rows exact, so that no class bleeds into the next.
    tall = 1
    while tall < classes * height:
        tall *= 2
    image = pad(weights.reshape(batch, 1, -1, width), (0, 0, 0, tall - classes * height), value=1)
    grid = label.new_empty(*label.shape, 2)
    grid[..., 0] = (2 * x + 1) / width - 1
    grid[..., 1] = torch.add((2 * y + 1) / tall - 1, label, alpha=2 * height / tall)
    labelled = grid_sample(image, grid, padding_mode="border", align_corners=False).squeeze(1)

    # On a single channel, two passes are several times faster than one bilinear call.
    total = interpolate(weights.sum(1), len(x), mode="linear", align_corners=align_corners)
    above = y[:, 0].long()
    below = (above + 1).clamp_max(height - 1)
    return labelled, total.index_select(1, above).lerp(total.index_select(1, below), y.frac())


def _nll(
    mass: Tensor, target: Tensor, eps: float, ignore_index: int, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """Each pixel's loss, and 1.0 where it counts."""
    if mass.ndim != 4 or target.ndim != 3 or len(mass) != len(target):
        raise ValueError(
            "Expected a mass (N, K+1, h, w) and labels (N, H, W), "
            f"not {tuple(mass.shape)} and {tuple(target.shape)}."
        )
    weights = dsmp_weights(mass, eps, PROBABILITY_FLOOR)
    label, classes = target.to(weights.dtype), weights.shape[1]
    valid = (label - ignore_index).abs_().clamp_max_(1)  # booleans are slower on a CPU
    label = label * valid
    # On a GPU this would wait for the device; the datasets check every label as they load it.
    if label.is_cpu and not torch.compiler.is_compiling():
        lowest, highest = label.aminmax()
        if lowest < 0 or highest >= classes:
            raise ValueError(f"Labels must lie in 0..{classes - 1}, or equal {ignore_index}.")
    labelled, total = _upsample(weights, label, align_corners)
    return (total.log() - labelled.log()) * valid, valid


def dsmp_pixel_nll(
    mass: Tensor,
    target: Tensor,
    *,
    eps: float = EPSILON,
    ignore_index: int = 255,
    align_corners: bool = False,
) -> Tensor:
    """-log DSmP(upsampled mass)[target] for each pixel, and 0 where it is ignored.

    Only two numbers a pixel are upsampled: the labelled class's weight and the sum of all.

    Args:
        mass: ``(N, K+1, h, w)``.
        target: Labels ``(N, H, W)``, of the same or a larger size.
    """
    return _nll(mass, target, eps, ignore_index, align_corners)[0]


def dsmp_nll(
    mass: Tensor,
    target: Tensor,
    *,
    eps: float = EPSILON,
    ignore_index: int = 255,
    align_corners: bool = False,
) -> Tensor:
    """The mean of :func:`dsmp_pixel_nll` over labelled pixels; 0 if there is none.

    >>> mass = torch.tensor([0.5, 0.5, 0.0]).view(1, 3, 1, 1)
    >>> dsmp_nll(mass, torch.tensor([[[0, 1], [1, 255]]]))
    tensor(0.6931)
    """
    nll, valid = _nll(mass, target, eps, ignore_index, align_corners)
    return nll.sum() / valid.sum().clamp_min(1)
