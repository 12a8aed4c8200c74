"""Finding files by a path with ``*`` for the stem, such as ``*/images/tile_*.tif``."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from unicodedata import normalize

from ..errors import InputError
from .decode import UNREAD
from .index import pictures_below, split_extension


def ending_of(pattern: str) -> str:
    """What every file's name ends in."""
    return re.split(r"[*/]", pattern)[-1]


def _expression(pattern: str) -> re.Pattern[str]:
    base, extension = split_extension(normalize("NFC", pattern).removesuffix(".*"))
    ending = f"(?i:{re.escape(extension)})" if extension else r"\.\w+"
    return re.compile("(.+?)".join(map(re.escape, base.split("*"))) + ending, re.DOTALL)


def _fixed_folder(pattern: str) -> str:
    return pattern.partition("*")[0].rpartition("/")[0]


def index_patterns(root: Path, patterns: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each pattern, the path of each stem. Several ``*`` are joined by ``/`` in the stem.

    A file that fits several patterns belongs to the one that spells out the most of its name.
    """
    expressions = {pattern: _expression(pattern) for pattern in patterns}
    found: dict[str, dict[str, str]] = {pattern: {} for pattern in expressions}
    folders = {Path(_fixed_folder(pattern)) for pattern in expressions}
    for folder in (own for own in sorted(folders) if folders.isdisjoint(own.parents)):
        above = "".join(f"{normalize('NFC', part)}/" for part in folder.parts)
        for prefix, path in pictures_below(root / folder):
            name = above + prefix + normalize("NFC", path.rpartition(os.sep)[2])
            fits = {p: m.groups() for p, own in expressions.items() if (m := own.fullmatch(name))}
            _assign(found, fits, path)
    return found


def _assign(
    found: Mapping[str, dict[str, str]], fits: Mapping[str, tuple[str, ...]], path: str
) -> None:
    least = min((sum(map(len, parts)) for parts in fits.values()), default=0)
    for pattern, parts in fits.items():
        if sum(map(len, parts)) == least:
            earlier = found[pattern].setdefault(stem := "/".join(parts), path)
            if earlier != path and not path.lower().endswith(UNREAD):
                raise InputError(
                    f"{earlier} and {path} are both sample '{stem}'. Remove one, or put the "
                    "extension in the pattern."
                )
