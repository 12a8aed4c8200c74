"""One picture of all that a model saw and concluded."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..results import Result, is_disputed, state_of
from ..sensors import Modalities
from .sheet import Key, Tile, sheet
from .tiles import (
    UNLABELLED,
    error_colour,
    error_tile,
    greyed,
    label_tile,
    laid_over,
    sensor_tile,
    thumbnail,
    unit_tile,
)

_EMPTY: Tile = ("", None)


def class_keys(shown: Iterable[np.ndarray], metainfo: Mapping[str, Any]) -> list[Key]:
    """A legend of the classes that occur in some label maps."""
    classes, palette = metainfo["classes"], metainfo["palette"]
    counts = sum(np.bincount(labels.ravel(), minlength=256) for labels in shown)
    found = sorted({min(int(k), len(classes)) for k in np.flatnonzero(counts)})
    names, colours = [*classes, "unlabelled"], [*palette, UNLABELLED]
    return [(names[k], colours[k]) for k in found]


def title_of(result: Result, name: str) -> str:
    """A sensor's name, and anything that is amiss with it."""
    if (state := state_of(result, name)) != "live":
        return f"{name}: {state}"
    down, right = result["sensors"][name].get("offset", (0, 0))
    return f"{name}: shifted by ({down:+.0f}, {right:+.0f})" if down or right else name


def _trust_tile(name: str, own: Mapping[str, np.ndarray]) -> Tile:
    what = "health" if "health" in own else "reliability"
    if what not in own:
        return _EMPTY
    plane = thumbnail(own[what])
    return f"{name}: {what} {plane.mean():.1f}", unit_tile(plane)


def panel(
    modalities: Modalities,
    frames: Mapping[str, np.ndarray],
    result: Result,
    metainfo: Mapping[str, Any],
    truth: np.ndarray | None = None,
) -> np.ndarray:
    """A column for each sensor, one for the fusion, and one for the ``truth`` if there is any.

    Args:
        frames: Thumbnails of the scaled values ``(C, h, w)`` of the sensors that were given.
        metainfo: The ``classes`` and their ``palette``.
    """
    pictures = {s.name: sensor_tile(s, frames[s.name]) for s in modalities if s.name in frames}
    rows = [[(title_of(result, name), pictures.get(name)) for name in modalities.names]]
    if not result["predictions"].ndim:  # a classifier's
        name = metainfo["classes"][int(result["predictions"])]
        return sheet(rows, [(f"{name}, uncertainty {result['uncertainty']:.2f}", (255, 255, 255))])
    greys, shown = {name: greyed(x) for name, x in pictures.items()}, list[np.ndarray]()
    own: dict[str, Any] = {
        n: result["sensors"].get(n, {}) if n in greys else {} for n in modalities.names
    }
    healthy = (
        n for n in greys if "health" not in own[n] or own[n]["health"][::8, ::8].mean() > 0.8
    )
    ground = greys[next(healthy, next(iter(greys)))]

    def labelled(title: str, labels: np.ndarray, under: np.ndarray) -> Tile:
        shown.append(thumbnail(labels))
        return title, laid_over(under, label_tile(shown[-1], metainfo["palette"]))

    rows[0].append(labelled("prediction", result["predictions"], ground))
    alone = [
        labelled(f"{name} alone", maps["predictions"], greys[name])
        if "predictions" in maps
        else _EMPTY
        for name, maps in own.items()
    ]
    trust = [_trust_tile(*pair) for pair in own.items()]
    rows += [row for row in (alone, trust) if any(title for title, _ in row)] or [alone]
    rows[1].append(("uncertainty", unit_tile(thumbnail(result["uncertainty"]))))
    if is_disputed(result) and len(rows) > 2:
        rows[2].append(("disputed: either may be wrong", unit_tile(thumbnail(result["disputed"]))))
    keys: list[Key] = [("0 to 1", unit_tile(np.linspace(0, 1, 80)[None]))]
    if truth is not None:
        rows[0].append(labelled("ground truth", truth, ground))
        colour = error_colour(metainfo["palette"])
        rows[1].append(("errors", error_tile(ground, shown[0], shown[-1], colour)))
        keys.append(("wrong", colour))
    return sheet(rows, [*class_keys(shown, metainfo), *keys])
