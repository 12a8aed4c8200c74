"""A line of text as a small picture, in any script."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont, features

HEIGHT, _SIZE, _INK = 22, 13, (28, 33, 39)
_FOLDERS = (
    "/usr/share/fonts", "/usr/local/share/fonts", "~/.fonts", "~/.local/share/fonts",
    "/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts", "C:/Windows/Fonts",
)  # fmt: skip
_NO_CHARACTER = "\U0010ffff"


def _font_files() -> Iterator[Path]:
    """Matplotlib's DejaVu if that is installed, then the system's fonts, the plainest first."""
    if (package := find_spec("matplotlib")) is not None and package.origin is not None:
        yield Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    files = (path for folder in _FOLDERS for path in Path(folder).expanduser().rglob("*.[ot]t[fc]"))
    yield from sorted(files, key=lambda path: ("Bold" in path.name, len(path.name), path))


def _has(font: Any, text: str) -> bool:
    """A font draws the same box for every character that it lacks."""
    box = bytes(font.getmask(_NO_CHARACTER))
    return all(bytes(font.getmask(character)) != box for character in set(text) - {" "})


def drawable(text: str) -> tuple[str, Any]:
    """The text and an installed font that has it; or, where none has, its Latin transcription."""
    text = unicodedata.normalize("NFC", " ".join(text.split())[:200])
    # Without Raqm, Pillow would draw joined and right-to-left scripts wrongly.
    shaped = any(unicodedata.bidirectional(c) in ("R", "AL", "NSM") for c in text)
    for wanted in (text, anyascii(text))[shaped and not features.check("raqm") :]:
        for path in _font_files():
            with suppress(OSError):  # a damaged font, or one of fixed sizes
                if _has(font := ImageFont.truetype(path, _SIZE), wanted):
                    return wanted, font
    return anyascii(text), ImageFont.load_default(_SIZE)


@lru_cache(512)
def line(text: str, widest: int) -> np.ndarray:
    """``(HEIGHT, width, 3)``, dark on white. A text that is too long loses its beginning."""
    text, font = drawable(text)
    while len(text) > 3 and font.getlength(text) > widest:
        text = ".." + text[3:]
    image = Image.new("RGB", (min(int(font.getlength(text)) + 1, widest), HEIGHT), "white")
    ImageDraw.Draw(image).text((0, HEIGHT - 6), text, _INK, font, "ls")
    return np.asarray(image)
