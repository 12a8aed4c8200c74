"""A sensor's settings, from its files and its name."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.decode import Raster, decode
from ..io.sensors import colour_or_grey, is_grey, marked_holes
from ..parallel import in_threads
from ..sensors.modality import Source
from .files import Files

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_SAMPLED_SIDE = 96
# What rasters mark their holes with, where no tag says so.
_SENTINELS = (-9999, -32768, -32767, -99999)
_TOP, _FEW_LEVELS = 65535, 16
_KINDS = {"color": "rgb|colou?r|visible", "depth": "depth", "event": "event"}


def points_somewhere(name: str) -> bool:
    """Whether a mirror would change its values, in a way that the files do not tell."""
    return re.search("normal|flow|aolp|angle|aspect", name.lower()) is not None


def _sampled(path: str, source: Source, name: str) -> tuple[Raster, tuple[int, int]]:
    """A few thousand of a file's pixels, and its height and width."""
    raster = decode(path)
    rows, columns = (max(1, length // _SAMPLED_SIDE) for length in raster.pixels.shape[:2])
    pixels, stored = raster.pixels, raster.pixels.shape[2]
    if source.bands and max(source.bands) >= stored:
        raise InputError(
            f"{path} has {stored} bands, from 0, but '{name}' takes {list(source.bands)}."
        )
    pixels = pixels[..., list(source.bands)] if source.bands else pixels
    sampled = pixels[::rows, ::columns].copy()
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():  # the grid may miss them
        sampled[0, 0] = np.nan
    if (marked := marked_holes(pixels, raster)) is not None:  # those need no setting
        tagged = marked[::rows, ::columns]
        sampled = np.where(tagged, sampled[~tagged][:1].sum(), sampled).astype(sampled.dtype)
    return raster._replace(pixels=sampled, masked=None), (pixels.shape[0], pixels.shape[1])


def _channels(rasters: Sequence[Raster], source: Source, name: str) -> tuple[int, Any]:
    """How many a file gives, and its ``bands`` if that takes any."""
    if source.bands:
        return len(source.bands), list(source.bands)
    widths = set()
    for raster in rasters:
        pixels = raster.pixels
        if raster.alpha and pixels.shape[2] in (2, 4) and pixels.dtype.kind == "u":
            if not np.isin(pixels[..., -1], (0, np.iinfo(pixels.dtype).max)).all():
                raise InputError(
                    f"The last channel of '{source.pattern}' may be transparency or a sensor. Name "
                    f"the bands of '{name}': '{source.pattern}{list(range(pixels.shape[2] - 1))}'."
                )
            pixels = colour_or_grey(pixels)
        widths.add(1 if pixels.shape[2] == 3 and is_grey(pixels) else pixels.shape[2])
    if len(widths) > 1 and widths != {1, 3}:
        raise InputError(
            f"The files of '{name}' have {' or '.join(map(str, sorted(widths)))} "
            "channels. Name the "
            f"bands to take, as in '{source.pattern}[0]'."
        )
    return max(widths), None


def _stands_apart(mark: float, others: np.ndarray) -> bool:
    """Whether a value lies further from all other readings than those lie from each other."""
    return (
        bool(np.abs(others - mark).min() > np.ptp(others)) and len(np.unique(others)) > _FEW_LEVELS
    )


def _hole_marks(measured: np.ndarray, kind: str) -> list[float]:
    """The highest and the lowest value, if they mark holes and are no readings."""
    marks = []
    for end in (np.max, np.min) if measured.size else ():
        mark = float(end(measured))
        others = measured[(measured != mark) & (measured != 0)]
        usual = mark in _SENTINELS or abs(mark) > 1e30 or (kind == "depth" and mark in (0, _TOP))
        repeated = (measured == mark).sum() > 1
        if others.size and (usual or (repeated and _stands_apart(mark, others))):
            marks.append(mark)
            measured = measured[measured != mark]
    return marks + [0] * (kind == "depth" and bool((measured == 0).any()))


def _units(values: np.ndarray, kind: str, name: str) -> dict[str, Any]:
    """``nodata``, and a ``scale`` at about the highest reading, for anything but 8-bit pictures."""
    measured = values[np.isfinite(values)]
    marks = _hole_marks(measured, kind)
    readings = np.abs(measured[~np.isin(measured, marks)])
    highest = float(np.quantile(readings[readings > 0], 0.999)) if readings.any() else 1.0
    scale = float(f"{highest:.2g}")
    # Beside any other `nodata`, the highest 16-bit value is a hole too, if the scale is far below.
    if _TOP in marks and len(marks) > 1:
        marks, scale = [mark for mark in marks if mark != _TOP], min(scale, 32_000)
    if len(marks) > 1 and 0 not in marks:
        raise InputError(
            f"'{name}' holds both {marks[0]:g} and {marks[1]:g}, far from its readings. If they "
            "mark holes, replace one by the other."
        )
    nodata: Sequence[Any] = tuple(marks[:1]) or ["nan"] * (len(measured) < len(values))
    return {"scale": scale, **({"nodata": nodata[0]} if nodata else {})}


def _is_coarser(shape: tuple[int, int], labelled: Collection[tuple[int, ...]]) -> bool:
    """Whether a frame has the proportions of some labels, at two thirds of their size or less."""
    return shape not in labelled and any(
        height >= 1.5 * shape[0] and abs(shape[0] * width / height - shape[1]) <= 1
        for height, width in labelled
    )


def describe_sensor(
    files: Files, name: str, stems: Sequence[str], labelled: Collection[tuple[int, ...]]
) -> dict[str, Any]:
    """All of its settings but ``mean`` and ``std``, from the files of some ``stems``.

    ``labelled`` has the heights and widths of the labels.
    """
    sources, values, types, channels, coarser = [], [], set[str](), 0, False
    for index, source in enumerate(files.sensors[name]):
        paths = (files.of(name, stem)[index] for stem in stems)
        jobs = in_threads(lambda path, source=source: _sampled(path, source, name), paths)  # type: ignore[misc]
        rasters, shapes = zip(*(job.result() for job in jobs), strict=True)
        coarser |= any(_is_coarser(shape, labelled) for shape in shapes)
        width, bands = _channels(rasters, source, name)
        several = len(files.sensors[name]) > 1 and width > 1
        bands = bands or (list(range(width)) if several else None)
        sources.append({"pattern": source.pattern, **({"bands": bands} if bands else {})})
        values += [raster.pixels[..., :width].ravel() for raster in rasters]
        types, channels = types | {raster.pixels.dtype.name for raster in rasters}, channels + width
    kind = next((kind for kind, word in _KINDS.items() if re.search(word, name.lower())), "plain")
    kind = "plain" if kind == "color" and channels != 3 else kind
    settings = {
        "name": name,
        "channels": channels,
        **(sources[0] if len(sources) == 1 else {"files": sources}),
    }
    settings |= {} if kind == "plain" else {"kind": kind}
    settings |= {"enlarge": True} if coarser else {}
    if "uint8" not in types:
        return settings | _units(np.concatenate(values).astype(np.float64), kind, name)
    return settings | (IMAGENET if kind == "color" else {})
