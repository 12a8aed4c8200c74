"""The transform that turns a raw depth file into a three-channel sensor."""

from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from PIL import Image

from mmseg.registry import TRANSFORMS

from ...errors import InputError
from ...files import atomic_path
from ...sensors.modality import Modality, Source, from_settings
from ..io.decode import decode
from ..io.sensors import read_sensor
from .geometry import HHASettings, hha

_METHOD = 1  # part of the cache key: raise it when the encoding changes


@TRANSFORMS.register_module()
class EncodeHHA(BaseTransform):
    """Put it before the step that loads the sensors, and give the sensor ``channels=3``.

    A frame without a single reading counts as a missing sensor.

    Args:
        sensor: The sensor whose file holds raw depth.
        cache: The folder that keeps a dataset's encoded frames, named by their content; or None.
        **settings: Those of :class:`HHASettings`.
    """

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
