"""From the patterns on the command line to the samples that have all their files."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from ..errors import InputError
from ..io.index import in_other_formats, index_patterns, pictures_below
from ..sensors.modality import Source

T = TypeVar("T")


class Files(NamedTuple):
    """The ``paths`` of each pattern by stem, and the ``stems`` that can be trained on."""

    sensors: Mapping[str, Sequence[Source]]
    labels: str
    paths: Mapping[str, Mapping[str, str]]
    stems: list[str]

    def of(self, name: str, stem: str) -> list[str]:
        """A sensor's files, or none if it lacks any."""
        found = [self.paths[source.pattern].get(stem, "") for source in self.sensors[name]]
        return found if all(found) else []


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """At most so many, at even steps."""
    return items[:: -(-len(items) // max(most, 1)) or 1]


def parse_source(text: str, option: str) -> Source:
    """``images/*.png[0,1,2]``."""
    pattern, bands = text.replace("\\", "/"), None
    if match := re.fullmatch(r"(.*)\[(\s*\d+\s*(?:,\s*\d+\s*)*)\]", pattern):
        pattern, bands = match[1], tuple(map(int, match[2].split(",")))
    path = PurePosixPath(re.sub(r"\*\*/\*|\*\*|\{split\}", "*", pattern))
    if "*" not in str(path).removesuffix(".*") or path.is_absolute() or ".." in path.parts:
        raise InputError(
            f"{option} takes a path under ROOT with * for the stem, such as 'images/*.png'; not "
            f"'{text}'. Quote it, or the shell will expand the *."
        )
    return Source("", bands=bands, pattern=str(path))


def parse_sensors(arguments: Iterable[str]) -> dict[str, list[Source]]:
    """A name that is given again adds a file to its sensor."""
    sensors: dict[str, list[Source]] = {}
    for argument in arguments:
        name, _, text = argument.partition("=")
        if not text:
            raise InputError(
                f"--sensors takes NAME=PATTERN, such as 'rgb=rgb/*.png'; not '{argument}'."
            )
        sensors.setdefault(name, []).append(parse_source(text, "--sensors"))
    return sensors


def _check_found(root: Path, paths: Mapping[str, Mapping[str, str]]) -> None:
    for pattern in (pattern for pattern, found in paths.items() if not found):
        for problem in in_other_formats(root, pattern).values():
            raise InputError(problem)
        example = next((path for _, path in pictures_below(root)), None)
        seen = (
            f"It has the likes of {Path(example).relative_to(root)}"
            if example
            else "It has no pictures"
        )
        raise InputError(f"No file under {root} fits '{pattern}'. {seen}.")


def find_files(
    root: Path,
    sensors: Mapping[str, Sequence[Source]],
    labels: str,
    optional: Collection[str],
    skip_incomplete: bool,
) -> Files:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the dataset's folder first.")
    patterns = [source.pattern for sources in sensors.values() for source in sources]
    if labels in patterns:
        raise InputError(
            f"'{labels}' is the pattern of the labels and of a sensor. Tell them apart."
        )
    paths = index_patterns(root, [*patterns, labels])
    _check_found(root, paths)
    files = Files(sensors, labels, paths, [])
    for name in sensors:
        if not any(files.of(name, stem) for stem in paths[labels]):
            ours, theirs = (next(iter(paths[p])) for p in (sensors[name][0].pattern, labels))
            raise InputError(
                f"No file of '{name}' has the stem of a label: * stands for the likes of '{ours}' "
                f"in its pattern, and for '{theirs}' in --labels. Spell out the parts that differ."
            )
    for stem in sorted(paths[labels], key=_natural):
        if stem != stem.strip():
            raise InputError(
                f"A list cannot hold the spaces around '{stem}'. Rename {paths[labels][stem]}."
            )
        lacking = [name for name in sensors if not files.of(name, stem)]
        needed = [name for name in lacking if name not in optional or len(lacking) == len(sensors)]
        if not needed:
            files.stems.append(stem)
        elif not skip_incomplete:
            for source in sensors[needed[0]]:
                if problem := in_other_formats(root, source.pattern).get(stem):
                    raise InputError(problem)
            raise InputError(
                f"{paths[labels][stem]} has no '{needed[0]}' file. If some samples lack "
                "that sensor, "
                f"pass --optional {needed[0]}. To leave them out, pass --skip-incomplete."
            )
    return files


def _natural(stem: str) -> str:
    """Frame 9 comes before frame 10, so that a run of frames is one in time."""
    return re.sub(r"\d+", lambda number: number[0].zfill(24), stem)
