"""From a depth map to HHA: disparity, height and angle (Gupta et al., ECCV 2014).

The camera's axes are x right, y down and z forward. Lengths are in metres.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..errors import InputError

_SAMPLES = 6000  # of the pixels, to find gravity and the ground
_FEWEST = 100
_TOLERANCE = math.radians(10)
# A lone sphere has about a quarter of its normals level or upright, whichever way is up.
_GRAVITY_SUPPORT, _GROUND_SUPPORT = 0.3, 0.02


@dataclass(frozen=True)
class HHASettings:
    """The camera and the encoding. ``docs/recognition.md`` describes each setting."""

    focal: float
    centre: tuple[float, float] | None = None
    unit: float = 0.001
    tilt: float = 0.0
    camera_height: float | None = None
    near: float = 0.5
    max_height: float = 2.55
    smoothing: float = 2.0

    def __post_init__(self) -> None:
        if min(self.focal, self.unit, self.near, self.max_height, self.smoothing) <= 0:
            raise InputError("HHA needs a positive focal, unit, near, max_height and smoothing.")


def fill_holes(depth: np.ndarray) -> np.ndarray:
    """Give each 0 of a float32 ``(H, W)`` map its nearest reading, then take a 5 x 5 median."""
    holes = depth == 0
    if holes.any():
        # The labels number the readings in row order, from 1.
        _, nearest = cv2.distanceTransformWithLabels(
            holes.view(np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        readings, depth = depth[~holes], depth.copy()
        depth[holes] = readings[nearest[holes] - 1]
    return cv2.medianBlur(depth, 5)


def _normals(
    disparity: np.ndarray, u: np.ndarray, v: np.ndarray, settings: HHASettings
) -> np.ndarray:
    """Unit normals ``(3, H, W)`` that face the camera. On a plane, 1 / z is linear in the pixel."""
    # An odd reflection continues a plane, so that the border keeps its slope.
    margin = math.ceil(3 * settings.smoothing) + 1
    padded = np.pad(disparity, margin, "reflect", reflect_type="odd")
    smooth = cv2.GaussianBlur(padded, (2 * margin - 1,) * 2, settings.smoothing)
    inner = (slice(margin, -margin),) * 2
    normals = np.empty((3, *disparity.shape), np.float32)
    for axis in (0, 1):
        slope = cv2.Sobel(smooth, cv2.CV_32F, 1 - axis, axis, scale=-settings.focal / 8)
        normals[axis] = slope[inner]
    normals[2] = -(smooth[inner] + normals[0] * u + normals[1] * v)
    normals /= np.sqrt(np.einsum("chw,chw->hw", normals, normals)) + 1e-12
    return normals


def estimate_up(normals: np.ndarray, tilt: float) -> np.ndarray:
    """The direction that the most ``normals (P, 3)`` are parallel or perpendicular to.

    It starts from, and falls back to, a camera that looks ``tilt`` degrees downwards.
    """
    prior = -np.array([0, math.cos(math.radians(tilt)), math.sin(math.radians(tilt))])
    up = prior

    def aligned(tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        cosine = np.abs(normals @ up)
        return normals[cosine > math.cos(tolerance)], normals[cosine < math.sin(tolerance)]

    if len(normals) < _FEWEST:
        return prior
    for tolerance in np.radians([45] * 4 + [15] * 4 + [5] * 2):
        level, upright = aligned(tolerance)
        # The faint prior decides what the scene leaves open, such as the roll before a bare wall.
        cost = upright.T @ upright - level.T @ level - 1e-3 * len(normals) * np.outer(prior, prior)
        up = np.linalg.eigh(cost)[1][:, 0]
    if sum(map(len, aligned(_TOLERANCE))) < _GRAVITY_SUPPORT * len(normals):
        return prior
    return up * math.copysign(1, up @ prior)


def _ground(heights: np.ndarray, cosines: np.ndarray, camera_height: float | None) -> float:
    """The lowest level surface, else the stated camera height, else the lowest point."""
    level = heights[cosines > math.cos(_TOLERANCE)]
    if len(level) >= max(_FEWEST / 2, _GROUND_SUPPORT * len(heights)):
        return float(np.percentile(level, 5))
    return float(np.percentile(heights, 1)) if camera_height is None else -camera_height


def hha(
    depth: np.ndarray, settings: HHASettings, origin: tuple[int, int] | None = None
) -> np.ndarray:
    """Encode ``(H, W)`` readings, of which some are above 0, as uint8 ``(H, W, 3)``.

    Args:
        origin: The 0-based (x, y) of the top-left pixel in the frame that ``settings.centre``
            refers to. Without both, the optical axis goes through the middle of ``depth``.
    """
    height, width = depth.shape
    centre = np.array([width - 1, height - 1]) / 2
    if settings.centre is not None and origin is not None:
        centre = np.subtract(settings.centre, origin)
    u = ((np.arange(width) - centre[0]) / settings.focal).astype(np.float32)
    v = ((np.arange(height) - centre[1]) / settings.focal).astype(np.float32)[:, None]
    z = fill_holes(depth.astype(np.float32) * np.float32(settings.unit))
    disparity = 1 / z
    normals = _normals(disparity, u, v, settings)

    measured = np.flatnonzero(depth)
    measured = measured[:: len(measured) // _SAMPLES + 1]
    up = estimate_up(normals.reshape(3, -1)[:, measured].T, settings.tilt).astype(np.float32)
    heights = z * (up[0] * u + (up[1] * v + up[2]))
    cosines = np.einsum("c,chw->hw", up, normals).clip(-1, 1)
    heights -= _ground(heights.flat[measured], cosines.flat[measured], settings.camera_height)
    channels = [
        (disparity, settings.near),
        (heights.clip(0), 1 / settings.max_height),
        (np.arccos(cosines), 1 / math.pi),
    ]
    return cv2.merge([cv2.convertScaleAbs(c, alpha=255 * factor) for c, factor in channels])
