"""Finding which sensor has moved and how far, and moving it back."""

import torch
from torch import Tensor


def peak(surfaces: Tensor) -> tuple[Tensor, Tensor]:
    """Where each of ``(..., S, S)`` is highest, from its middle and in fractions of a cell.

    Returns:
        ``(..., 2)`` as (dy, dx), and ``(...)``: how much higher it is there than in the middle.
    """
    side, flat = surfaces.shape[-1], surfaces.flatten(-2)
    best = surfaces[..., 1:-1, 1:-1].flatten(-2).argmax(-1, keepdim=True)
    cell = torch.cat([best // (side - 2), best % (side - 2)], dim=-1) + 1
    index, steps = cell[..., :1] * side + cell[..., 1:], cell.new_tensor([side, 1])
    top, before, after = (flat.gather(-1, at) for at in (index, index - steps, index + steps))
    # Edges match in a sharp peak, so it is where two lines of opposite slope meet.
    fraction = (after - before) / (2 * (top - before.minimum(after))).clamp_min(1e-6)
    return cell - side // 2 + fraction.clamp(-0.5, 0.5), top[..., 0] - flat[..., side**2 // 2]


def anchors(surfaces: Tensor, heard: Tensor) -> Tensor:
    """``(N, M)``: 1 for the largest group of sensors that lie in one place. The first wins a tie.

    Args:
        surfaces: ``(N, M, M, S, S)``, each pair's evidence by shift; 0 for a sensor with itself.
        heard: ``(N, M)``, 1 for the sensors that take part.
    """
    middle, count = surfaces.shape[-1] // 2, heard.shape[1]
    near = peak(surfaces)[0].abs().amax(-1) < 1
    steady = (near & (surfaces[..., middle, middle] > 0)).float()
    order = torch.arange(count, device=heard.device)
    first = (steady.sum(2) + heard - order / (2 * count)).argmax(1, keepdim=True)
    leader = (order == first).float()
    return leader + (leader[:, None] @ steady)[:, 0]


def _sources(length: int, offset: Tensor) -> Tensor:
    return torch.arange(length, device=offset.device) + offset.long()[:, None]


def moved_back(frames: Tensor, offset: Tensor) -> Tensor:
    """Undo a shift of ``offset (N, 2)`` whole pixels. The lost strip mirrors its neighbour.

    An expert's guess at that strip scores better than leaving it to the other sensors.
    """
    for axis, shape in ((2, (1, -1, 1)), (3, (1, 1, -1))):
        last = frames.shape[axis] - 1
        mirrored = last - (last - _sources(last + 1, offset[:, axis - 2]).abs()).abs()
        index = mirrored.clamp_min(0).view(frames.shape[0], *shape)
        frames = frames.gather(axis, index.expand_as(frames))
    return frames


def whole_cells(offset: Tensor) -> Tensor:
    """Rounded away from 0, so that it covers every cell that the shift has touched."""
    return offset.sign() * offset.abs().ceil()


def in_view(offset: Tensor, like: Tensor) -> Tensor:
    """``(N, 1, h, w)``: 0 where a sensor that was moved back by ``offset`` cells saw nothing."""
    lost = whole_cells(offset)
    rows, columns = (_sources(n, lost[:, axis]) for axis, n in enumerate(like.shape[2:]))
    inside = [(at >= 0) & (at < at.shape[1]) for at in (rows, columns)]
    return (inside[0][:, None, :, None] & inside[1][:, None, None]).float()
