"""``ecolaf check-data``: every problem of a dataset at once, and its statistics."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import combinations, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS, init_default_scope
from tqdm import tqdm

from ..config_files import load_config
from ..datasets.io.decode import Raster
from ..datasets.io.sensors import align, check_size, read_sensor
from ..datasets.survey import agreed_units, before_loading, check_recorded
from ..datasets.transforms.stock import check_pipeline
from ..errors import InputError
from ..files import save_picture
from ..parallel import in_threads
from ..pipelines import member_configs
from ..report.tables import Table
from ..report.text import markdown_table
from ..sensors.modality import Modalities, Modality, full_scale
from ..sensors.units import Profile
from ..visualization.contact import contact_sheet

_SHOWN = 6


@dataclass
class _Findings:
    """Of one sample, or summed over a split."""

    problems: list[str] = field(default_factory=list)
    # For each sensor, (3, C): the count, sum and sum of squares of its measured values.
    moments: dict[str, Any] = field(default_factory=dict)
    counts: Any = 0
    # For each sensor, each file and its profile.
    profiles: dict[str, list[tuple[str, Profile]]] = field(default_factory=dict)
    # The samples that can be read, by a digest of their pixels.
    contents: dict[bytes, dict[str, Any]] = field(default_factory=dict)

    def add(self, other: "_Findings") -> None:
        self.problems += other.problems
        for name, moments in other.moments.items():
            self.moments[name] = self.moments.get(name, 0) + moments
        for name, profiles in other.profiles.items():
            self.profiles.setdefault(name, []).extend(profiles)
        self.counts = self.counts + other.counts
        self.contents |= other.contents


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


def _examine(dataset: Any, sample: dict[str, Any]) -> _Findings:
    found = _Findings()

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
        found.counts = cv2.calcHist([label], [0], None, [classes], (0, classes)).ravel().astype(int)
    elif "gt_label" in sample:  # one label for the whole frame
        found.counts = (np.arange(classes) == sample["gt_label"]).astype(int)
    if arrays:
        found.moments = {s.name: _moments(s, arrays[s.name]) for s in sensors}
    if arrays and not found.problems and np.ndim(found.counts):
        pixels = b"".join(array[::3, ::3].tobytes() for array in arrays.values())
        found.contents = {blake2b(pixels).digest(): {**sample, **dataset.readers}}
    return found


def _datasets(config: Config) -> Iterator[tuple[str, list[Any]]]:
    for split in ("train", "val", "test"):
        if settings := (config.get(f"{split}_dataloader") or {}).get("dataset"):
            members = member_configs(settings)
            if foreign := [member["type"] for member in members if "modalities" not in member]:
                raise InputError(
                    f"The {split} dataset is a {foreign[0]}, which has no `modalities`. "
                    "Only multi-sensor datasets can be checked."
                )
            yield split, [DATASETS.build({**member, "lazy_init": True}) for member in members]


def _check_split(split: str, members: list[Any]) -> tuple[int, _Findings]:
    total, every = _Findings(), []
    try:
        for dataset in members:
            check_pipeline(dataset.pipeline, dataset.modalities)
            samples, missing = dataset.survey()
            total.problems += missing
            every += samples
            jobs = in_threads(partial(_examine, dataset), samples)
            for found in tqdm(jobs, split, len(samples), disable=None):
                total.add(found.result())
        optional = [s.name for s in members[0].modalities if s.optional and split != "val"]
        check_recorded(every, optional, split)
    except InputError as error:
        total.problems.append(str(error))
    return len(every), total


def _odd_frames(splits: dict[str, _Findings], modalities: Modalities) -> Iterator[str]:
    """Frames that are blank, or in other units than most of the first split's."""
    first = next(iter(splits.values())).profiles
    units = agreed_units({name: [p for _, p in own] for name, own in first.items()}, modalities)
    for sensor, found in product(modalities, splits.values()):
        for origin, profile in found.profiles.get(sensor.name, ()):
            if profile.blank and sensor.kind != "event":  # a still scene has no events
                yield (
                    f"{origin} is blank: '{sensor.name}' has one value, or none, everywhere. "
                    "Remove the sample; or remove this file, and make the sensor `optional`."
                )
            elif sensor.name in units and (reason := units[sensor.name].mismatch(profile, sensor)):
                yield f"{origin} {reason}"


def _overlaps(splits: dict[str, _Findings], picks_best: bool) -> tuple[list[str], list[str]]:
    """Problems and notes. Sharing val with test is harmless until a checkpoint is picked on it."""
    problems: list[str] = []
    notes: list[str] = []
    for (first, ours), (second, theirs) in combinations(splits.items(), 2):
        shared = [
            (sample["sample_id"], theirs.contents[digest]["sample_id"])
            for digest, sample in ours.contents.items()
            if digest in theirs.contents
        ]
        if first != "train" and not picks_best:
            notes += [f"{first} and {second} share {len(shared)} samples."] if shared else []
        else:
            problems += [
                f"'{a}' of {first} is the same frame as '{b}' of {second}, which inflates "
                "scores. Keep it in one split."
                for a, b in shared
            ]
    return problems, notes


def _statistics(train: _Findings) -> Iterator[str]:
    for name, (count, total, squares) in train.moments.items():
        mean = total / count.clip(1)
        std = np.sqrt((squares / count.clip(1) - mean**2).clip(0))
        listed = ([float(f"{value:.4g}") for value in values] for values in (mean, std))
        yield "{}: mean={}, std={}".format(name, *listed)


def _frequencies(classes: list[str], splits: dict[str, _Findings]) -> str:
    counts = {split: found.counts + np.zeros(len(classes)) for split, found in splits.items()}
    shares = np.array([100 * count / max(count.sum(), 1) for count in counts.values()])
    rows = list(zip(classes, shares.T.tolist(), strict=True))
    return markdown_table(Table("", "class (%)", list(counts), rows))


def check_data(config_path: Path, out: Path) -> None:
    """Print the findings, and save a contact sheet in ``out``. Problems raise, at the end."""
    config = load_config(config_path)
    init_default_scope(config.get("default_scope", "mmseg"))
    datasets, splits = dict(_datasets(config)), {}
    if not datasets:
        raise InputError(f"{config_path} has no dataloader. Name a whole config.")
    for split, members in datasets.items():
        size, splits[split] = _check_split(split, members)
        print(f"{split}: {size} samples")
    picks_best = config.get("default_hooks", {}).get("checkpoint", {}).get("save_best")
    problems, notes = _overlaps(splits, bool(picks_best or config.model.get("calibrate")))
    split, (dataset, *_) = next(iter(datasets.items()))
    problems += _odd_frames(splits, dataset.modalities)
    print(*notes, "", _frequencies(list(dataset.metainfo["classes"]), splits), "", sep="\n")
    print(f"Each sensor over {split}, for `modalities`:", *_statistics(splits[split]), sep="\n")
    if samples := list(splits[split].contents.values()):
        chosen = samples[:: -(-len(samples) // _SHOWN)]
        save_picture(contact_sheet(dataset, chosen), out / "contact_sheet.png")
        print(f"\nAugmented samples: {out / 'contact_sheet.png'}")
    problems = [*dict.fromkeys(p for found in splits.values() for p in found.problems), *problems]
    if problems:
        raise InputError("\n- ".join([f"{len(problems)} found in the data:", *problems]))
    print("No problems found.")


def run(args: Namespace) -> None:
    check_data(args.config, args.out)
