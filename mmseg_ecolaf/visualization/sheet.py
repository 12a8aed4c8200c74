"""Titled tiles in a grid, above a legend."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

# A title, and a picture or None for an empty place.
Tile = tuple[str, np.ndarray | None]
# A name, and a colour or a strip of colours (1, n, 3).
Key = tuple[str, Sequence[int] | np.ndarray]

_GAP, _LINE, _INK, _NARROWEST = 6, 22, (28, 33, 39), 180


@cache
def _font() -> ImageFont.FreeTypeFont:
    # Pillow's own font has no accents or Greek.
    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", 13)


def _fitted(text: str, width: int) -> str:
    text = " ".join(text.split())[:200]
    while len(text) > 1 and _font().getlength(text) > width:
        text = "…" + text[2:]
    return text


def _legend(keys: Sequence[Key], width: int) -> Image.Image:
    image = Image.new("RGB", (width, _LINE * (len(keys) + 2)), "white")
    draw, x, y = ImageDraw.Draw(image), _GAP, 0
    for name, colours in keys:
        strip = np.array(colours, np.uint8).reshape(1, -1, 3)
        swatch = Image.fromarray(strip).resize((max(14, strip.shape[1]), 14))
        name = _fitted(name, width - swatch.width - 3 * _GAP)
        length = swatch.width + _GAP + round(_font().getlength(name))
        if x + length > width:
            x, y = _GAP, y + _LINE
        image.paste(swatch, (x, y + 4))
        draw.text((x + swatch.width + _GAP, y + 3), name, _INK, _font())
        x += length + 3 * _GAP
    return image.crop((0, 0, width, y + _LINE + _GAP))


def sheet(rows: Sequence[Sequence[Tile]], keys: Sequence[Key]) -> Image.Image:
    shapes = [picture.shape for row in rows for _, picture in row if picture is not None]
    height = max(shape[0] for shape in shapes) + _LINE + _GAP
    width = max(_NARROWEST, *(shape[1] for shape in shapes)) + _GAP
    legend = _legend(keys, max(map(len, rows)) * width + _GAP)
    image = Image.new("RGB", (legend.width, len(rows) * height + legend.height), "white")
    draw = ImageDraw.Draw(image)
    for r, row in enumerate(rows):
        for c, (title, picture) in enumerate(row):
            x, y = _GAP + c * width, r * height
            draw.text((x, y + 4), _fitted(title, width - _GAP), _INK, _font())
            if picture is not None:
                image.paste(Image.fromarray(picture), (x, y + _LINE))
    image.paste(legend, (0, len(rows) * height))
    return image
