"""Whom to distrust when sensors contradict each other."""

from torch import Tensor


def blame(clash: Tensor, friends: Tensor, merit: Tensor) -> tuple[Tensor, Tensor]:
    """Of two sensors that clash, the one that fewer others agree with is blamed.

    If that does not settle it, the side that has the best sensor is followed, and the place is
    disputed. Two sensors that have a friend in common are both believed.

    Args:
        clash: ``(N, M, M, h, w)`` from 0 to 1: how surely each pair sees different scenes.
        friends: Likewise, 1 where a pair agrees and otherwise 0.
        merit: ``(M,)``, different for each sensor, and higher for one that is better alone.

    Returns:
        The blame ``(N, M, h, w)`` and the dispute ``(N, 1, h, w)``, each from 0 to 1.
    """
    backing, own = friends.sum(2), merit[:, None, None]
    side = (friends * own).amax(2).maximum(own)
    strangers = (friends[:, :, None] * friends[:, None]).sum(3) == 0
    tied = (backing[:, :, None] == backing[:, None]) & strangers
    outvoted = (clash * (backing[:, :, None] < backing[:, None])).amax(2)
    # A sensor that has been outvoted can put no other in doubt.
    quarrel = clash * tied * (1 - outvoted[:, None])
    yields = quarrel * (side[:, :, None] < side[:, None])
    return outvoted.maximum(yields.amax(2)), (yields.amax(2) * (1 - outvoted)).amax(1, keepdim=True)
