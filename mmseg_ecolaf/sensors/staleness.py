"""Finding a sensor that repeats its last frame while the others move."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np

# Both are mean differences, as shares of a frame's own deviation. A live sensor's noise lies above
# the first, and the rounding of a video codec below it. The second is taken on a coarse copy, in
# which noise averages out.
_REPEAT, _MOTION = 0.004, 0.04
_COARSE = (16, 12)
# A sensor at half the others' rate repeats each frame once.
_ALLOWED_REPEATS = 1


def _change(before: np.ndarray, after: np.ndarray, spread: float) -> float:
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        return 1.0
    return cv2.norm(before.ravel(), after.ravel(), cv2.NORM_L1) / before.size / spread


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
    repeats: int = 0
    stale: bool = False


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
            if past is None or _change(past.frame, frame, spreads[name]) > _REPEAT:
                self.sensors[name] = _History(frame, scene)
            else:
                past.frame, past.repeats = frame, past.repeats + 1
        live = [name for name in shown if not self.sensors[name].repeats]
        for past in (self.sensors[name] for name in shown):
            if past.repeats > _ALLOWED_REPEATS and not past.stale:
                moves = (
                    _change(past.scene[n], scene[n], spreads[n]) for n in live if n in past.scene
                )
                past.stale = any(move > _MOTION for move in moves)
        stale = [name for name in shown if self.sensors[name].stale]
        return stale if len(stale) < len(pixels) else []  # an old frame beats none
