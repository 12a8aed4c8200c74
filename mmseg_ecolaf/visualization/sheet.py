"""Titled tiles in a grid, above a legend."""

from collections.abc import Sequence

import numpy as np

from .text import HEIGHT, line

# A title, and a picture or None for an empty place.
Tile = tuple[str, np.ndarray | None]
# A name, and a colour or a strip of colours (1, n, 3).
Key = tuple[str, Sequence[int] | np.ndarray]
# The top, the left, and what goes there.
_Placed = tuple[int, int, np.ndarray]

_GAP, _SWATCH, _NARROWEST = 6, 14, 180


def _legend(keys: Sequence[Key], top: int, width: int) -> list[_Placed]:
    placed, left = list[_Placed](), _GAP
    for name, colours in keys:
        strip = np.array(colours, np.uint8).reshape(1, -1, 3)
        swatch = np.broadcast_to(strip, (_SWATCH, max(_SWATCH, strip.shape[1]), 3))
        text = line(name, width - swatch.shape[1] - 3 * _GAP)
        length = swatch.shape[1] + _GAP + text.shape[1]
        if left + length > width:
            top, left = top + HEIGHT, _GAP
        placed += [(top + 4, left, swatch), (top, left + swatch.shape[1] + _GAP, text)]
        left += length + 3 * _GAP
    return placed


def sheet(rows: Sequence[Sequence[Tile]], keys: Sequence[Key]) -> np.ndarray:
    shapes = [picture.shape for row in rows for _, picture in row if picture is not None]
    height = max(shape[0] for shape in shapes) + HEIGHT + _GAP
    width = max(_NARROWEST, *(shape[1] for shape in shapes)) + _GAP
    across = max(map(len, rows)) * width + _GAP
    placed = _legend(keys, len(rows) * height, across)
    for r, row in enumerate(rows):
        for c, (title, picture) in enumerate(row):
            placed.append((r * height, _GAP + c * width, line(title, width - _GAP)))
            if picture is not None:
                placed.append((r * height + HEIGHT, _GAP + c * width, picture))
    image = np.full((max(top + len(part) for top, _, part in placed) + _GAP, across, 3), 255, "u1")
    for top, left, part in placed:
        image[top : top + len(part), left : left + part.shape[1]] = part
    return image
