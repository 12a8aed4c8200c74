"""Finding a dataset's files, and matching them by stem."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from unicodedata import normalize

from ..errors import InputError
from .decode import EXTENSIONS


def _split_extension(name: str) -> tuple[str, str]:
    base, dot, extension = name.rpartition(".")
    extension = dot + extension.lower()
    return (base, extension) if extension in EXTENSIONS else (name, "")


def stem_of(name: str, suffix: str) -> str | None:
    """What is left of a file's name without ``suffix`` and its extension, if it has both."""
    base, extension = _split_extension(normalize("NFC", name))
    tail, wanted = _split_extension(normalize("NFC", suffix))
    if not extension or wanted not in ("", extension) or not base.endswith(tail):
        return None
    return base.removesuffix(tail)


def index_folder(folder: Path, suffix: str = "", rivals: Iterable[str] = ()) -> dict[str, str]:
    """The path of each stem below ``folder``; a stem includes its subfolders.

    Args:
        rivals: The suffixes of other files in this folder. The longest that fits owns a file.
    """
    rivals, found = list(rivals), {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in sorted(names):
            stem = None if name.startswith(".") else stem_of(name, suffix)
            if stem is None or any(len(stem_of(name, r) or name) < len(stem) for r in rivals):
                continue
            stem, path = normalize("NFC", prefix) + stem, str(Path(parent, name))
            if found.setdefault(stem, path) != path:
                raise InputError(
                    f"{found[stem]} and {path} are both sample '{stem}'. "
                    "Remove one, or put the extension in `suffix`."
                )
    return found


def read_list(path: Path, known: Collection[str], suffixes: Iterable[str]) -> list[str]:
    """The stems of a split list, in order. A line may also be a file's name."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        raise InputError(
            f"There is no split list {path}. Check ECOLAF_DATA_ROOT and the dataset's `ann_file`."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    suffixes, stems = [*suffixes, ""], {}
    for number, line in enumerate(lines, start=1):
        if not (entry := normalize("NFC", line.strip()).replace("\\", "/").removeprefix("./")):
            continue
        readings = [entry, *filter(None, (stem_of(entry, suffix) for suffix in suffixes))]
        stem = next((reading for reading in readings if reading in known), readings[-1])
        if stems.setdefault(stem, number) != number:
            raise InputError(
                f"{path}, line {number}: '{stem}' is also on line {stems[stem]}, "
                "and would count twice. Remove one."
            )
    return list(stems)
