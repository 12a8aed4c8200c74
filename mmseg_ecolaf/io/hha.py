"""Turning a raw depth file into a three-channel sensor."""

import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputError
from ..files import atomic_path
from ..sensors.modality import Modality, Source, from_settings
from .decode import decode
from .geometry import HHASettings, hha
from .lists import read_lines
from .sensors import read_sensor

_METHOD = 1  # part of the cache key: raise it when the encoding changes


class HHAEncoder:
    """The work of the transform ``EncodeHHA``, which describes the arguments."""

    def __init__(
        self, sensor: str = "depth", cache: str | None = "work_dirs/hha_cache", **settings: Any
    ) -> None:
        self.settings = from_settings(HHASettings, settings, "EncodeHHA")
        # A scale above 255 refuses 8-bit pictures of depth, whose unit is unknown.
        self.raw = Modality(sensor, 1, scale=65535, nodata=0, files=(Source(""),))
        self.cache = cache

    def origin(self, given: Any) -> tuple[int, int] | None:
        """Where the map's top-left pixel lies in the camera's frame, if that is known."""
        return 0, 0

    def _encode(self, depth: np.ndarray, origin: tuple[int, int] | None, keep: bool) -> np.ndarray:
        if not keep or self.cache is None:
            return hha(depth, self.settings, origin)
        recipe = repr((_METHOD, self.settings, origin, depth.shape)).encode()
        key = sha256(recipe + depth.tobytes()).hexdigest()
        path = Path(self.cache, key[:2], f"{key[2:32]}.png")
        with suppress(InputError):  # an entry that is absent or damaged is encoded again
            if (stored := decode(path).pixels).shape == (*depth.shape, 3):
                return stored
        encoded = hha(depth, self.settings, origin)
        with suppress(OSError), atomic_path(path) as scratch:  # a full disk only costs time
            Image.fromarray(encoded).save(scratch, compress_level=1)
        return encoded

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        name, inputs = self.raw.name, results.get("sensor_inputs")
        if inputs is not None and not isinstance(inputs, Mapping):
            inputs = {name: inputs}
        if inputs is None or inputs.get(name) is None:
            return results
        given = inputs[name][0] if isinstance(inputs[name], list | tuple) else inputs[name]
        reading = read_sensor(self.raw, given, {})
        depth, called = reading.pixels, reading.origin
        if depth.min() < 0:
            raise InputError(f"{called} has negative depths. Mark holes with 0 or NaN.")
        if depth.any():
            encoded = self._encode(depth[..., 0], self.origin(given), "sample_idx" in results)
        else:
            encoded = np.zeros((*depth.shape[:2], 3), np.uint8)
            results["missing_modalities"] = [*results.get("missing_modalities", ()), name]
        return {**results, "sensor_inputs": {**inputs, name: encoded}}


def location_file(depth_path: str | Path) -> Path:
    """``apple_1_1_1_loc.txt``, for ``apple_1_1_1_depthcrop.png``."""
    path = Path(depth_path)
    return path.with_name(f"{path.stem.removesuffix('_depthcrop')}_loc.txt")


def read_location(path: Path) -> tuple[int, int]:
    """A crop's 0-based corner, from its 1-based ``x,y``."""
    lines = read_lines(path) or [(1, "")]
    number, line = lines[min(1, len(lines) - 1)]
    found = re.fullmatch(r"([1-9]\d{0,4})\s*,\s*([1-9]\d{0,4})", line)
    if found is None or len(lines) > 1:
        raise InputError(
            f"{path}, line {number}: expected one line with the crop's corner, such as 269,211, "
            f"but found '{line[:40]}'. Repair it, or copy the file again."
        )
    return int(found[1]) - 1, int(found[2]) - 1


class CropHHAEncoder(HHAEncoder):
    """The work of the transform ``EncodeCropHHA``."""

    def origin(self, given: Any) -> tuple[int, int] | None:
        if not isinstance(given, str | Path) or not Path(given).stem.endswith("_depthcrop"):
            return None
        path = location_file(given)
        return read_location(path) if path.is_file() else None
