"""Pairing the frames of sensors that each keep their own time."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from ..errors import InputError

T = TypeVar("T")
# Under half a frame at 25 Hz, in seconds.
TOLERANCE = 0.02
# Since 2001, Unix time has ten digits of seconds. A fraction follows, or 3, 6 or 9 more digits.
_UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9}|2[0-4]\d{8})(?:\.(\d+)|[_-]?((?:\d{3}){1,3}))?(?!\d)")
_SECONDS = re.compile(r"\D*?(\d+)\.(\d+)\D*")
# Fewer than so many decimals are as likely to number a part, as in 2.1 and 2.10.
_FEWEST_DECIMALS, _NANOSECONDS = 3, 9


def _digits(stem: str) -> tuple[str, str] | None:
    """The digits of the whole seconds in a name, and those of the fraction."""
    name = stem.rpartition("/")[2]
    if len(found := _UNIX_TIME.findall(name)) == 1:
        return found[0][0], found[0][1] or found[0][2]
    return (match[1], match[2]) if (match := _SECONDS.fullmatch(name)) else None


def are_times(stems: Iterable[str]) -> bool:
    """Whether the names can hardly be anything but times."""
    found = [*map(_digits, stems)]
    parts = [own for own in found if own is not None]
    precise = any(len(fraction) >= _FEWEST_DECIMALS for _, fraction in parts)
    return precise and len(parts) == len(found)


def in_time_order(files: Mapping[str, str]) -> list[tuple[float, str]]:
    """The stems of ``files``, which maps them to paths, each after its time in seconds."""
    times, decimals = [], set[int]()
    for stem, path in files.items():
        if (parts := _digits(stem)) is None:
            raise InputError(
                f"{path} is not named by a time: seconds as in 12.528, or Unix time in seconds, "
                "milli-, micro- or nanoseconds. Rename it, or pair the files by name."
            )
        times.append((float(".".join(parts)), stem))
        if len(decimals := decimals | {len(parts[1])}) > 1 and max(decimals) == _NANOSECONDS:
            raise InputError(
                f"{path} and its neighbours differ in their number of decimals, so those may be "
                "nanoseconds without their leading zeros. Rename the files with nine decimals."
            )
    return sorted(times)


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
