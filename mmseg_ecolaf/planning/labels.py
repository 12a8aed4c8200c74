"""Which classes the values of the label files are."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..io.labels import MAX_CLASSES
from ..sensors.modality import IGNORE
from .census import Census
from .legend import Legend

_NAME_THEM = "Say which are classes, as in --classes background=0..127 tumour=128..255."
# From so many masks on, it is no chance if each holds the numbers from 0 up without a gap.
_MANY_MASKS = 10


class Classes(NamedTuple):
    """Each class's ``values``, those to ``ignore``, and the reasons for any guess."""

    values: dict[str, list[int]]
    ignore: list[int]
    coloured: bool
    reasons: list[str]

    def _shown(self, values: Iterable[int]) -> list[Any]:
        return [tuple(v.to_bytes(3, "big")) if self.coloured else v for v in values]

    def settings(self) -> dict[str, Any]:
        """For the dataset's ``labels``."""
        owners = [k for k, own in enumerate(self.values.values()) for _ in own]
        values = self._shown(value for own in self.values.values() for value in own)
        merged = {"class_of": owners} if len(owners) > len(self.values) else {}
        return {"values": values, **merged, "ignore": self._shown(self.ignore)}

    def palette(self, census: Census) -> list[tuple[int, ...]] | None:
        codes = [
            own[0] if self.coloured else census.palette.get(own[0]) for own in self.values.values()
        ]
        distinct = len(set(codes) - {None}) == len(codes)
        return [tuple(code.to_bytes(3, "big")) for code in codes] if distinct else None  # type: ignore[union-attr]

    def table(self, census: Census) -> list[str]:
        """A line for each class, and one for what is ignored: its values, and its share."""
        totals = census.totals()
        rows = {**self.values, **({"(no label)": self.ignore} if self.ignore else {})}
        shown = {name: [v for v in own if totals[v]] or own for name, own in rows.items()}
        cells = [
            (_listed(own, self.coloured), name, sum(totals[v] for v in own) / totals.total())
            for name, own in shown.items()
        ]
        first, second = (max(len(str(row[column])) for row in cells) for column in (0, 1))
        return [f"  {a:>{first}}  {b:<{second}}  {share:7.2%}" for a, b, share in cells]

    def counts(self, census: Census) -> dict[str, np.ndarray]:
        """Each sample's pixels by class."""
        owner = {value: k for k, own in enumerate(self.values.values()) for value in own}
        rows = np.zeros((len(census.samples), len(self.values) + 1), np.float32)
        for row, counts in zip(rows, census.samples.values(), strict=True):
            for value, count in counts.items():
                row[owner.get(value, -1)] += count
        return dict(zip(census.samples, rows[:, :-1], strict=True))


def _parse_values(text: str, coloured: bool) -> list[int]:
    values: list[int] = []
    for part in (part.strip() for part in text.split(",")):
        if coloured and re.fullmatch(r"#[0-9a-fA-F]{6}", part):
            values.append(int(part[1:], 16))
        elif not coloured and (span := re.fullmatch(r"(-?\d{1,10})(?:\.\.(-?\d{1,10}))?", part)):
            first, last = int(span[1]), int(span[2] or span[1])
            values += range(first, min(last, first + 65535) + 1)
        else:
            form = "colours such as '#ff0000'" if coloured else "numbers such as 1,2 or 128..255"
            raise InputError(
                f"These labels hold {form}; not '{part}'. Correct --classes or --ignore."
            )
    return values


def _listed(values: Sequence[int], coloured: bool) -> str:
    shown = [f"#{value:06x}" if coloured else str(value) for value in values]
    return ", ".join(shown if len(shown) <= 24 else [*shown[:20], "...", shown[-1]])


def _usually_ignored(census: Census, totals: Counter[int], reasons: list[str]) -> list[int]:
    """By the field's conventions. A mask of just 0 and 255, or of -1 and 1, ignores nothing."""
    if census.coloured:
        return []
    if census.tags_zero:
        raise InputError(
            "The label files tag 0 as no data. If it means no label, pass --ignore 0. If it is a "
            "background class, pass --ignore none."
        )
    if census.mixed:
        raise InputError(
            f"{census.mixed}, and no mask has both. If they are one class, pass --classes "
            "background=0 foreground=1,255. If 255 means no label, pass --ignore 255."
        )
    ordinary = [value for value in totals if 0 <= value != IGNORE]
    ignored = [value for value in sorted(totals) if value not in ordinary and len(ordinary) > 1]
    if IGNORE in ignored and max(ordinary) > 2 * len(ordinary) + 8:
        raise InputError(
            f"The labels hold {_listed(sorted(totals), False)}, so 255 may be a class or mean no "
            "label. Pass --ignore none or --ignore 255."
        )
    share = totals[0] / totals.total()
    # A background is most of the picture. A 0 that is little of it, yet lies between the classes
    # nearly everywhere, is the gap that the labellers left.
    if len(ordinary) > 4 and census.seams > 0.7 and share < 0.5:
        if share > 0.3:
            raise InputError(
                f"Label 0 has {share:.0%} of the pixels, and surrounds the other classes. If it is "
                f"a background class, pass --ignore {','.join(map(str, ignored)) or 'none'}. If it "
                f"means no label, pass --ignore {','.join(map(str, [0, *ignored]))}."
            )
        reasons.append(
            f"0 is {share:.0%} of the pixels but {census.seams:.0%} of the borders, like gaps."
        )
        ignored.insert(0, 0)
    if ignored:
        reasons.append(
            f"Taken for no label: {_listed(ignored, False)}. To change that, pass --ignore."
        )
    return ignored


def _default_names(found: Sequence[int], totals: Counter[int], coloured: bool) -> list[str]:
    names = [f"#{value:06x}" if coloured else f"class_{value}" for value in found]
    if 2 * totals[found[0]] > sum(totals[value] for value in found):
        names[0], names[1] = "background", "foreground" if len(found) == 2 else names[1]
    return names


def _check_not_blended(found: Sequence[int], totals: Counter[int], coloured: bool) -> None:
    """Masks that were resized or smoothed have a few common values, and many rare ones between."""
    common = sum(count for _, count in totals.most_common(len(found) // 4))
    numbered = not coloured and found[-1] - found[0] < 1.5 * len(found) and len(found) < 200
    blended = len(found) > 40 and not numbered and common > 0.97 * totals.total()
    if blended or len(found) > MAX_CLASSES:
        raise InputError(
            f"The labels hold {len(found)} values ({_listed(found, coloured)}), as "
            "blended edges or "
            f"instance numbers would. {_NAME_THEM}"
        )


def _check_not_counted(census: Census, found: Sequence[int]) -> None:
    """Masks of instances, or that each number their own classes, count 1, 2, 3 in every frame."""
    held = [sorted(counts.keys() & set(found)) for counts in census.samples.values()]
    counting = all(own == list(found[: len(own)]) for own in held)
    if counting and len(held) >= _MANY_MASKS and len(set(map(len, held))) > 2 and len(found) > 3:
        raise InputError(
            f"Every mask counts from {found[0]} without a gap, up to at most {found[-1]}, as if it "
            "numbered its own objects. If those are of one class, pass --classes background="
            f"{found[0]} thing={found[1]}..{found[-1]}. If a number is the same class in every "
            "mask, name them with --classes."
        )


def _by_legend(
    legend: Legend, found: Sequence[int], names: Sequence[str] | None
) -> dict[str, list[int]]:
    """In the order of any given ``names``. Other names than the legend's replace those."""
    values: dict[str, list[int]] = {}
    for value in found:
        values.setdefault(legend.names[value], []).append(value)
    known = {name: value for value, name in legend.names.items()}
    if names and set(values) <= set(names) <= set(known):
        return {name: values.get(name, [known[name]]) for name in names}
    if names and set(names) & set(known) - {"background"}:
        raise InputError(
            f"{legend.path} names the labels {', '.join(values)}, and --classes differs. Use "
            "those names, or give each of yours its values: NAME=VALUES."
        )
    return {} if names else values


def _named(arguments: Sequence[str], coloured: bool) -> dict[str, list[int]]:
    values: dict[str, list[int]] = {}
    for name, _, text in (argument.rpartition("=") for argument in arguments):
        if not name:
            raise InputError("In --classes, give values to every class or to none.")
        values.setdefault(name, []).extend(_parse_values(text, coloured))
    return values


def decide_classes(
    census: Census,
    names: Sequence[str] | None,
    ignore: str | None,
    legend_for: Callable[[Collection[int]], Legend | None],
) -> Classes:
    """``names`` and ``ignore`` are the options ``--classes`` and ``--ignore``.

    ``legend_for`` finds the names that the dataset itself gives to some values.
    """
    totals, coloured, reasons = census.totals(), census.coloured, list[str]()
    values = _named(names, coloured) if names and any("=" in name for name in names) else {}
    claimed = [value for own in values.values() for value in own]
    if ignore is not None:
        ignored = [] if ignore == "none" else _parse_values(ignore, coloured)
    elif values:
        ignored = [IGNORE] if not coloured and IGNORE in totals.keys() - claimed else []
    elif names and len(names) == len(totals):
        ignored = []
    else:
        _check_not_blended(sorted(totals), totals, coloured)
        ignored = _usually_ignored(census, totals, reasons)
    found = sorted(totals.keys() - ignored)
    if len(values or found) < 2:
        raise InputError(
            f"The labels hold only {_listed(found, coloured) or 'what is ignored'}. Check "
            "--labels and --ignore."
        )
    if values and (left := sorted(set(found) - set(claimed))):
        raise InputError(
            f"The labels also hold {_listed(left, coloured)}. Add that to --classes or to --ignore."
        )
    if len({*claimed, *ignored}) < len(claimed) + len(set(ignored)):
        raise InputError("--classes and --ignore name a value twice. Give each to one class.")
    if not values:
        _check_not_blended(found, totals, coloured)
    if (
        not values
        and (legend := legend_for(found))
        and (values := _by_legend(legend, found, names))
    ):
        reasons.append(f"The classes' names are from {legend.path}.")
    if not values:
        if not names and not coloured:
            _check_not_counted(census, found)
        names = names or _default_names(found, totals, coloured)
        if not len(names) == len(set(names)) == len(found):
            raise InputError(
                f"The labels have {len(found)} classes ({_listed(found, coloured)}), but --classes "
                f"has {len(set(names))} names. Name each, or give each its values: NAME=VALUES."
            )
        values = {name: [value] for name, value in zip(names, found, strict=True)}
    # The commonest of a class's values is the one that `predict --labels values` writes.
    values = {name: sorted(own, key=lambda value: -totals[value]) for name, own in values.items()}
    return Classes(values, ignored, coloured, reasons)
