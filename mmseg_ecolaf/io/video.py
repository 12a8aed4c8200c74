"""Reading and writing videos, a frame at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from ..errors import InputError
from .decode import check_header

VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm")
_TICK = Fraction(1, 1000)


class Video:
    """Iterating gives each frame's time in seconds from the start, and its pixels.

    If the file breaks off, iteration ends there and ``problem`` says so.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.count, self.problem = path, 0, ""
        try:
            with path.open("rb") as file, av.open(file, "r") as container:
                stream = container.streams.video[0]
                check_header(path, (stream.height, stream.width))
                self.rate = float(stream.average_rate or stream.guessed_rate or 0)
                alone = len(container.streams) == 1  # sound may run on after the pictures
                seconds = (container.duration or 0) / av.time_base if alone else 0
                self.stated_frames, self.stated_seconds = stream.frames, seconds
        except (av.FFmpegError, IndexError) as error:
            raise InputError(
                f"{path} is truncated, or is no video ({error}). Copy it again."
            ) from None

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        start, time, failed = None, 0.0, False
        with self.path.open("rb") as file, av.open(file, "r") as container:
            try:
                for frame in container.decode(video=0):
                    if frame.rotation:
                        raise InputError(
                            f"{self.path} carries a rotation, so the other sensors may line up "
                            "with either orientation. Encode it again, with the rotation applied."
                        )
                    # A raw stream, such as a camera's .h264, has no times.
                    stamp = self.count / (self.rate or 1) if frame.time is None else frame.time
                    start = stamp if start is None else start
                    time, self.count = stamp - start, self.count + 1
                    deep = frame.format.components[0].bits > 8
                    grey = len(frame.format.components) == 1 and not frame.format.has_palette
                    form = [["rgb24", "rgb48le"], ["gray", "gray16le"]][grey][deep]
                    yield time, frame.to_ndarray(format=form)
            except av.FFmpegError:
                failed = True
        lasted = time + 2 / (self.rate or 1)
        if failed or self.count < self.stated_frames - 1 or lasted < self.stated_seconds:
            self.problem = (
                f"{self.path} is truncated or damaged: it breaks off after {self.count} frames. "
                "Copy it again."
            )


@contextmanager
def video_writer(path: Path) -> Iterator[Callable[[float, np.ndarray], None]]:
    """Yield the function that adds an RGB picture at a time, in seconds from the start."""
    with av.open(path, "w", format="mp4") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.pix_fmt, stream.codec_context.time_base, last = "yuv420p", _TICK, -1

        def add(time: float, picture: np.ndarray) -> None:
            nonlocal last
            if last < 0:  # H.264 needs even sides
                stream.height, stream.width = (n + n % 2 for n in picture.shape[:2])
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            last = max(round(time / _TICK), last + 1)
            frame.pts, frame.time_base = last, _TICK
            container.mux(stream.encode(frame))

        yield add
        if last >= 0:
            container.mux(stream.encode())
