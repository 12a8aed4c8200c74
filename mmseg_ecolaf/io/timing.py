"""Pairing the frames of sensors that each keep their own time."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from ..errors import InputError

T = TypeVar("T")
# Under half a frame at 25 Hz, in seconds.
TOLERANCE = 0.02


def is_timestamp(stem: str) -> bool:
    """Whether a stem, without its subfolders, is a time in seconds such as 1305031229.528748."""
    return re.fullmatch(r"\d+\.\d+", stem.rpartition("/")[2]) is not None


def in_time_order(files: Mapping[str, str]) -> list[tuple[float, str]]:
    """The stems of ``files``, which maps them to paths, each after its time."""
    for stem in (stem for stem in files if not re.fullmatch(r"(.*/)?\d+(\.\d+)?", stem)):
        raise InputError(
            f"{files[stem]} is not named by a time in seconds, such as 1305031229.528748. "
            "Rename it, or pair the files by name."
        )
    return sorted((float(stem.rpartition("/")[2]), stem) for stem in files)


class Timeline(Generic[T]):
    """One sensor's frames in time order, read one ahead of the time that is asked for."""

    def __init__(self, frames: Iterable[tuple[float, T]], tolerance: float) -> None:
        if not tolerance >= 0:
            raise InputError(f"The tolerance in time is 0 seconds or more, not {tolerance}.")
        self.frames: Iterator[tuple[float, T]] = iter(frames)
        self.tolerance, self.used = tolerance, False
        self.current, self.following = next(self.frames, None), next(self.frames, None)
        # How many frames were passed over, and the time of the first.
        self.skipped, self.first_skipped = 0, 0.0

    def _advance(self) -> None:
        if self.current is not None and not self.used:
            self.first_skipped = self.first_skipped if self.skipped else self.current[0]
            self.skipped += 1
        self.current, self.following, self.used = self.following, next(self.frames, None), False

    def nearest(self, time: float) -> T | None:
        """The frame nearest to ``time``, if it is within the tolerance. Times must not fall."""
        while self.current and self.following and self.current[0] + self.following[0] <= 2 * time:
            self._advance()
        if self.current is None or abs(self.current[0] - time) > self.tolerance:
            return None
        self.used = True
        return self.current[1]

    def finish(self) -> None:
        while self.current is not None:
            self._advance()


def renamed_by_time(
    files: Mapping[str, str], stems: Mapping[str, str], tolerance: float
) -> dict[str, str]:
    """For each of ``stems``, the nearest in time of the ``files`` in the same subfolder."""

    def by_folder(named: Mapping[str, str]) -> dict[str, list[tuple[float, str]]]:
        folders: dict[str, list[tuple[float, str]]] = {}
        for time, stem in in_time_order(named):
            folders.setdefault(stem.rpartition("/")[0], []).append((time, stem))
        return folders

    candidates, paired = by_folder(files), dict[str, str]()
    for folder, wanted in by_folder(stems).items():
        timeline = Timeline(candidates.get(folder, ()), tolerance)
        paired |= {stem: files[found] for time, stem in wanted if (found := timeline.nearest(time))}
    return paired
