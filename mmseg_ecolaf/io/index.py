"""Finding files by a path with ``*`` for the stem, such as ``*/images/tile_*.tif``."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from unicodedata import normalize

from ..errors import InputError
from .decode import EXTENSIONS, UNREAD, unread_format

# Python gives these for the bytes of a name that are not UTF-8. The others would break a list.
_UNWRITABLE = re.compile("[\ud800-\udfff\n\r]")


def split_extension(name: str) -> tuple[str, str]:
    base, dot, extension = name.rpartition(".")
    extension = dot + extension.lower()
    return (base, extension) if extension in EXTENSIONS or extension in UNREAD else (name, "")


def ending_of(pattern: str) -> str:
    """What every file's name ends in."""
    return re.split(r"[*/]", pattern)[-1]


def _is_unread(name: str) -> bool:
    return name.lower().endswith(UNREAD)


def _spelt(pattern: str) -> tuple[str, str]:
    """A pattern as a regular expression without its extension, and that extension."""
    base, extension = split_extension(normalize("NFC", pattern).removesuffix(".*"))
    return "(.+?)".join(map(re.escape, base.split("*"))), extension


def _expression(pattern: str) -> re.Pattern[str]:
    base, extension = _spelt(pattern)
    return re.compile(base + (f"(?i:{re.escape(extension)})" if extension else r"\.\w+"), re.DOTALL)


def stem_of(name: str, suffix: str) -> str | None:
    """What is left of a picture's name without ``suffix`` and its extension, if it has both."""
    match = _expression(f"*{suffix}").fullmatch(normalize("NFC", name))
    return match[1] if match and split_extension(name)[1] else None


def files_below(root: Path, folder: str | Path = "") -> Iterator[tuple[str, str]]:
    """Each visible file in ``root / folder``: its name as seen from ``root``, and its path."""
    for parent, folders, names in os.walk(root / folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
        for name in sorted(names, key=lambda name: (_is_unread(name), name)):
            if not name.startswith("."):
                # As UTF-8 whatever the locale, since the lists are.
                text = os.fsencode(prefix + name).decode(errors="surrogateescape")
                yield normalize("NFC", text), str(Path(parent, name))


def pictures_below(root: Path, folder: str | Path = "") -> Iterator[tuple[str, str]]:
    return (file for file in files_below(root, folder) if split_extension(file[0])[1])


def _fixed_folder(pattern: str) -> Path:
    return Path(pattern.partition("*")[0].rpartition("/")[0])


def index_patterns(
    root: Path, patterns: Iterable[str], rivals: Iterable[str] = ()
) -> dict[str, dict[str, str]]:
    """For each pattern, the path of each stem. Several ``*`` are joined by ``/`` in the stem.

    A file that fits several patterns belongs to the one that spells out the most of its name. That
    may be one of the ``rivals``, whose files are not wanted.
    """
    found: dict[str, dict[str, str]] = {pattern: {} for pattern in patterns}
    expressions = {pattern: _expression(pattern) for pattern in (*found, *rivals)}
    folders = set(map(_fixed_folder, found))
    for folder in (own for own in sorted(folders) if folders.isdisjoint(own.parents)):
        for name, path in pictures_below(root, folder):
            fits = {p: m.groups() for p, own in expressions.items() if (m := own.fullmatch(name))}
            _assign(found, fits, path)
    return found


def index_folder(folder: Path, suffix: str = "", rivals: Iterable[str] = ()) -> dict[str, str]:
    """:func:`index_patterns` for names that end in ``suffix``, or in one of the ``rivals``."""
    return index_patterns(folder, [f"*{suffix}"], [f"*{rival}" for rival in rivals])[f"*{suffix}"]


def _assign(
    found: Mapping[str, dict[str, str]], fits: Mapping[str, tuple[str, ...]], path: str
) -> None:
    least = min((sum(map(len, parts)) for parts in fits.values()), default=0)
    for pattern, parts in fits.items():
        if pattern not in found or sum(map(len, parts)) > least:
            continue
        if _UNWRITABLE.search(stem := "/".join(parts)):
            raise InputError(
                f"The name of {os.fsencode(path)!r} is not UTF-8, or has a line break. Rename the "
                "files, as `convmv -r -f latin1 -t utf8 --notest FOLDER` does."
            )
        # A raw file beside its picture is no second sample.
        if (earlier := found[pattern].setdefault(stem, path)) != path and not _is_unread(path):
            raise InputError(
                f"{earlier} and {path} are both sample '{stem}'. Remove one, or put the "
                "extension in the pattern or the `suffix`."
            )


def in_other_formats(root: Path, pattern: str = "*") -> dict[str, str]:
    """For each stem whose file fits ``pattern`` but cannot be read, a message that says so."""
    expression, found = re.compile(_spelt(pattern)[0] + r"(?:\.[^\W\d]\w*)*", re.DOTALL), {}
    for name, path in files_below(root, _fixed_folder(pattern)):
        if not split_extension(name)[1] and (match := expression.fullmatch(name)):
            found["/".join(match.groups())] = str(unread_format(path))
    return found
