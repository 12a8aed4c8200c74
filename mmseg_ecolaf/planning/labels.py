"""Which values the label files hold, and which classes those are."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..io.labels import MAX_CLASSES, code_of, lossless
from ..io.sensors import colour_or_grey, is_grey
from ..parallel import in_threads
from ..sensors.modality import IGNORE

# The census stops at either limit, which takes about twenty seconds.
_MOST_FILES, _MOST_PIXELS, _BORDER_FILES = 20_000, 1.5e9, 200
_GREY = 0x010101
_NAME_THEM = "Say which are classes, as in --classes background=0..127 tumour=128..255."


class _File(NamedTuple):
    # Pixels by number, or by the code of a colour.
    counts: dict[int, int]
    coloured: bool
    # A palette file's colour for each of its numbers.
    palette: dict[int, int]
    # Neighbours that differ: all, and those of which one is 0.
    borders: tuple[int, int]
    shape: tuple[int, ...]
    tags_zero: bool


def _counts(values: np.ndarray) -> dict[int, int]:
    """By runs, since labels seldom change along a row."""
    flat = values.ravel()
    starts = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]) + 1]
    found, where = np.unique(flat[starts], return_inverse=True)
    totals = np.bincount(where, np.diff(starts, append=flat.size))
    return {int(value): int(total) for value, total in zip(found, totals, strict=True)}


def _read(path: str, borders: bool) -> _File:
    raster = lossless(path, indices=True)
    pixels = colour_or_grey(raster.pixels)
    coloured = not is_grey(pixels)
    if coloured and (pixels.shape[2] != 3 or pixels.dtype != np.uint8):
        raise InputError(
            f"{path} is no label picture: it has {pixels.shape[2]} {pixels.dtype} bands."
        )
    values = code_of(pixels.astype(np.int32).transpose(2, 0, 1)) if coloured else pixels[..., 0]
    known = values if values.dtype.kind != "f" else values[~np.isnan(values)]
    if values.dtype.kind == "f" and (known != known.round()).any():
        raise InputError(f"{path} holds fractions. Save each pixel's class as a whole number.")
    counts = _counts(known) if known.size else {}
    counts = {value: n for value, n in counts.items() if value == 0 or value != raster.nodata}
    palette = (
        {}
        if raster.palette is None
        else {k: code_of(raster.palette[k].tolist()) for k in counts if k < len(raster.palette)}
    )
    left, right = (values[:, 1:], values[:, :-1]) if borders else (values[:0], values[:0])
    differ = left != right
    edges = int(differ.sum()), int((differ & ((left == 0) | (right == 0))).sum())
    return _File(counts, coloured, palette, edges, values.shape, raster.nodata == 0)


@dataclass
class Census:
    """The pixels of each value, for the samples that were read. A colour is its code."""

    samples: dict[str, dict[int, int]] = field(default_factory=dict)
    coloured: bool = False
    # Each number's colour, if the files have one palette.
    palette: dict[int, int] = field(default_factory=dict)
    shapes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    # The share of the borders between labels that run along 0.
    seams: float = 0.0
    # Whether a file's nodata tag is 0, which programs also write for a background.
    tags_zero: bool = False

    def totals(self) -> Counter[int]:
        totals: Counter[int] = Counter()
        for counts in self.samples.values():
            totals.update(counts)
        return totals


def take_census(paths: Mapping[str, str], stems: Sequence[str]) -> Census:
    """Read the label files in a fixed random order: all of them, up to the limits."""
    order = Random(0).sample(stems, min(len(stems), _MOST_FILES))
    census, others, pixels, borders = Census(), dict[str, _File](), 0, np.zeros(2)
    jobs = in_threads(lambda n: _read(paths[order[n]], n < _BORDER_FILES), range(len(order)))
    for stem, job in zip(tqdm(order, "Labels", unit="file", disable=None), jobs, strict=False):
        file = job.result()
        if len(file.counts) > 4 * MAX_CLASSES:
            raise InputError(
                f"{paths[stem]} has {len(file.counts)} values, so it is no label picture. "
                "Check --labels."
            )
        census.samples[stem], census.shapes[file.shape] = file.counts, census.shapes[file.shape] + 1
        # A program that saves the smallest palette gives each file its own numbers.
        renumbered = any(census.palette.setdefault(k, c) != c for k, c in file.palette.items())
        census.coloured |= file.coloured or renumbered
        census.tags_zero |= file.tags_zero and 0 in file.counts
        others |= {stem: file} if file.coloured or file.palette else {}
        borders, pixels = borders + file.borders, pixels + file.shape[0] * file.shape[1]
        if pixels > _MOST_PIXELS:
            break
    for stem, counts in census.samples.items() if census.coloured else ():
        if not (own := others.get(stem)) or not own.coloured:
            colours = Counter[int]()
            for value, count in counts.items():
                colours[own.palette.get(value, 0) if own else value * _GREY] += count
            census.samples[stem] = dict(colours)
    census.seams = borders[1] / max(borders[0], 1)
    return census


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


def _named(arguments: Sequence[str], coloured: bool) -> dict[str, list[int]]:
    values: dict[str, list[int]] = {}
    for name, _, text in (argument.rpartition("=") for argument in arguments):
        if not name:
            raise InputError("In --classes, give values to every class or to none.")
        values.setdefault(name, []).extend(_parse_values(text, coloured))
    return values


def decide_classes(census: Census, names: Sequence[str] | None, ignore: str | None) -> Classes:
    """``names`` and ``ignore`` are the options ``--classes`` and ``--ignore``."""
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
