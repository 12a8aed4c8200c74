"""Reading samples in full, for their problems and statistics. ``init`` and ``check-data`` do."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import product
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..io.decode import Raster
from ..io.geotiff import check_same_place
from ..io.sensors import align, check_size, read_sensor
from ..parallel import in_threads
from ..sensors.modality import Modalities, Modality, full_scale
from ..sensors.units import Profile
from .survey import agreed_units, before_loading


@dataclass
class Findings:
    """Of one sample, or summed over a split."""

    problems: list[str] = field(default_factory=list)
    # For each sensor, (3, C): the count, sum and sum of squares of its measured values.
    moments: dict[str, Any] = field(default_factory=dict)
    counts: Any = 0
    # For each sensor, each file and its profile.
    profiles: dict[str, list[tuple[str, Profile]]] = field(default_factory=dict)
    # The samples that can be read, by a digest of their pixels.
    contents: dict[bytes, dict[str, Any]] = field(default_factory=dict)

    def add(self, other: "Findings") -> None:
        self.problems += other.problems
        for name, moments in other.moments.items():
            self.moments[name] = self.moments.get(name, 0) + moments
        for name, profiles in other.profiles.items():
            self.profiles.setdefault(name, []).extend(profiles)
        self.counts = self.counts + other.counts
        self.contents |= other.contents

    def statistics(self, name: str) -> tuple[list[float], list[float]]:
        """A sensor's ``mean`` and ``std``, to four digits."""
        count, total, squares = self.moments[name]
        mean = total / count.clip(1)
        std = np.sqrt((squares / count.clip(1) - mean**2).clip(0))
        return [float(f"{v:.4g}") for v in mean], [float(f"{v:.4g}") for v in std]


def _moments(sensor: Modality, array: np.ndarray) -> np.ndarray:
    scale, columns = sensor.scale or full_scale(array.dtype), []
    for channel, filler in enumerate(sensor.hole_values):
        plane, measured = np.ascontiguousarray(array[..., channel]), None
        # Holes were filled with the mean, whether the sensor or a file's tag declared them.
        if array.dtype.kind == "f" and (sensor.nodata is not None or filler):
            measured = (plane != np.float32(filler)).view(np.uint8)
        count = plane.size if measured is None else cv2.countNonZero(measured)
        level, spread = (value.item() / scale for value in cv2.meanStdDev(plane, mask=measured))
        columns.append([count, count * level, count * (level**2 + spread**2)])
    return np.array(columns).T


def _examine(dataset: Any, sample: dict[str, Any]) -> Findings:
    found = Findings()

    def attempt(function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except InputError as error:
            found.problems.append(str(error))

    if (results := attempt(before_loading, dataset, sample)) is None:
        return found
    inputs, decoded = results["sensor_inputs"], dict[str, Raster]()
    sensors = [sensor for sensor in dataset.modalities if sensor.name in inputs]
    readings = {s: attempt(read_sensor, s, inputs[s.name], decoded) for s in sensors}
    missing = results.get("missing_modalities", ())
    found.profiles = {
        s.name: r.profiles for s, r in readings.items() if r and s.name not in missing
    }
    arrays = attempt(align, readings, {}) if inputs and not found.problems else None
    classes, label = len(dataset.metainfo["classes"]), None
    if path := sample.get("seg_map_path"):
        label = attempt(dataset.read_label, path, sample.get("void_path"))
    if arrays and label is not None:
        attempt(check_size, label.shape, path, arrays[sensors[0].name].shape, sample["img_path"])
        attempt(check_same_place, [sample["img_path"], path])
        found.counts = cv2.calcHist([label], [0], None, [classes], (0, classes)).ravel().astype(int)
    elif "gt_label" in sample:  # one label for the whole frame
        found.counts = (np.arange(classes) == sample["gt_label"]).astype(int)
    if arrays:
        found.moments = {s.name: _moments(s, arrays[s.name]) for s in sensors}
    if arrays and not found.problems and np.ndim(found.counts):
        pixels = b"".join(array[::3, ::3].tobytes() for array in arrays.values())
        found.contents = {blake2b(pixels).digest(): {**sample, **dataset.readers}}
    return found


def examine_all(dataset: Any, samples: Sequence[dict[str, Any]], title: str) -> Findings:
    total, jobs = Findings(), in_threads(partial(_examine, dataset), samples)
    for found in tqdm(jobs, title, len(samples), disable=None):
        total.add(found.result())
    return total


def blank_frames(splits: Iterable[Findings], modalities: Modalities) -> Iterator[str]:
    for found, sensor in product(splits, modalities):
        for origin, profile in found.profiles.get(sensor.name, ()):
            if profile.blank and sensor.kind != "event":  # a still scene has no events
                yield (
                    f"{origin} is blank: '{sensor.name}' has one value, or none, everywhere. "
                    "Remove the sample; or remove this file, and make the sensor `optional`."
                )


def in_other_units(splits: Sequence[Findings], modalities: Modalities) -> Iterator[tuple[str, str]]:
    """Each frame that is unlike most of the first split's: its sensor, and a message."""
    first = {name: [profile for _, profile in own] for name, own in splits[0].profiles.items()}
    units = agreed_units(first, modalities)
    for found, sensor in product(splits, (s for s in modalities if s.name in units)):
        for origin, profile in found.profiles.get(sensor.name, ()):
            if reason := units[sensor.name].mismatch(profile, sensor):
                yield sensor.name, f"{origin} {reason}"
