"""Text files that list samples."""

from collections.abc import Collection, Iterable
from pathlib import Path
from unicodedata import normalize

from ..errors import InputError
from .index import stem_of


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
