"""Which sensor is wrong when two contradict each other. Each device has one vote."""

import torch
from torch import Tensor


def votes(allies: Tensor, devices: Tensor) -> Tensor:
    """``(N, M, *)``: how many devices are among each sensor's ``allies (N, M, M, *)``."""
    same = devices.view(*devices.shape, *[1] * (allies.ndim - 3))
    sharing = (allies[:, :, None] * same).sum(3)
    return (allies / sharing.clamp_min(1)).sum(2).round()


def _through(first: Tensor, second: Tensor) -> Tensor:
    """How strongly i is linked to j through any k, by ``first`` and then by ``second``."""
    return (first[:, :, :, None] * second[:, None]).amax(2)


def vote(clash: Tensor, agree: Tensor, devices: Tensor) -> tuple[Tensor, Tensor]:
    """Of two sensors that clash, the one with fewer devices on its side is outvoted.

    A tie is a dispute, unless some sensor agrees with both.

    Args:
        clash: ``(N, M, M, h, w)`` from 0 to 1: how surely each pair sees different scenes.
        agree: Likewise, 1 where a pair agrees and otherwise 0.
        devices: ``(M, M)``: 1 for two sensors of one device, and on the diagonal.

    Returns:
        ``outvoted`` and ``disputes``, as in ``Comparison``.
    """
    allies = agree + torch.eye(len(devices), device=devices.device)[..., None, None]
    support = votes(allies, devices)
    lead = support[:, :, None] - support[:, None]
    outvoted = (clash * (lead < 0)).amax(2)
    # A sensor that has been outvoted can put no other in doubt.
    standing = (1 - outvoted[:, :, None]) * (1 - outvoted[:, None])
    disputes = clash * (lead == 0) * (1 - _through(allies, allies)) * standing
    # The sensors of a device share its disputes, as long as they agree with each other.
    together = allies * devices[..., None, None]
    return outvoted, _through(_through(together, disputes), together)
