"""Setting frames aside from a list, without cutting through a patient, a drive or a frame's copies.

Frames are put in groups, and the groups are dealt into folds in turn.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..errors import InputError
from ..sensors.modality import from_settings

FEWEST_GROUPS = 3
# Neighbouring frames often show one scene, so they are dealt in runs.
_RUN = 10
# A frame and its augmented copies are at most so many. More that are all alike are a slow video.
_MOST_COPIES = 24

Groups = dict[str, list[str]]
Pairs = Collection[tuple[str, str]]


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


def _grouped(stems: Sequence[str], names: Iterable[object]) -> Groups:
    groups: Groups = {}
    for stem, name in zip(stems, names, strict=True):
        groups.setdefault(str(name), []).append(stem)
    return groups


def by_subfolder(stems: Sequence[str], level: int | None = None) -> Groups:
    """The stems of each subfolder, by default at the first level at which they differ."""
    folders = _folders(stems, level or _first_level(stems) or 1)
    return _grouped(stems, (folder or "." for folder in folders))


def by_beginning(stems: Sequence[str]) -> Groups:
    """Names such as patient07_slice12, by their shortest beginning that makes enough groups.

    If none does, the result is that of one which makes two, or else empty.
    """
    words, two = [re.findall(r".+?(?:[_\-. ]|$)", stem) for stem in stems], Groups()
    for count in range(1, max(map(len, words))):
        groups = _grouped(stems, ("".join(own[: min(count, len(own) - 1)]) for own in words))
        if FEWEST_GROUPS <= len(groups) <= 0.8 * len(stems):
            return groups
        two = groups if len(groups) == 2 else two
    return two


def in_runs(stems: Sequence[str], length: int, copies: Pairs = ()) -> Groups:
    """Consecutive stems. Both of a pair of ``copies`` join one run, wherever they stand."""
    families, numbers = DisjointSet(stems), dict[str, int]()
    for pair in copies:
        families.merge(*pair)
    keys = [families[s] if families.subset_size(s) <= _MOST_COPIES else s for s in stems]
    sizes, placed = Counter(keys), 0
    for key in dict.fromkeys(keys):
        numbers[key], placed = placed // length, placed + sizes[key]
    return _grouped(stems, map(numbers.get, keys))


def joined(groups: Groups, copies: Pairs) -> Groups:
    """With any group of which half the frames are copies of another's merged into that one."""
    group_of = {stem: name for name, own in groups.items() for stem in own}
    copied = {(a, group_of[b]) for pair in copies for a, b in (pair, pair[::-1])}
    merged = DisjointSet(groups)
    for (name, other), count in Counter((group_of[s], other) for s, other in copied).items():
        if 2 * count >= len(groups[name]):
            merged.merge(name, other)
    return _grouped(list(group_of), (merged[name] for name in group_of.values()))


def _dealt(groups: Groups, count: int) -> list[list[str]]:
    """The names of the groups in each fold."""
    return [list(groups)[fold::count] for fold in range(min(count, len(groups)))]


def set_aside(
    groups: Groups, share: float, counts: Mapping[str, np.ndarray], spared: Collection[str] = ()
) -> list[str]:
    """Take the fold that is nearest to that ``share`` of every class out of ``groups``.

    Args:
        counts: Samples' pixels by class.
        spared: Stems whose groups must stay.
    """

    def pixels(names: Iterable[str]) -> Any:
        return sum(counts.get(stem, 0) for name in names for stem in groups[name])

    free = {name: own for name, own in groups.items() if not any(s in spared for s in own)}
    if not free or len(groups) < 2:
        return []
    wanted = share * sum(map(len, groups.values()))
    count = max(round(sum(map(len, free.values())) / wanted), 2 if len(free) > 1 else 1)
    whole = np.maximum(pixels(groups), 1)
    fold = min(_dealt(free, count), key=lambda own: np.square(pixels(own) / whole - share).sum())
    return [stem for name in fold for stem in groups.pop(name)]


def keep_folds(stems: Sequence[str], settings: Mapping[str, Any] | None) -> list[str]:
    """The stems that a dataset's ``folds`` keeps."""
    if settings is None:
        return list(stems)
    folds = from_settings(Folds, settings, "`folds`")
    if not isinstance(folds.keep, tuple) or not set(folds.keep) <= set(range(folds.count)):
        raise InputError(f"`folds.keep` is a list of numbers from 0 to {folds.count - 1}.")
    level = _first_level(stems) if folds.level is None else folds.level
    if level == 0:
        groups = in_runs(stems, max(1, min(_RUN, len(stems) // folds.count)))
    else:
        groups = dict(sorted(_grouped(stems, _folders(stems, level)).items()))
    if level and len(groups) < folds.count:
        raise InputError(
            f"`folds` keeps each subfolder whole, and {len(groups)} ({', '.join(groups)}) cannot "
            f"fill {folds.count} folds. Lower `count`; or set `level={level + 1}` to deal the "
            "folders inside them, or `level=0` to deal runs of frames."
        )
    chosen = (own for number, own in enumerate(_dealt(groups, folds.count)) if number in folds.keep)
    kept = {stem for names in chosen for name in names for stem in groups[name]}
    return [stem for stem in stems if stem in kept]
