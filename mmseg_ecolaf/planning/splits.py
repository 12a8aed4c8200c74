"""Which samples train, which calibrate, and which are kept for the test."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..datasets.copies import Copies
from ..datasets.splitter import (
    FEWEST_GROUPS,
    Groups,
    Pairs,
    by_beginning,
    by_subfolder,
    in_runs,
    joined,
    set_aside,
)
from ..errors import InputError
from .given_splits import Stems

ROLES = ("train", "val", "test")
# The shares that are set aside. The calibrator needs only a few dozen frames.
_TEST_SHARE, _VAL_SHARE, _MOST_VAL = 1 / 6, 1 / 10, 48
_SHORTEST_RUN, _LONGEST_RUN = 5, 50


class Splits(NamedTuple):
    """The ``stems`` of train, val and test, and sentences on how they came about."""

    stems: Stems
    how: list[str]


def _by_folder(stems: Sequence[str]) -> Groups:
    groups = by_subfolder(stems)
    if len(groups) != 2:
        return groups
    # Two folders, such as healthy and ill, may each hold their own patients. If the folders inside
    # them bear the same names, those are visits or views of what the outer ones are.
    inner = by_subfolder(stems, next(iter(groups)).count("/") + 2)
    distinct = len({name.rpartition("/")[2] for name in inner}) == len(inner)
    return inner if distinct and len(inner) >= FEWEST_GROUPS else groups


def _named_after(stems: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs such as 0007 and 0007_crop, which may no longer look alike."""
    known = set(stems)
    beginnings = (
        (stem, stem[: end.start()]) for stem in stems for end in re.finditer("[_. -]", stem)
    )
    return [pair for pair in beginnings if pair[1] in known]


def _groups(stems: Sequence[str], how: str | None, copies: Pairs) -> tuple[Groups, str]:
    """The samples that must stay together, and a word for them."""
    if how not in (None, "runs"):
        if (
            not str(how).isdigit()
            or len(groups := by_subfolder(stems, int(str(how)))) < FEWEST_GROUPS
        ):
            raise InputError(
                f"--split-by takes 'runs', or a level with three subfolders or more; not '{how}'."
            )
        return joined(groups, copies), "whole subfolders"
    for find, word in (
        () if how else ((_by_folder, "subfolders"), (by_beginning, "groups of names"))
    ):
        if len(groups := joined(find(stems) or {"": list(stems)}, copies)) >= FEWEST_GROUPS:
            return groups, f"whole {word}, such as {next(iter(groups))!r}"
        if len(groups) == 2:
            raise InputError(
                f"The samples form only two groups ({' and '.join(groups)}), which cannot fill "
                "three splits. If each may be cut into runs of frames, pass --split-by runs. If "
                "folders inside them are independent, name their level, as in --split-by 2. Or "
                "write the lists yourself."
            )
    # Neighbours show one scene, so runs are as long as leaves four for each fold.
    shortest = min(_SHORTEST_RUN, int(len(stems) * _TEST_SHARE)) or 1
    length = min(max(int(len(stems) * _VAL_SHARE / 4), shortest), _LONGEST_RUN)
    return in_runs(stems, length, copies), "runs of frames"


def _check_apart(stems: Stems, trained: Collection[str]) -> None:
    for first, second in combinations(stems, 2):
        if shared := sorted(set(stems[first]) & set(stems[second])):
            raise InputError(
                f"The lists put '{shared[0]}' in both {first} and {second}, which inflates "
                "scores. Correct them, or split anew with --split-by."
            )
    for role, stem in ((r, s) for r in ROLES[1:] for s in stems.get(r, ()) if s in trained):
        raise InputError(
            f"'{stem}' is in the {role} split, but the checkpoint has trained on it. Move it to "
            "train, or split anew with --split-by."
        )


def _without_copies(stems: Stems, copies: Copies) -> list[str]:
    """Take out of ``stems`` each copy of a frame in a later split, so the test stays as it is."""
    said = []
    for role, later in (("val", ["test"]), ("train", ["val", "test"])):
        found = dict(copies.pairs(stems[role], (stem for own in later for stem in stems[own])))
        if not found:
            continue
        what = "{} frames of {} are copies or near copies of held-out ones, as '{}' is of '{}'"
        what = what.format(len(found), role, *next(iter(found.items())))
        if len(found) >= len(stems[role]) * (1 if role == "val" else 0.5):
            raise InputError(
                f"{what}. Remove the copies, or split anew with --split-by. If the frames only "
                "look alike, pass --keep-copies."
            )
        stems[role] = [stem for stem in stems[role] if stem not in found]
        said.append(f"{what}, and are left out.")
    return said


def decide_splits(
    given: Stems,
    counts: Mapping[str, np.ndarray],
    copies: Copies,
    how: str | None = None,
    trained: Collection[str] = (),
) -> Splits:
    """Complete the ``given`` splits, and check the outcome by the frames' content.

    Args:
        counts: Samples' pixels by class.
        how: ``--split-by``.
        trained: The stems that the starting checkpoint has trained on.
    """
    stems, said = dict(given), []
    if "val" in stems and set(stems.get("test", stems["val"])) == set(stems["val"]):
        stems["test"] = stems.pop("val")
        said.append("The given val is kept for the test.")
    _check_apart(stems, trained)
    if missing := [role for role in ("test", "val") if role not in stems]:
        pool = stems["train"]
        pairs = [*copies.pairs(pool, pool), *_named_after(pool)]
        spared = {
            *trained,
            *(stem for pair in pairs if any(s in trained for s in pair) for stem in pair),
        }
        groups, word = _groups(pool, how, pairs)
        for role in missing:
            size = sum(map(len, groups.values()))
            share = _TEST_SHARE if role == "test" else min(_VAL_SHARE, _MOST_VAL / size)
            stems[role] = set_aside(groups, share, counts, spared)
            if not stems[role]:
                new = " that the checkpoint has not trained on" * bool(trained)
                raise InputError(
                    f"There are too few different samples{new} to set any aside for {role}. Label "
                    "more. If the frames only look alike, pass --keep-copies."
                )
        stems["train"] = [stem for own in groups.values() for stem in own]
        said.append(f"Set aside for {' and '.join(missing)}: {word}.")
    said += _without_copies(stems, copies)
    return Splits({role: stems[role] for role in ROLES}, said)
