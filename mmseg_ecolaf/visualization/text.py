"""A line of text as a small picture, in any script."""

import unicodedata
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont, features

HEIGHT, _SIZE, _INK = 22, 13, (28, 33, 39)
_FREETYPE = Lock()  # a font must not draw in two threads at once


@cache
def _default_font() -> str:
    """Matplotlib's, without the time that importing it takes. Pillow's own has no accents."""
    package = find_spec("matplotlib")
    assert package is not None and package.origin is not None
    return str(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@cache
def _font(path: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, _SIZE)


def _covers(path: str, text: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
        return bool(font.scalable) and all(font.get_char_index(ord(c)) for c in text)
    except (OSError, RuntimeError):  # a damaged font is no reason to stop
        return False


def drawable(text: str) -> tuple[str, str]:
    """The text and an installed font that has it; or, where none has, its Latin transcription."""
    text = unicodedata.normalize("NFC", " ".join(text.split())[:200])
    if text.isascii():
        return text, _default_font()
    from matplotlib.font_manager import findSystemFonts

    # Without Raqm, Pillow would draw joined and right-to-left scripts wrongly.
    shaped = any(unicodedata.bidirectional(c) in ("R", "AL", "NSM") for c in text)
    if features.check("raqm") or not shaped:
        for path in (_default_font(), *sorted(findSystemFonts(), key=lambda p: (len(p), p))):
            if _covers(path, text):
                return text, path
    return anyascii(text), _default_font()


@lru_cache(512)
def line(text: str, widest: int) -> np.ndarray:
    """``(HEIGHT, width, 3)``, dark on white. A text that is too long loses its beginning."""
    text, path = drawable(text)
    with _FREETYPE:
        font = _font(path)
        while len(text) > 1 and font.getlength(text) > widest:
            text = "…" + text[2:]
        image = Image.new("RGB", (min(int(font.getlength(text)) + 1, widest), HEIGHT), "white")
        ImageDraw.Draw(image).text((0, HEIGHT - 6), text, _INK, font, "ls")
    return np.asarray(image)
