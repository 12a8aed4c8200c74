"""Which values the label files hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..io.labels import MAX_CLASSES, code_of, label_bands, lossless
from ..io.sensors import is_grey
from ..parallel import in_threads

# The census stops at either limit, which takes about twenty seconds.
_MOST_FILES, _MOST_PIXELS, _BORDER_FILES = 20_000, 1.5e9, 200
_GREY = 0x010101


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


def _read(path: str, channel: int | None, borders: bool) -> _File:
    raster = lossless(path, indices=True)
    pixels = label_bands(path, raster, channel)
    coloured = not is_grey(pixels)
    if coloured and (pixels.shape[2] != 3 or pixels.dtype != np.uint8):
        raise InputError(
            f"{path} is no label picture: it has {pixels.shape[2]} {pixels.dtype} bands."
        )
    values = code_of(pixels.astype(np.int32).transpose(2, 0, 1)) if coloured else pixels[..., 0]
    known = values if raster.masked is None else values[~raster.masked]
    known = known if known.dtype.kind != "f" else known[~np.isnan(known)]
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
    # Two files that may mark one foreground by different values.
    mixed: str = ""

    def totals(self) -> Counter[int]:
        totals: Counter[int] = Counter()
        for counts in self.samples.values():
            totals.update(counts)
        return totals


def _greys_are_colours(
    paths: Mapping[str, str], census: Census, others: Mapping[str, _File]
) -> bool:
    """Whether grey files among palette files hold the palette's colours, not its numbers."""
    plain = {stem: counts for stem, counts in census.samples.items() if stem not in others}
    greys, palette = {value for counts in plain.values() for value in counts}, census.palette
    number_of = {colour: number for number, colour in palette.items()}
    as_colours = {value: number_of.get(value * _GREY) for value in greys}
    if not palette or all(number in (value, None) for value, number in as_colours.items()):
        return False
    if None in as_colours.values() or greys <= palette.keys():
        raise InputError(
            f"{paths[next(iter(others))]} has a palette and {paths[next(iter(plain))]} is grey. "
            "A grey value may be the palette's number or its colour. Save all masks in one way."
        )
    return True


def _check_one_foreground(paths: Mapping[str, str], census: Census) -> None:
    """Programs save a mask's foreground as 1 or as 255, and a dataset may hold some of each."""
    kinds = {frozenset(counts) - {0}: stem for stem, counts in census.samples.items()}
    if kinds.keys() - {frozenset()} == {frozenset([1]), frozenset([255])}:
        census.mixed = (
            f"{paths[kinds[frozenset([1])]]} has 1 and {paths[kinds[frozenset([255])]]} has 255"
        )


def take_census(
    paths: Mapping[str, str], stems: Sequence[str], channel: int | None = None
) -> Census:
    """Read the label files in a fixed random order: all of them, up to the limits."""
    order = Random(0).sample(stems, min(len(stems), _MOST_FILES))
    census, others, pixels, borders = Census(), dict[str, _File](), 0, np.zeros(2)
    jobs = in_threads(
        lambda n: _read(paths[order[n]], channel, n < _BORDER_FILES), range(len(order))
    )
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
    census.coloured = census.coloured or _greys_are_colours(paths, census, others)
    for stem, counts in census.samples.items() if census.coloured else ():
        if not (own := others.get(stem)) or not own.coloured:
            colours = Counter[int]()
            for value, count in counts.items():
                colours[own.palette.get(value, 0) if own else value * _GREY] += count
            census.samples[stem] = dict(colours)
    _check_one_foreground(paths, census)
    census.seams = borders[1] / max(borders[0], 1)
    return census
