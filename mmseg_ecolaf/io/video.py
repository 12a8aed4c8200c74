"""Reading and writing videos, a frame at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from ..errors import InputError
from .decode import check_header

VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm")
_TICK = Fraction(1, 1000)
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_BOXES = (b"ftyp", b"free", b"skip", b"wide", b"uuid", b"sidx", b"moov", b"moof", b"mdat")


def _stated_length(file: BinaryIO) -> int:
    """How many bytes an AVI, Matroska or MP4 file says that it has, or 0.

    Its count of frames and its duration cannot tell a whole file from a truncated one: both
    include frames that were dropped, or that an edit list hides.
    """
    head, start, end = file.read(64), 0, 0
    if head.startswith(_MATROSKA) and (at := head.find(_SEGMENT) + 4) > 4:
        width = 9 - head[at].bit_length()
        size = int.from_bytes(head[at : at + width], "big") - 2 ** (7 * width)
        return 0 if size == 2 ** (7 * width) - 1 else at + width + size  # all ones: unknown
    while file.seek(start) == start and len(head := file.read(16)) == 16:
        if head.startswith(b"RIFF"):
            size = 8 + int.from_bytes(head[4:8], "little")
        elif head[4:8] in _BOXES:
            size = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4], "big")
        else:
            break
        if size < 8 or size == 2**32 + 7:  # it runs to the end of the file, wherever that is
            break
        start = end = start + size
    return end


class Video:
    """Iterating gives each frame's time in seconds from the start, and its pixels.

    If the file breaks off, iteration ends there and ``problem`` says so.

    Args:
        raw: Keep the values of 9 to 15-bit grey, and do not stretch them to the 16-bit range.
        alone: It need line up with no other video, so it may be turned as a player would.
    """

    def __init__(self, path: Path, raw: bool = True, alone: bool = False) -> None:
        self.path, self.raw, self.alone, self.count, self.problem = path, raw, alone, 0, ""
        try:
            with path.open("rb") as file, av.open(file, "r") as container:
                stream = container.streams.video[0]
                check_header(path, (stream.codec_context.height, stream.codec_context.width))
                self.rate = float(stream.average_rate or stream.guessed_rate or 0)
        except (av.FFmpegError, IndexError) as error:
            raise InputError(
                f"{path} is truncated, or is no video ({error}). Copy it again."
            ) from None

    def _pixels(self, frame: av.VideoFrame) -> np.ndarray:
        if frame.rotation and (frame.rotation % 90 or not self.alone):
            raise InputError(
                f"{self.path} carries a rotation, so the other sensors may line up with either "
                "orientation. Encode it again, with the rotation applied."
            )
        bits = frame.format.components[0].bits
        grey = len(frame.format.components) == 1 and not frame.format.has_palette
        if grey and 8 < bits < 16 and self.raw:
            plane, kind = frame.planes[0], ">u2" if frame.format.is_big_endian else "<u2"
            rows = np.frombuffer(plane, kind).reshape(-1, plane.line_size // 2)  # type: ignore[call-overload]
            return rows[: frame.height, : frame.width].astype(np.uint16)
        return frame.to_ndarray(format=[["rgb24", "rgb48le"], ["gray", "gray16le"]][grey][bits > 8])

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        with self.path.open("rb") as file:
            start, broken = None, _stated_length(file) > self.path.stat().st_size
        with self.path.open("rb") as file, av.open(file, "r") as container:
            try:
                for frame in container.decode(video=0):
                    # A raw stream, such as a camera's .h264, has no times.
                    stamp = self.count / (self.rate or 1) if frame.time is None else frame.time
                    start, self.count = stamp if start is None else start, self.count + 1
                    yield stamp - start, np.rot90(self._pixels(frame), frame.rotation // 90)
            except av.FFmpegError:
                broken = True
        if broken:
            self.problem = (
                f"{self.path} is truncated or damaged: it breaks off after {self.count} frames. "
                "Copy it again."
            )


@contextmanager
def video_writer(path: Path) -> Iterator[Callable[[float, np.ndarray], None]]:
    """Yield the function that adds an RGB picture at a time, in seconds from the start."""
    with av.open(path, "w", format="mp4") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base, last = "yuv420p", _TICK, -1

        def add(time: float, picture: np.ndarray) -> None:
            nonlocal last
            if last < 0:  # H.264 needs even sides
                codec.height, codec.width = (n + n % 2 for n in picture.shape[:2])
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            last = max(round(time / _TICK), last + 1)
            frame.pts, frame.time_base = last, _TICK
            container.mux(stream.encode(frame))

        yield add
        if last >= 0:
            container.mux(stream.encode())
