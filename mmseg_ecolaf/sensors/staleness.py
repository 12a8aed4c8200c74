"""Finding a sensor that repeats its last frame while the others move."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median_low

import cv2
import numpy as np

# Both are mean differences, as shares of a frame's own deviation. A live sensor's noise lies above
# the first, and the rounding of a video codec below it. The second is taken on a coarse copy, in
# which noise averages out.
_REPEAT, _MOTION = 0.004, 0.04
_COARSE = (16, 12)
# A video codec holds the still parts of a scene exactly, so a change in one cell counts too.
_CELL, _LOCAL_CHANGE = 16, 0.06
# A slower sensor repeats each frame. Its rhythm is that of its last few frames, up to a limit.
_REMEMBERED, _SLOWEST = 5, 30


def _change(before: np.ndarray, after: np.ndarray, spread: float) -> float:
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        return 1.0
    return cv2.norm(before.ravel(), after.ravel(), cv2.NORM_L1) / before.size / spread


def _is_repeat(before: np.ndarray, after: np.ndarray, spread: float) -> bool:
    if _change(before, after, spread) > _REPEAT:
        return False
    grid = [max(1, length // _CELL) for length in after.shape[:0:-1]]
    changes = (cv2.absdiff(*pair).astype(np.float32) for pair in zip(before, after, strict=True))
    cells = sum(cv2.resize(change, grid, interpolation=cv2.INTER_AREA) for change in changes)
    return bool(np.max(cells) <= _LOCAL_CHANGE * spread * len(after))


def _spread(frame: np.ndarray) -> float:
    return float(np.mean([cv2.meanStdDev(plane)[1] for plane in frame]))


def _coarse(frame: np.ndarray) -> np.ndarray:
    planes = (plane.astype(np.float32, copy=False) for plane in frame)
    return np.stack([cv2.resize(x, _COARSE, interpolation=cv2.INTER_AREA) for x in planes])


@dataclass
class _History:
    frame: np.ndarray
    # Every sensor's coarse frame when this one last changed.
    scene: Mapping[str, np.ndarray]
    # How often each of its last frames was repeated.
    rhythm: tuple[int, ...] = ()
    repeats: int = 0
    stale: bool = False

    @property
    def allowed(self) -> int:
        """The usual repeats, and one more: two rates seldom divide each other."""
        return 1 + min(median_low(self.rhythm or (0,)), _SLOWEST)


@dataclass
class StaleWatch:
    """One stream's state. It keeps one frame of each sensor."""

    sensors: dict[str, _History] = field(default_factory=dict)

    def __call__(self, pixels: Mapping[str, np.ndarray]) -> list[str]:
        """The stale sensors, given the next ``(C, H, W)`` of each one that is present."""
        spreads = {name: _spread(frame) for name, frame in pixels.items()}
        # A blank frame is the gates' business: an event camera gives one in a still scene.
        shown = {name: x for name, x in pixels.items() if spreads[name] > 0}
        scene = {name: _coarse(frame) for name, frame in shown.items()}
        for name, frame in shown.items():
            past = self.sensors.get(name)
            if past is None or not _is_repeat(past.frame, frame, spreads[name]):
                rhythm = (*past.rhythm, past.repeats)[-_REMEMBERED:] if past else ()
                self.sensors[name] = _History(frame, scene, rhythm)
            else:
                past.frame, past.repeats = frame, past.repeats + 1
        live = [name for name in shown if not self.sensors[name].repeats]
        for past in (self.sensors[name] for name in shown):
            if past.repeats > past.allowed and not past.stale:
                moves = (
                    _change(past.scene[n], scene[n], spreads[n]) for n in live if n in past.scene
                )
                past.stale = any(move > _MOTION for move in moves)
        stale = [name for name in shown if self.sensors[name].stale]
        return stale if len(stale) < len(pixels) else []  # an old frame beats none
