"""The file of class names that a labelling tool writes beside its masks."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..io.index import split_extension
from ..io.labels import code_of
from ..io.lists import read_lines
from .given_splits import role_of

_FILE = re.compile(
    r"(?i).*(label_?(map|names|colou?rs|list)|^labels|class|palette|legend|\.names$|^meta\b).*"
)
_TEXT, _LARGEST = (".txt", ".csv", ".json", ".names"), 2**20
_MOST_LINES = 1000
_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")
_SETTLE = "Give each class its values, as in --classes road=1 car=2 or 'road=#33ddff'."


class _Entry(NamedTuple):
    name: str
    number: int | None
    colour: int | None


class Legend(NamedTuple):
    """The ``names`` of the labels' values, and the file that they are from."""

    path: Path
    names: dict[int, str]


def _entry(fields: Iterable[Any]) -> _Entry:
    """From a name, and any of a number, three for a colour, or a colour such as #33ddff."""
    texts = [text for text in (str(field).strip() for field in fields) if text]
    numbers = [int(text) for text in texts if re.fullmatch(r"-?\d+", text)]
    colours = [int(text[1:], 16) for text in texts if _COLOUR.fullmatch(text)]
    words = [
        text for text in texts if not (re.fullmatch(r"-?\d+", text) or _COLOUR.fullmatch(text))
    ]
    colours += [code_of(numbers[-3:])] if len(numbers) in (3, 4) else []
    number = numbers[0] if len(numbers) in (1, 4) else None
    return _Entry(" ".join(words), number, colours[0] if colours else None)


def _rows(path: Path) -> Iterator[Iterable[Any]]:
    if path.suffix.lower() != ".json":
        for _, line in read_lines(path):
            if not line.startswith(("# ", "__ignore__")):
                # CVAT's labelmap.txt has two more fields, for parts and actions.
                yield re.split(r'[\s,;:"()\[\]]+', ":".join(line.split(":")[:2]))
        return
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        return
    stored = stored.get("classes", stored) if isinstance(stored, dict) else stored
    if path.stem == "meta" and not isinstance(stored, list):  # only Supervisely's has classes
        return
    pairs = stored.items() if isinstance(stored, dict) else ()
    yield from ([key, *own] if isinstance(own, list) else [key, own] for key, own in pairs)
    for own in stored if isinstance(stored, list) else ():
        keys = ("name", "title", "color", "id")
        yield [own[key] for key in keys if key in own] if isinstance(own, dict) else [own]


def _names(path: Path, found: Collection[int], palette: Mapping[int, int] | None) -> dict[int, str]:
    """By colour, or if the labels are numbers whose colours it lacks, by number or by line."""
    entries = [entry for entry in map(_entry, _rows(path)) if entry.name]
    if len(entries) > _MOST_LINES or any(split_extension(e.name.split()[0])[1] for e in entries):
        return {}  # a list of samples
    # A line without numbers among lines that have them is a table's header.
    entries = [e for e in entries if e[1:] != (None, None)] or entries
    by_colour = {entry.colour: entry.name for entry in entries if entry.colour is not None}
    if palette is None:
        return by_colour
    colours = {value: palette.get(value, code_of([value] * 3)) for value in found}
    if all(colour in by_colour for colour in colours.values()):
        return {value: by_colour[colour] for value, colour in colours.items()}
    return {n if e.number is None else e.number: e.name for n, e in enumerate(entries)}


def _candidates(root: Path, labels: Iterable[str]) -> Iterator[Path]:
    """Those beside the label files, and in the folders from there up to the root."""
    parents = {Path(path).parent for path in labels}
    for folder in sorted(
        {f for own in parents for f in (own, *own.parents) if f.is_relative_to(root)}
    ):
        for path in sorted(p for p in folder.iterdir() if p.suffix.lower() in _TEXT):
            named = _FILE.fullmatch(path.name) and not path.name.startswith(".")
            if named and not role_of(path.stem) and path.stat().st_size < _LARGEST:
                yield path


def _fitted(names: dict[int, str], found: Collection[int]) -> dict[int, str]:
    """A list of names often leaves out the background, and a mask may hold 255 for 1."""
    is_mask = set(found) == {0, 255} and 255 not in names
    if sorted(names) == [*range(len(names))] and len(names) in ((1,) if is_mask else found):
        names = {value + 1: name for value, name in names.items()}
    return names | ({255: names[1]} if is_mask and max(names) == 1 else {})


def find_legend(
    root: Path, labels: Iterable[str], found: Collection[int], palette: Mapping[int, int] | None
) -> Legend | None:
    """The names of the ``found`` values. Files that contradict them or each other are refused.

    Args:
        palette: Any colours that the labels' numbers have; or None if the values are colours.
    """
    read = [Legend(path, _names(path, found, palette)) for path in _candidates(root, labels)]
    if not (read := [legend for legend in read if legend.names]):
        return None
    origins: dict[int, Legend] = {}
    for legend in read:
        for value, name in legend.names.items():
            if (first := origins.setdefault(value, legend)).names[value] != name:
                raise InputError(
                    f"{first.path} calls a value '{first.names[value]}' that {legend.path} calls "
                    f"'{name}'. If each mask numbers its own classes, export them again with one "
                    f"list of names. If not: {_SETTLE}"
                )
    names = {value: own.names[value] for value, own in origins.items()}
    names = {0: "background", **(names if palette is None else _fitted(names, found))}
    if lacking := sorted(set(found) - set(names)):
        shown = f"#{lacking[0]:06x}" if palette is None else lacking[0]
        raise InputError(f"The labels hold {shown}, which {read[0].path} does not name. {_SETTLE}")
    return Legend(read[0].path, names)
