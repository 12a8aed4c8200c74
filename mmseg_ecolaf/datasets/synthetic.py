"""Synthetic four-sensor scenes in MCubeS's layout. No one sensor tells every material apart."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from .mcubes import CLASSES

# Each material's red, green, blue, angle of polarisation, degree of polarisation and infrared.
MATERIALS = {
    "sky": (0.55, 0.70, 0.90, 0.3, 0.15, 0.20),
    "asphalt": (0.35, 0.35, 0.38, 1.2, 0.15, 0.45),
    "grass": (0.25, 0.55, 0.20, 2.2, 0.15, 0.85),
    "water": (0.55, 0.70, 0.90, 1.2, 0.75, 0.20),  # it mirrors the sky
    "metal": (0.70, 0.30, 0.25, 0.3, 0.45, 0.45),
    "plastic": (0.25, 0.55, 0.20, 2.2, 0.45, 0.20),  # as green as grass
}
_NOISE = (0.05, 0.05, 0.05, 0.15, 0.06, 0.06)


def _layout(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Indices into ``MATERIALS``: sky above a road, and shapes in front."""
    rows, columns = np.indices((height, width))
    horizon = height * random.uniform(0.25, 0.5) + (columns - width / 2) * random.uniform(-0.2, 0.2)
    layout = (rows > horizon).astype(np.uint8)
    for material in random.permutation(np.arange(2, len(MATERIALS))).tolist():
        centre = random.uniform((0.1, 0.35), 0.9) * (width, height)
        box = (
            centre.tolist(),
            (random.uniform(0.25, 0.5, 2) * height).tolist(),
            90 * random.random(),
        )
        if material < 4:
            cv2.ellipse(layout, box, material, cv2.FILLED)
        else:
            cv2.fillConvexPoly(layout, cv2.boxPoints(box).astype(np.int32), material)
    return layout


def _files(random: np.random.Generator, height: int, width: int) -> dict[str, np.ndarray]:
    layout = _layout(random, height, width)
    values = np.array(list(MATERIALS.values()))[layout]
    values += random.normal(0, _NOISE, values.shape)
    light = cv2.resize(random.uniform(0.8, 1.1, (3, 3)), (width, height))[..., None]

    def sixteen_bit(planes: np.ndarray) -> np.ndarray:
        return ((planes * light).clip(0, 1) * 65535).astype(np.uint16)

    return {
        "polL_color/{}.png": sixteen_bit(values[..., 2::-1]),
        "polL_aolp_sin/{}.npy": np.sin(2 * values[..., 3]).astype(np.float32),
        "polL_aolp_cos/{}.npy": np.cos(2 * values[..., 3]).astype(np.float32),
        "polL_dolp/{}.npy": values[..., 4].clip(0, 1).astype(np.float32),
        "NIR_warped/{}.png": sixteen_bit(values[..., 5:]),
        "NIR_warped_mask/{}.png": np.uint8(255) * (np.indices(layout.shape)[1] >= 0.95 * width),
        "GT/{}.png": np.array([CLASSES.index(name) for name in MATERIALS], np.uint8)[layout],
    }


def write_scenes(root: Path, counts: Mapping[str, int], size: tuple[int, int] = (64, 96)) -> None:
    """Write ``counts[split]`` scenes of (height, width) ``size``, the same ones every time."""
    random = np.random.default_rng(0)
    (root / "list_folder").mkdir(parents=True, exist_ok=True)
    for split, count in counts.items():
        stems = [f"{split}_{index:04d}" for index in range(count)]
        (root / "list_folder" / f"{split}.txt").write_text("".join(f"{s}\n" for s in stems))
        for stem in stems:
            for pattern, array in _files(random, *size).items():
                path = root / pattern.format(stem)
                path.parent.mkdir(exist_ok=True)
                if path.suffix == ".npy":
                    np.save(path, array)
                else:
                    cv2.imencode(".png", array)[1].tofile(path)
