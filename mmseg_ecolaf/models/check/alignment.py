"""Finding which sensor has moved and how far, and moving it back."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..utils.branch import when
from .vote import votes


def peak(surfaces: Tensor) -> tuple[Tensor, Tensor]:
    """Where each of ``(..., S, S)`` is highest, from its middle and in fractions of a cell.

    Returns:
        ``(..., 2)`` as (dy, dx), and ``(...)``: how much higher it is there than in the middle.
    """
    side, flat = surfaces.shape[-1], surfaces.flatten(-2)
    best = surfaces[..., 1:-1, 1:-1].flatten(-2).argmax(-1, keepdim=True)
    cell = torch.cat([best // (side - 2), best % (side - 2)], dim=-1) + 1
    index = cell[..., :1] * side + cell[..., 1:]
    steps = torch.arange(side, 0, 1 - side, device=cell.device)  # to the next row and column
    top, before, after = (flat.gather(-1, at) for at in (index, index - steps, index + steps))
    # Edges match in a sharp peak, so it is where two lines of opposite slope meet.
    fraction = (after - before) / (2 * (top - before.minimum(after))).clamp_min(1e-6)
    return cell - side // 2 + fraction.clamp(-0.5, 0.5), top[..., 0] - flat[..., side**2 // 2]


def margin(frames: Tensor) -> Tensor:
    """``(N, 1)``: the share of rows, plus that of columns, which only repeat their neighbour."""
    rows = (frames[:, :, 1:] - frames[:, :, :-1]).abs().sum((1, 3))
    columns = (frames[..., 1:] - frames[..., :-1]).abs().sum((1, 2))
    return (rows == 0).float().mean(1, True) + (columns == 0).float().mean(1, True)


def anchors(surfaces: Tensor, usable: Tensor, padded: Tensor, devices: Tensor) -> Tensor:
    """``(N, M)``: 1 for the sensors that define the frame, as most devices line up with them.

    In a tie, a sensor that has gained an empty margin is the one that moved; or else the later.

    Args:
        surfaces: ``(N, M, M, S, S)``, each pair's evidence by shift; 0 for a sensor with itself.
        usable: ``(N, M)``, 1 for the sensors that are mostly intact.
        padded: ``(N, M)``, whether a sensor's margin is wider than in its healthy frames.
        devices: ``(M, M)``, 1 for two sensors of one device.
    """
    middle, count = surfaces.shape[-1] // 2, usable.shape[1]
    near = peak(surfaces)[0].abs().amax(-1) < 1
    order = torch.arange(count, device=usable.device)
    in_line = (near & (surfaces[..., middle, middle] > 0) | (order[:, None] == order)).float()
    support = votes(in_line * usable[:, None], devices) - padded / 2 - order / (2 * count)
    leader = (order == support.argmax(1, keepdim=True)).float()
    return (leader[:, None] @ in_line)[:, 0]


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


def undo_shifts(pixels: Mapping[str, Tensor], offsets: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each sensor's frames, moved back only if some frame has an offset."""

    def undone(frames: Tensor, offset: Tensor) -> Tensor:
        return when(offset != 0, lambda: [moved_back(frames, offset)], [frames])[0]

    return {name: undone(frames, offsets[name]) for name, frames in pixels.items()}


def whole_cells(offset: Tensor) -> Tensor:
    """Rounded away from 0, so that it covers every cell that the shift has touched."""
    return offset.sign() * offset.abs().ceil()


def in_view(offset: Tensor, like: Tensor) -> Tensor:
    """``(N, 1, h, w)``: 0 where a sensor that was moved back by ``offset`` cells saw nothing."""
    lost = whole_cells(offset)
    rows, columns = (_sources(n, lost[:, axis]) for axis, n in enumerate(like.shape[2:]))
    inside = [(at >= 0) & (at < at.shape[1]) for at in (rows, columns)]
    return (inside[0][:, None, :, None] & inside[1][:, None, None]).float()
