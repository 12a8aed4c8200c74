"""Finding a dataset's files, and matching them by stem."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from unicodedata import normalize

from ..errors import InputError
from .decode import EXTENSIONS, UNREAD


def split_extension(name: str) -> tuple[str, str]:
    base, dot, extension = name.rpartition(".")
    extension = dot + extension.lower()
    return (base, extension) if extension in EXTENSIONS or extension in UNREAD else (name, "")


def _is_unread(name: str) -> bool:
    return name.lower().endswith(UNREAD)


def stem_of(name: str, suffix: str) -> str | None:
    """What is left of a file's name without ``suffix`` and its extension, if it has both."""
    base, extension = split_extension(normalize("NFC", name))
    tail, wanted = split_extension(normalize("NFC", suffix))
    if not extension or wanted not in ("", extension) or not base.endswith(tail):
        return None
    return base.removesuffix(tail)


def pictures_below(folder: Path) -> Iterator[tuple[str, str]]:
    """Each picture's subfolders, as a prefix of its stem, and its path."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in sorted(names, key=lambda name: (_is_unread(name), name)):
            if not name.startswith(".") and split_extension(name)[1]:
                yield normalize("NFC", prefix), str(Path(parent, name))


def index_folder(folder: Path, suffix: str = "", rivals: Iterable[str] = ()) -> dict[str, str]:
    """The path of each stem below ``folder``; a stem includes its subfolders.

    Args:
        rivals: The suffixes of other files in this folder. The longest that fits owns a file.
    """
    rivals = list(rivals)
    found: dict[str, str] = {}
    for prefix, path in pictures_below(folder):
        name = path.rpartition(os.sep)[2]
        stem = stem_of(name, suffix)
        if stem is None or any(len(stem_of(name, r) or name) < len(stem) for r in rivals):
            continue
        # A raw file beside its picture is no second sample.
        if found.setdefault(prefix + stem, path) != path and not _is_unread(name):
            raise InputError(
                f"{found[prefix + stem]} and {path} are both sample '{prefix + stem}'. "
                "Remove one, or put the extension in `suffix`."
            )
    return found


def read_lines(path: Path) -> list[tuple[int, str]]:
    """A text file's non-blank lines, stripped, with their numbers."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        raise InputError(
            f"There is no list {path}. Check ECOLAF_DATA_ROOT and the dataset's `ann_file`."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    stripped = (normalize("NFC", line.strip()) for line in lines)
    return [(number, line) for number, line in enumerate(stripped, start=1) if line]


def read_list(path: Path, known: Collection[str], suffixes: Iterable[str]) -> list[str]:
    """The stems of a split list, in order. A line may also be a file's name."""
    suffixes = [*suffixes, ""]
    stems: dict[str, int] = {}
    for number, line in read_lines(path):
        entry = line.replace("\\", "/").removeprefix("./")
        readings = [entry, *filter(None, (stem_of(entry, suffix) for suffix in suffixes))]
        stem = next((reading for reading in readings if reading in known), readings[-1])
        if stems.setdefault(stem, number) != number:
            raise InputError(
                f"{path}, line {number}: '{stem}' is also on line {stems[stem]}, "
                "and would count twice. Remove one."
            )
    return list(stems)
