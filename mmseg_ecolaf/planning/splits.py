"""Which samples train, which calibrate, and which are kept for the test."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets.folds import by_subfolder
from ..errors import InputError
from ..io.index import read_list
from ..io.patterns import ending_of
from .files import Files

_ROLES = {
    "train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
# One fold in so many is set aside. The calibrator needs only a few dozen frames.
_TEST_FOLDS, _VAL_FOLDS, _MOST_VAL, _FEWEST_GROUPS = 6, 10, 48, 3
_SHORTEST_RUN, _LONGEST_RUN = 5, 50
Stems = dict[str, list[str]]
Counts = Mapping[str, np.ndarray]


class Splits(NamedTuple):
    """The ``stems`` of train, val and test, and a sentence on how they came about."""

    stems: Stems
    how: str


def _find_lists(root: Path, folder: Path | None) -> dict[str, Path]:
    if folder is not None:
        paths = [*(folder if folder.is_dir() else root / folder).glob("*.txt")]
    else:
        inner = [own for own in root.iterdir() if re.search("(?i)split|list|set", own.name)]
        paths = [path for own in (root, *inner) for path in own.glob("*.txt")]
        paths += [path for own in inner for path in own.glob("*/*.txt")]
    places: dict[Path, dict[str, Path]] = {}
    for path in sorted(paths):
        if role := _ROLES.get(path.stem.lower()):
            places.setdefault(path.parent, {})[role] = path
    found = [lists for lists in places.values() if "train" in lists]
    if len(found) > 1 or (folder is not None and not found):
        named = " and ".join(str(lists["train"]) for lists in found) or f"no train.txt in {folder}"
        raise InputError(f"There is {named}. Name the folder of the lists to use with --lists.")
    return found[0] if found else {}


def _from_lists(lists: Mapping[str, Path], files: Files, skip_incomplete: bool) -> Stems:
    known, stems = set(files.stems), Stems()
    for role, path in lists.items():
        listed = read_list(path, known, [ending_of(pattern) for pattern in files.paths])
        stems[role] = [stem for stem in listed if stem in known]
        if not stems[role] or (len(stems[role]) < len(listed) and not skip_incomplete):
            lacking = next((stem for stem in listed if stem not in known), "nothing")
            raise InputError(
                f"{path} names '{lacking}', but the samples are the likes of '{files.stems[0]}'. "
                "To leave out what has no files, pass --skip-incomplete. To ignore the lists, pass "
                "--split-by."
            )
    return stems


def _from_folders(stems: Sequence[str]) -> Stems:
    found: Stems = {}
    for stem in stems:
        folders = (_ROLES.get(folder.lower()) for folder in stem.split("/")[:-1])
        found.setdefault(next(filter(None, folders), "train"), []).append(stem)
    return found if "train" in found else {"train": list(stems)}


def _only_two(groups: Stems) -> InputError:
    return InputError(
        f"The samples form only two groups ({' and '.join(groups)}), which cannot fill three "
        "splits. If each may be cut into runs of frames, pass --split-by runs. If folders inside "
        "them are independent, name their level, as in --split-by 2. Or write the lists yourself."
    )


def _by_name(stems: Sequence[str]) -> Stems:
    """Names such as patient07_slice12, by their shortest beginning that makes enough groups."""
    words, two = [re.findall(r".+?(?:[_\-. ]|$)", stem) for stem in stems], None
    for count in range(1, max(map(len, words))):
        groups: Stems = {}
        for stem, own in zip(stems, words, strict=True):
            groups.setdefault("".join(own[: min(count, len(own) - 1)]), []).append(stem)
        if _FEWEST_GROUPS <= len(groups) <= 0.8 * len(stems):
            return groups
        two = groups if len(groups) == 2 else two
    if two:
        raise _only_two(two)
    return {}


def _by_folder(stems: Sequence[str]) -> Stems:
    groups = by_subfolder(stems)
    if len(groups) != 2:
        return groups
    # Two folders, such as healthy and ill, may each hold their own patients. If the folders inside
    # them bear the same names, those are visits or views of what the outer ones are.
    inner = by_subfolder(stems, next(iter(groups)).count("/") + 2)
    if len({name.rpartition("/")[2] for name in inner}) == len(inner) >= _FEWEST_GROUPS:
        return inner
    raise _only_two(groups)


def _groups(stems: Sequence[str], how: str | None) -> tuple[list[list[str]], str]:
    """The samples that must stay together, and a word for them."""
    if how is not None and how != "runs":
        if not how.isdigit() or len(groups := by_subfolder(stems, int(how))) < _FEWEST_GROUPS:
            raise InputError(
                f"--split-by takes 'runs', or a level with three subfolders or more; not '{how}'."
            )
        return list(groups.values()), "whole subfolders"
    if how is None and len(groups := _by_folder(stems)) > 1:
        return list(groups.values()), "whole subfolders"
    if how is None and (groups := _by_name(stems)):
        return list(groups.values()), f"whole groups of names, such as {next(iter(groups))!r}"
    # Neighbours show one scene, so runs are as long as leaves four for each fold.
    shortest = min(_SHORTEST_RUN, len(stems) // _TEST_FOLDS) or 1
    run = min(max(len(stems) // (4 * _VAL_FOLDS), shortest), _LONGEST_RUN)
    runs = [list(stems[start : start + run]) for start in range(0, len(stems), run)]
    return runs, "runs of frames"


def _set_aside(groups: list[list[str]], folds: int, counts: Counts) -> list[str]:
    """Take the fold whose share of every class is nearest to even out of ``groups``."""
    if len(groups) < 2:
        raise InputError("There are too few samples to set any aside. Label at least three.")
    folds = min(folds, len(groups))
    held = np.zeros((folds, len(next(iter(counts.values())))))
    for number, own in enumerate(groups):
        held[number % folds] += sum(counts.get(stem, 0) for stem in own)
    shares = held / held.sum(0).clip(1)
    fold = int(np.square(shares - 1 / folds).sum(1).argmin())
    taken = [stem for own in groups[fold::folds] for stem in own]
    del groups[fold::folds]
    return taken


def _check_apart(stems: Stems, origin: str) -> None:
    seen: dict[str, str] = {}
    for role, own in stems.items():
        for stem in own:
            if seen.setdefault(stem, role) != role:
                raise InputError(
                    f"{origin} put '{stem}' in both {seen[stem]} and {role}, which inflates "
                    "scores. Correct them, or split anew with --split-by."
                )


def decide_splits(
    root: Path, files: Files, counts: Counts, folder: Path | None, how: str | None, skip: bool
) -> Splits:
    """The last three are ``--lists``, ``--split-by`` and ``--skip-incomplete``."""
    lists = {} if how and not folder else _find_lists(root, folder)
    origin = "The lists" if lists else "The folders"
    stems = _from_lists(lists, files, skip) if lists else _from_folders(files.stems)
    said = [f"{origin} give {' and '.join(stems)}."] if lists or len(stems) > 1 else []
    if "val" in stems and set(stems.get("test", stems["val"])) == set(stems["val"]):
        stems["test"] = stems.pop("val")
        said.append("Their val is kept for the test.")
    _check_apart(stems, origin)
    if missing := [role for role in ("test", "val") if role not in stems]:
        groups, word = _groups(stems["train"], how)
        for role in missing:
            size = sum(map(len, groups))
            folds = _TEST_FOLDS if role == "test" else max(_VAL_FOLDS, round(size / _MOST_VAL))
            stems[role] = _set_aside(groups, folds, counts)
        stems["train"] = [stem for own in groups for stem in own]
        said.append(f"Set aside for {' and '.join(missing)}: {word}.")
    return Splits({role: stems[role] for role in ("train", "val", "test")}, " ".join(said))
