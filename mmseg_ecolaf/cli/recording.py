"""``ecolaf predict`` on a recording: videos, or folders of files that are named by their time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import InputError
from ..files import kept_if_stopped
from ..inference.predictor import Predictor
from ..io.index import in_other_formats, index_folder
from ..io.timing import TOLERANCE, Timeline, are_times, in_time_order
from ..io.video import VIDEOS, Video, video_writer
from ..sensors.staleness import StaleWatch
from ..visualization.overlay import overlay
from .inputs import Given, files_of
from .writer import Writer

# Videos whose rates differ by less than this share count as equal: 30 and 29.97 do not.
_SAME_RATE = 1e-4
_MOST_SHOWN = 10  # a video in other units fails on every frame
# Numbered frames play at this rate in the overlay. Unix time has so many digits, or more.
_NUMBERED_RATE, _TIME_DIGITS = 10, 10

# Each frame's time, and its name with its content.
Frames = Iterable[tuple[float, tuple[str, Any]]]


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
    return len(set(stems)) > 1 and all(map(are_times, stems))


class _Recording:
    """Samples at the times of the first sensor. Another's frame is absent if none is near."""

    def __init__(self, given: Given, predictor: Predictor, tolerance: float) -> None:
        self.tolerance, self.videos = tolerance, list[Video]()
        self.sources = [(n, path) for n in predictor.modalities.select(given) for path in given[n]]
        self.unpaired: dict[Path, list[Any]] = {}  # how many times, and the first
        paths = [path for _, path in self.sources]
        if len({_is_video(path) for path in paths}) > 1:
            raise InputError(
                "--input mixes videos and files, whose clocks differ. Give videos alone, or "
                "folders alone."
            )
        # Whether the files are named by a count, which gives their order and no time.
        self.numbered = False
        self.clock, *others = (
            self._of_videos(predictor) if _is_video(paths[0]) else self._of_folders(paths)
        )
        self.others = [Timeline(own, 0 if self.numbered else tolerance) for own in others]

    def _of_videos(self, predictor: Predictor) -> Iterator[Frames]:
        for name, path in self.sources:
            # A model of 8-bit pictures reads a deeper video as a picture, and any other as values.
            pictures = "uint8" in predictor.description["units"].get(name, {}).get("types", ())
            self.videos.append(video := Video(path, not pictures, len(self.sources) == 1))
            yield ((time, (f"{n:06d}", pixels)) for n, (time, pixels) in enumerate(video))

    def _of_folders(self, paths: Sequence[Path]) -> list[Frames]:
        folders = [index_folder(path) for path in paths]
        for path, files in zip(paths, folders, strict=True):
            if not files or any("/" in stem for stem in files):
                wrong = f"{path} must be a video ({', '.join(VIDEOS)}), or one recording's folder."
                raise InputError(next(iter(in_other_formats(path).values()), wrong))
        stems = {stem for files in folders for stem in files}
        counted = all(stem.isdecimal() and len(stem) < _TIME_DIGITS for stem in stems)
        # Times of an unknown unit hardly ever coincide, and the numbers of frames mostly do.
        self.numbered = counted and 2 * len(set(folders[0]).intersection(*folders)) > min(
            map(len, folders)
        )
        order = (
            {s: n / _NUMBERED_RATE for n, s in enumerate(sorted(stems, key=int))}
            if self.numbered
            else {}
        )
        timed = [
            sorted((order[s], s) for s in own) if order else in_time_order(own) for own in folders
        ]
        for path, own in zip(paths[1:], timed[1:], strict=True):
            timeline = Timeline(own, self.tolerance)
            if not any(timeline.nearest(time) for time, _ in timed[0]):
                raise InputError(
                    f"No frame of {path} is within {self.tolerance:g} s of one of {paths[0]}: they "
                    f"start at '{own[0][1]}' and '{timed[0][0][1]}'. Name them by one clock, or "
                    "raise --pair-within."
                )
        return [
            [(time, (s, files[s])) for time, s in own]
            for files, own in zip(folders, timed, strict=True)
        ]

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


def predict_recording(writer: Writer, given: Given, tolerance: float | None) -> int:
    """Write each frame's results, ``health.csv`` and ``overlay.mp4``; return how many frames."""
    predictor, sensors = writer.predictor, writer.predictor.modalities
    writer.check_outside(inputs := [path for paths in given.values() for path in paths])
    recording = _Recording(given, predictor, TOLERANCE if tolerance is None else tolerance)
    writer.folder.check(video := writer.out / "overlay.mp4")
    writer.claim(inputs, recording=True)
    watch, problems, done, start = StaleWatch(), list[str](), 0, None
    with kept_if_stopped() as files:
        files.enter_context(writer.health.writing(writer.folder))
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
            writer.health.add(stem, outcome.result, None if recording.numbered else time - start)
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
