"""A sensor's settings, from its files and its name."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.decode import Raster, decode
from ..io.sensors import colour_or_grey, is_grey
from ..parallel import in_threads
from ..sensors.modality import Source
from .files import Files

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_SAMPLED_SIDE = 96
# What rasters mark their holes with, where no tag says so.
_SENTINELS = (-9999, -32768, -32767, -99999)
_KINDS = {"color": "rgb|colou?r|visible", "depth": "depth", "event": "event"}


def points_somewhere(name: str) -> bool:
    """Whether a mirror would change its values, in a way that the files do not tell."""
    return re.search("normal|flow|aolp|angle|aspect", name.lower()) is not None


def _sampled(path: str, source: Source, name: str) -> Raster:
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
    if raster.nodata is not None:  # the file's own holes need no setting
        tagged = np.isclose(sampled, raster.nodata, 1e-6, 0, equal_nan=True)
        sampled = np.where(tagged, sampled[~tagged][:1].sum(), sampled).astype(sampled.dtype)
    return raster._replace(pixels=sampled)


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


def _units(values: np.ndarray, kind: str) -> dict[str, Any]:
    """``nodata``, and a ``scale`` at about the highest reading, for anything but 8-bit pictures."""
    measured = values[np.isfinite(values)]
    lowest, settings = float(measured.min(initial=0)), dict[str, Any]()
    if lowest in _SENTINELS or lowest < -1e30:
        settings["nodata"] = lowest
    elif kind == "depth" and (measured == 0).any():
        settings["nodata"] = 0
    elif len(measured) < len(values):
        settings["nodata"] = "nan"
    readings = np.abs(measured[measured != float(settings.get("nodata", math.nan))])
    highest = float(np.quantile(readings[readings > 0], 0.999)) if readings.any() else 1.0
    return {"scale": float(f"{highest:.2g}"), **settings}


def describe_sensor(files: Files, name: str, stems: Sequence[str]) -> dict[str, Any]:
    """All of its settings but ``mean`` and ``std``, from the files of some ``stems``."""
    sources, values, types, channels = [], [], set[str](), 0
    for index, source in enumerate(files.sensors[name]):
        paths = (files.of(name, stem)[index] for stem in stems)
        jobs = in_threads(lambda path, source=source: _sampled(path, source, name), paths)  # type: ignore[misc]
        rasters = [job.result() for job in jobs]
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
    if "uint8" not in types:
        return settings | _units(np.concatenate(values).astype(np.float64), kind)
    return settings | (IMAGENET if kind == "color" else {})
