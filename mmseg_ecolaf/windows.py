"""Averaging a model's maps over sliding windows. It takes tensors or arrays."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from typing import Any

from .errors import InputError

Span = tuple[int, int]
# ((top, bottom), (left, right))
Window = tuple[Span, Span]
# Each is (N, C, h, w), but for "offset", which is for the whole window.
Maps = dict[str, Any]


def slide_settings(side: int) -> dict[str, Any]:
    """The ``test_cfg`` for square windows that overlap by an eighth."""
    return {"mode": "slide", "crop_size": (side, side), "stride": (max(1, side * 7 // 8),) * 2}


def _spans(length: int, size: int, step: int) -> list[Span]:
    """MMSeg's windows along one axis."""
    if step > size:
        raise InputError("test_cfg.stride exceeds crop_size, which leaves gaps. Lower the stride.")
    last = max(length - size, 0)
    return [(start, min(start + size, length)) for start in (*range(0, last, step), last)]


def _pieces(spans: Sequence[Span]) -> dict[Span, list[Span]]:
    """Each span, cut wherever another begins or ends."""
    cuts = sorted({end for span in spans for end in span})
    return {
        span: list(pairwise(cuts[bisect_left(cuts, span[0]) : bisect_left(cuts, span[1]) + 1]))
        for span in spans
    }


def _in_order(rows: Sequence[Span], columns: Sequence[Span]) -> Iterator[Window]:
    """Row by row. The last row may overlap most of the one before, so those two go together."""
    yield from product(rows[:-2], columns)
    yield from ((row, column) for column in columns for row in rows[-2:])


def _finished(
    compute: Callable[[Window], Maps], rows: Sequence[Span], columns: Sequence[Span]
) -> Iterator[tuple[Window, Maps]]:
    """Each piece's means, as soon as its last window is done. Only overlaps are held meanwhile."""
    down, across = _pieces(rows), _pieces(columns)
    covers = [Counter(p for own in axis.values() for p in own) for axis in (down, across)]
    waiting: dict[Window, tuple[int, Maps]] = {}
    for row, column in _in_order(rows, columns):
        maps = compute((row, column))
        for piece in product(down[row], across[column]):
            cut = (
                slice(a - at[0], b - at[0]) for (a, b), at in zip(piece, (row, column), strict=True)
            )
            index, count = (..., *cut), covers[0][piece[0]] * covers[1][piece[1]]
            done, sums = waiting.pop(piece, (0, {}))
            for name, value in maps.items():
                if name.endswith("labels"):  # they have no mean, so the last window's stand
                    sums[name] = value[index] + 0
                elif done:
                    sums[name] += value[index] / count
                else:
                    sums[name] = value[index] / count if count > 1 else value[index]
            if done + 1 < count:
                waiting[piece] = done + 1, sums
            else:
                yield piece, sums


def slide(
    compute: Callable[[Window], Maps],
    shape: Sequence[int],
    settings: Any,
    empty: Callable[[Any, Sequence[int]], Any],
    finish: Callable[[Maps], Maps] = dict,
) -> Maps:
    """Every map at the frame's ``shape``, in time linear in the pixels.

    Args:
        settings: Has ``crop_size`` and ``stride``.
        empty: Makes an array like the given one, of the given shape.
        finish: Takes the means of a piece, and returns the maps to keep.
    """
    offsets, whole = [], Maps()

    def without_offset(window: Window) -> Maps:
        maps = compute(window)
        offsets.extend([maps.pop("offset")] if "offset" in maps else [])
        return maps

    rows, columns = map(_spans, shape, settings["crop_size"], settings["stride"])
    for piece, means in _finished(without_offset, rows, columns):
        for name, value in finish(means).items():
            if name not in whole:
                whole[name] = empty(value, (*value.shape[:2], *shape))
            whole[name][..., slice(*piece[0]), slice(*piece[1])] = value
    offsets.sort(key=lambda offset: float(abs(offset).sum()))
    return whole | ({"offset": offsets[len(offsets) // 2]} if offsets else {})
