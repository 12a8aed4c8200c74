"""Remembering what each sensor's networks answered, by the pixels that they saw."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...sensors.frames import repeated

T = TypeVar("T")
BySensor = Callable[[dict[str, Tensor]], Mapping[str, T]]
_PROBES = 4  # along each axis


class Cache:
    """Remembers nothing. A plain prediction uses this."""

    def by_sensor(self, function: BySensor[T], pixels: Mapping[str, Tensor]) -> dict[str, T]:
        """``function(pixels)``, in which each sensor's answer depends on its own frames alone."""
        return dict(function(dict(pixels)))


def _probe(frames: Tensor) -> Hashable:
    """A few values, which tell most frames apart without reading them whole."""
    rows, columns = (length // _PROBES + 1 for length in frames.shape[2:])
    return frames.shape, *frames[0, :, ::rows, ::columns].flatten().tolist()


def _is_same(first: Tensor, second: Tensor) -> bool:
    same_view = first.data_ptr() == second.data_ptr() and first.stride() == second.stride()
    return same_view or torch.equal(first, second)


def _repeat_all(answer: Any, count: int) -> Any:
    if isinstance(answer, tuple):
        return tuple(_repeat_all(part, count) for part in answer)
    return repeated(answer, count) if isinstance(answer, Tensor) else answer


class AnswerCache(Cache):
    """Keeps each answer beside the frames that it is for, and serves it only for equal frames.

    Its owner must drop it before any weight changes. An answer is a tensor or a tuple of them.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, list[list[Any]]] = {}
        self._earlier: dict[Hashable, list[list[Any]]] = {}

    def next_batch(self) -> None:
        """Forget the batch. Answers to a constant frame, such as a dead sensor's, last one more."""
        constant = {k: [e for e in v if e[0].stride(0) == 0] for k, v in self._entries.items()}
        self._entries, self._earlier = {}, {k: v for k, v in constant.items() if v}

    def _entry(self, function: Hashable, name: str, frames: Tensor) -> list[Any]:
        """``[frames, answer]``, with None for an answer that is yet to be computed."""
        key = (function, name, _probe(frames))
        entries = self._entries.setdefault(key, self._earlier.pop(key, []))
        for entry in entries:
            if (entry[0].stride(0) == 0) == (frames.stride(0) == 0) and _is_same(entry[0], frames):
                entry[0] = frames  # the next lookup then need not compare them
                return entry
        entries.append([frames, None])
        return entries[-1]

    def by_sensor(self, function: BySensor[T], pixels: Mapping[str, Tensor]) -> dict[str, T]:
        constant = {name: len(x) for name, x in pixels.items() if x.stride(0) == 0}
        seen = {name: repeated(x, 1) if name in constant else x for name, x in pixels.items()}
        entries = {name: self._entry(function, name, frames) for name, frames in seen.items()}
        # A constant frame is run once, as an ordinary batch of one.
        new = {
            name: seen[name][0][None] if name in constant else seen[name]
            for name, entry in entries.items()
            if entry[1] is None
        }
        for name, answer in function(new).items() if new else ():
            entries[name][1] = answer
        return {
            name: _repeat_all(answer, constant[name]) if name in constant else answer
            for name, (_, answer) in entries.items()
        }
