"""Setting frames aside from a list, without cutting through a patient or a drive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..sensors.modality import from_settings

# Neighbouring frames often show one scene, so they are dealt in runs.
_RUN = 10


@dataclass(frozen=True)
class Folds:
    """``docs/data.md`` describes each setting."""

    count: int
    keep: tuple[int, ...]
    level: int | None = None


def _folders(stems: Sequence[str], level: int) -> list[str]:
    return ["/".join(stem.split("/")[:-1][:level]) for stem in stems]


def _first_level(stems: Sequence[str]) -> int:
    """The first level at which the subfolders differ, or 0."""
    depth = max((stem.count("/") for stem in stems), default=0)
    return next((n for n in range(1, depth + 1) if len(set(_folders(stems, n))) > 1), 0)


def by_subfolder(stems: Sequence[str], level: int | None = None) -> dict[str, list[str]]:
    """The stems of each subfolder, by default at the first level at which they differ."""
    groups: dict[str, list[str]] = {}
    for stem, folder in zip(stems, _folders(stems, level or _first_level(stems) or 1), strict=True):
        groups.setdefault(folder or ".", []).append(stem)
    return groups


def _groups(stems: Sequence[str], folds: Folds) -> list[int]:
    """For each stem, the number of the group that goes to one fold with it."""
    level = _first_level(stems) if folds.level is None else folds.level
    if level == 0:
        run = max(1, min(_RUN, len(stems) // folds.count))
        return [index // run for index in range(len(stems))]
    folders = _folders(stems, level)
    numbers = {folder: number for number, folder in enumerate(sorted(set(folders)))}
    if len(numbers) < folds.count:
        raise InputError(
            f"`folds` keeps each subfolder whole, and {len(numbers)} ({', '.join(numbers)}) cannot "
            f"fill {folds.count} folds. Lower `count`; or set `level={level + 1}` to deal the "
            "folders inside them, or `level=0` to deal runs of frames."
        )
    return [numbers[folder] for folder in folders]


def keep_folds(stems: Sequence[str], settings: Mapping[str, Any] | None) -> list[str]:
    """Deal the stems into folds, and return those of the folds to keep."""
    if settings is None:
        return list(stems)
    folds = from_settings(Folds, settings, "`folds`")
    if not isinstance(folds.keep, tuple) or not set(folds.keep) <= set(range(folds.count)):
        raise InputError(f"`folds.keep` is a list of numbers from 0 to {folds.count - 1}.")
    pairs = zip(stems, _groups(stems, folds), strict=True)
    return [stem for stem, group in pairs if group % folds.count in folds.keep]
