"""``ecolaf predict`` on a recording: videos, or folders of files that are named by their time."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..datasets.io.index import index_folder
from ..datasets.io.timing import TOLERANCE, Timeline, in_time_order, is_timestamp
from ..datasets.io.video import VIDEOS, Video, video_writer
from ..errors import InputError
from ..models.robust.staleness import StaleWatch
from ..models.utils.maps import stored
from ..visualization.overlay import overlay
from .writer import Writer

Given = Mapping[str, list[Path]]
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


def _states(writer: Writer, sample: Any) -> dict[str, tuple[str, float | None]]:
    """Each sensor's state, and its mean health if the model has gates."""
    health, states = stored(sample).get("health"), {}
    for index, name in enumerate(writer.inferencer.model.modalities.names):
        state = "absent" if name in sample.missing_modalities else "live"
        level = None if health is None else float(health[index].mean())
        states[name] = ("stale", 0.0) if name in sample.stale else (state, level)
    return states


def _picture(writer: Writer, packed: Any, sample: Any, states: Mapping[str, Any]) -> Any:
    model = writer.inferencer.model
    sensor = next((s for s in model.modalities if states[s.name][0] == "live"), model.modalities[0])
    frame = model.data_preprocessor.normalize(packed["inputs"].to(writer.inferencer.device))
    caption = "   ".join(
        f"{name}: {state if state != 'live' or level is None else f'health {level:.2f}'}"
        for name, (state, level) in states.items()
    )
    labels, palette = model.labels_of(sample), writer.inferencer.cfg.palette
    return overlay(sensor, frame[model.modalities.span(sensor)], labels, palette, caption)


def predict_recording(writer: Writer, given: Given, tolerance: float | None) -> int:
    """Write each frame's results, ``health.csv`` and ``overlay.mp4``; return how many frames."""
    inferencer, model = writer.inferencer, writer.inferencer.model
    writer.check_outside(path for paths in given.values() for path in paths)
    names = model.modalities.select(given)
    recording = _Recording(given, names, TOLERANCE if tolerance is None else tolerance)
    watch, problems, done, start = StaleWatch(), list[str](), 0, None
    with ExitStack() as files:
        scratch = files.enter_context(writer.folder.writing(writer.out / "health.csv"))
        table = csv.writer(files.enter_context(scratch.open("w", newline="", encoding="utf-8")))
        columns = [f"{n}_{what}" for n in model.modalities.names for what in ("state", "health")]
        table.writerow(["frame", "seconds", *columns])
        writer.folder.check(video := writer.out / "overlay.mp4")
        for time, stem, frames in tqdm(recording, unit="frame", disable=None):
            try:
                packed = inferencer.pipeline(frames)
                batch = inferencer.collate_fn([packed])
                outcome = inferencer.forward(batch, writer.wanted["panel"], watch)[0]
                writer((stem, outcome))
            except InputError as error:
                problems.append(f"Frame '{stem}': {error}")
                continue
            if start is None and model.ANY_SIZE:  # a classifier has no labels to lay over it
                scratch = files.enter_context(writer.folder.writing(video))
                add_picture = files.enter_context(video_writer(scratch))
            start, done = time if start is None else start, done + 1
            states = _states(writer, outcome[0])
            cells = [c for s, level in states.values() for c in (s, level and round(level, 4))]
            table.writerow([stem, f"{time - start:.3f}", *cells])
            if model.ANY_SIZE:
                add_picture(time - start, _picture(writer, packed, outcome[0], states))
    for remark in recording.remarks():
        print(remark)
    problems += [video.problem for video in recording.videos if video.problem]
    if problems:
        shown = [*problems[:_MOST_SHOWN], *problems[_MOST_SHOWN:][-1:]]
        summary = f"{len(problems)} problems; the results of {done} frames are in {writer.out}."
        raise InputError("\n".join([*shown, summary]))
    return done
