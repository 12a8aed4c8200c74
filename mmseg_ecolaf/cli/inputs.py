"""From ``--input SENSOR=PATH`` to samples."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.index import (
    ending_of,
    in_other_formats,
    index_folder,
    index_patterns,
    pictures_below,
    split_extension,
    stem_of,
)
from ..sensors.modality import Modalities, Source

# The files of each sensor.
Sample = dict[str, list[str]]
# The files, folders or videos that were named for each sensor.
Given = Mapping[str, list[Path]]


def files_of(sample: Mapping[str, Sequence[Any]]) -> list[str]:
    return [file for files in sample.values() for file in files if isinstance(file, str)]


def parse_inputs(arguments: Sequence[str]) -> dict[str, list[Path]]:
    given: dict[str, list[Path]] = {}
    for argument in arguments:
        name, _, text = argument.partition("=")
        if not name or not text:
            raise InputError(f"--input takes SENSOR=PATH, as in rgb=a.png; not '{argument}'.")
        if not (path := Path(text).expanduser()).exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
        given.setdefault(name, []).append(path)
    return given


def _name_the_rest(indexes: Sequence[tuple[Path, dict[str, str]]]) -> None:
    """Say which pictures are left out because they have another suffix."""
    taken = {path for _, found in indexes for path in found.values()}
    for folder in dict.fromkeys(folder for folder, _ in indexes):
        if rest := [path for _, path in pictures_below(folder) if path not in taken]:
            print(f"Left out {len(rest)} files that are not named as frames, such as {rest[0]}")


def _suffix(source: Source) -> str:
    return source.suffix or ending_of(source.pattern.removesuffix(".*"))


def _named_as_in_training(folder: Path, source: Source, rivals: Sequence[str]) -> dict[str, str]:
    """By as much of the source's pattern as lies below ``folder``, if it is more than a suffix."""
    parts = split_extension(source.pattern.removesuffix(".*"))[0].split("/")
    for tail in ("/".join(parts[start:]) for start in range(len(parts))):
        if "*" in tail and tail != f"*{ending_of(tail)}":
            others = [f"{tail.rpartition('*')[0]}*{rival}" for rival in rivals]
            if found := index_patterns(folder, [tail], others)[tail]:
                return found
    return {}


def find_samples(
    given: Given, modalities: Modalities, description: Mapping[str, Any]
) -> tuple[dict[str, Sample], dict[str, str]]:
    """The samples by stem, and a message for each one that lacks a file."""
    modalities.select(given)
    if len({path.is_dir() for paths in given.values() for path in paths}) > 1:
        raise InputError("--input mixes files and folders. Give files alone, or folders alone.")
    sensors = [sensor for sensor in modalities if sensor.name in given]
    first = given[sensors[0].name][0]
    if first.is_file():
        stem = stem_of(first.name, _suffix(sensors[0].files[0])) or first.stem
        return {stem: {name: [*map(str, paths)] for name, paths in given.items()}}, {}

    # New frames may be of another file type than those of training.
    suffixes = {f: split_extension(_suffix(f))[0] for sensor in modalities for f in sensor.files}
    labels = (split_extension(suffix)[0] for suffix in description["label_suffixes"])
    rivals = [*suffixes.values(), *labels]
    indexes = []
    for sensor in sensors:
        for index, folder in enumerate(given[sensor.name]):
            source = sensor.files[min(index, len(sensor.files) - 1)]
            # The training files' names apply where these files have them too.
            found = _named_as_in_training(folder, source, rivals)
            found = found or index_folder(folder, suffixes[source], rivals)
            found = found or index_folder(folder, "", rivals)
            if not found:
                empty = f"{folder} holds no picture, TIFF or .npy for '{sensor.name}'."
                raise InputError(next(iter(in_other_formats(folder).values()), empty))
            indexes.append((sensor, folder, found))
    _name_the_rest([(folder, found) for _, folder, found in indexes])
    samples, problems = {}, {}
    for stem in sorted({stem for *_, found in indexes for stem in found}):
        sample: Sample = {}
        lacking = []
        for sensor, folder, found in indexes:
            if stem in found:
                sample.setdefault(sensor.name, []).append(found[stem])
            elif not sensor.optional:
                lacking.append(f"Sample '{stem}' has no '{sensor.name}' file in {folder}.")
        if lacking:
            problems[stem] = f"{lacking[0]} Add it, or leave that sensor out of --input."
        else:
            samples[stem] = sample
    return samples, problems
