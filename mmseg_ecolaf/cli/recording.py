"""``ecolaf predict`` on a recording: videos, or folders of files that are named by their time."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import InputError
from ..io.index import index_folder
from ..io.timing import TOLERANCE, Timeline, in_time_order, is_timestamp
from ..io.video import VIDEOS, Video, video_writer
from ..results import Result, state_of
from ..sensors.staleness import StaleWatch
from ..visualization.overlay import overlay
from .inputs import Given, files_of
from .writer import Writer

# Videos whose rates differ by less than this share count as equal: 30 and 29.97 do not.
_SAME_RATE = 1e-4
_MOST_SHOWN = 10  # a video in other units fails on every frame


def _is_video(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in VIDEOS


def is_recording(given: Given) -> bool:
    """Whether the inputs are videos, or folders of timestamps that do not match by name."""
    paths = [path for own in given.values() for path in own]
    if any(map(_is_video, paths)):
        return True
    try:
        stems = [frozenset(index_folder(path)) for path in paths if path.is_dir()]
    except InputError:  # matching by name will say what is wrong
        return False
    return len(set(stems)) > 1 and all(own and all(map(is_timestamp, own)) for own in stems)


class _Recording:
    """Samples at the times of the first sensor. Another's frame is absent if none is near."""

    def __init__(self, given: Given, names: Iterable[str], tolerance: float) -> None:
        self.tolerance, self.videos = tolerance, list[Video]()
        self.sources = [(name, path) for name in names for path in given[name]]
        self.unpaired: dict[Path, list[Any]] = {}  # how many times, and the first
        if len({_is_video(path) for _, path in self.sources}) > 1:
            raise InputError(
                "--input mixes videos and files, whose clocks differ. Give videos alone, or "
                "folders alone."
            )
        self.clock, *others = (self._frames(path) for _, path in self.sources)
        self.others = [Timeline(frames, tolerance) for frames in others]

    def _frames(self, path: Path) -> Iterable[tuple[float, tuple[str, Any]]]:
        """Each frame's time, name and content."""
        if _is_video(path):
            self.videos.append(video := Video(path))
            return ((time, (f"{n:06d}", pixels)) for n, (time, pixels) in enumerate(video))
        files = index_folder(path)
        if not files or any("/" in stem for stem in files):
            raise InputError(f"{path} must be a video, or a folder with one recording's files.")
        return [(time, (stem, files[stem])) for time, stem in in_time_order(files)]

    def __iter__(self) -> Iterator[tuple[float, str, dict[str, Any]]]:
        for time, first in self.clock:
            found = [first, *(timeline.nearest(time) for timeline in self.others)]
            sample: dict[str, list[Any]] = {}
            for (name, path), frame in zip(self.sources, found, strict=True):
                sample.setdefault(name, []).append(frame)
                if frame is None:
                    self.unpaired.setdefault(path, [0, first[0]])[0] += 1
            whole = {
                name: [own for _, own in parts] for name, parts in sample.items() if all(parts)
            }
            yield time, first[0], whole

    def remarks(self) -> Iterator[str]:
        """Once it is over: every frame without a partner, and videos that differ."""
        within = f"within {self.tolerance:g} s"
        for path, (count, stem) in self.unpaired.items():
            yield f"{count} frames, from '{stem}' on, have no partner in {path} {within}."
        for (_, path), timeline in zip(self.sources[1:], self.others, strict=True):
            timeline.finish()
            if timeline.skipped:
                first = f"{timeline.first_skipped:.3f} s"
                yield f"{timeline.skipped} frames of {path}, from {first} on, were not used."
        for video in self.videos[1:]:
            clock = self.videos[0]
            if video.count != clock.count or abs(video.rate - clock.rate) > _SAME_RATE * clock.rate:
                yield (
                    f"{video.path} has {video.count} frames at {video.rate:g} a second, but "
                    f"{clock.path} has {clock.count} at {clock.rate:g}."
                )


def _row(result: Result, names: Iterable[str]) -> dict[str, Any]:
    """A frame's cells in ``health.csv``. What the model does not measure stays empty."""
    row: dict[str, Any] = {}
    for name in names:
        own = result["sensors"].get(name, {})
        row[f"{name}_state"] = state_of(result, name)
        row[f"{name}_health"] = f"{own['health'].mean():.4f}" if "health" in own else None
    for name in names:
        offset = result["sensors"].get(name, {}).get("offset")
        for axis, letter in enumerate("yx"):
            row[f"{name}_d{letter}"] = None if offset is None else f"{offset[axis] + 0:g}"
    return row | {"disputed": f"{result['disputed'].mean():.4f}" if "disputed" in result else None}


def predict_recording(writer: Writer, given: Given, tolerance: float | None) -> int:
    """Write each frame's results, ``health.csv`` and ``overlay.mp4``; return how many frames."""
    predictor, sensors = writer.predictor, writer.predictor.modalities
    writer.check_outside(path for paths in given.values() for path in paths)
    tolerance = TOLERANCE if tolerance is None else tolerance
    recording = _Recording(given, sensors.select(given), tolerance)
    watch, problems, done, start = StaleWatch(), list[str](), 0, None
    with ExitStack() as files:
        scratch = files.enter_context(writer.folder.writing(writer.out / "health.csv"))
        table = csv.writer(files.enter_context(scratch.open("w", newline="", encoding="utf-8")))
        table.writerow(["frame", "seconds", *_row({"sensors": {}}, sensors.names)])
        writer.folder.check(video := writer.out / "overlay.mp4")
        for time, stem, frames in tqdm(recording, unit="frame", disable=None):
            try:
                loaded = predictor.load(frames)._replace(name=stem)
                outcome = predictor.run_in_stream(loaded, writer.wanted, watch)
                writer((stem, outcome, files_of(frames)))
            except InputError as error:
                problems.append(f"Frame '{stem}': {error}")
                continue
            if start is None and predictor.segments:  # a classifier has no labels to lay over it
                scratch = files.enter_context(writer.folder.writing(video))
                add_picture = files.enter_context(video_writer(scratch))
            start, done = time if start is None else start, done + 1
            cells = _row(outcome.result, sensors.names).values()
            table.writerow([stem, f"{time - start:.3f}", *cells])
            if predictor.segments:
                palette = predictor.description["palette"]
                add_picture(time - start, overlay(sensors, loaded.image, outcome.result, palette))
    for remark in recording.remarks():
        print(remark)
    problems += [video.problem for video in recording.videos if video.problem]
    if problems:
        shown = [*problems[:_MOST_SHOWN], *problems[_MOST_SHOWN:][-1:]]
        summary = f"{len(problems)} problems; the results of {done} frames are in {writer.out}."
        raise InputError("\n".join([*shown, summary]))
    return done
