"""From ``--input SENSOR=PATH`` to samples."""

from collections.abc import Sequence
from pathlib import Path

from ..datasets.index import index_folder, stem_of
from ..errors import InputError
from ..modality import Modalities

# The files of each sensor.
Sample = dict[str, list[str]]


def parse_inputs(arguments: Sequence[str]) -> dict[str, list[Path]]:
    given: dict[str, list[Path]] = {}
    for argument in arguments:
        name, _, text = argument.partition("=")
        if not name or not text:
            raise InputError(f"--input takes SENSOR=PATH, as in rgb=a.png; not '{argument}'.")
        if not (path := Path(text).expanduser()).exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
        given.setdefault(name, []).append(path)
    if len({path.is_dir() for paths in given.values() for path in paths}) > 1:
        raise InputError("--input mixes files and folders. Give files alone, or folders alone.")
    return given


def find_samples(
    given: dict[str, list[Path]], modalities: Modalities
) -> tuple[dict[str, Sample], list[str]]:
    """The samples by stem, and a message for each one that lacks a file."""
    modalities.select(given)
    sensors = [sensor for sensor in modalities if sensor.name in given]
    first = given[sensors[0].name][0]
    if first.is_file():
        stem = stem_of(first.name, sensors[0].files[0].suffix) or first.stem
        return {stem: {name: [*map(str, paths)] for name, paths in given.items()}}, []

    folders = [
        (sensor, folder, sensor.files[min(index, len(sensor.files) - 1)].suffix)
        for sensor in sensors
        for index, folder in enumerate(given[sensor.name])
    ]
    indexes = []
    for sensor, folder, suffix in folders:
        rivals = [other for _, shared, other in folders if shared == folder]
        # The training files' suffix applies where these files have it too.
        found = index_folder(folder, suffix, rivals) or index_folder(folder)
        if not found:
            raise InputError(f"{folder} holds no picture, TIFF or .npy for '{sensor.name}'.")
        indexes.append((sensor, folder, found))
    samples, problems = {}, []
    for stem in sorted({stem for *_, found in indexes for stem in found}):
        sample: Sample = {}
        lacking = []
        for sensor, folder, found in indexes:
            if stem in found:
                sample.setdefault(sensor.name, []).append(found[stem])
            elif not sensor.optional:
                lacking.append(f"Sample '{stem}' has no '{sensor.name}' file in {folder}.")
        if lacking:
            problems.append(f"{lacking[0]} Add it, or leave that sensor out of --input.")
        else:
            samples[stem] = sample
    return samples, problems
