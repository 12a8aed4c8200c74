"""From the options of ``ecolaf init`` to everything that its config says."""

import math
import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..datasets import MultiSensorDataset
from ..datasets.findings import examine_all, in_other_units
from ..datasets.folds import by_subfolder
from ..errors import InputError
from ..evaluation.overlap import background_of
from ..sensors import Modalities
from .files import Files, find_files, parse_sensors, parse_source, spread
from .labels import decide_classes, take_census
from .recipe import decide_recipe
from .sensors import describe_sensor, points_somewhere
from .splits import decide_splits
from .start import Start, build_on

# The frames that are read in full: no more than so many, or than have so many pixels.
_EXAMINED, _EXAMINED_PIXELS = 200, 1.5e8
# Frames with any foreground are repeated until they are this share of an epoch.
_FOREGROUND, _MOST_REPEATS = 1 / 3, 8
_MOST_CONDITIONS = 30


class Plan(NamedTuple):
    """The template's ``settings``, the ``lists`` of stems, and one training sample's ``entry``."""

    settings: dict[str, Any]
    lists: dict[str, list[str]]
    entry: dict[str, Any]


def _entry(files: Files, stem: str) -> dict[str, Any]:
    inputs = {name: paths for name in files.sensors if (paths := files.of(name, stem))}
    named = {
        "img_path": next(iter(inputs.values()))[0],
        "seg_map_path": files.paths[files.labels][stem],
    }
    return {"sample_id": stem, "sensor_inputs": inputs, **named}


def _dataset(settings: Mapping[str, Any]) -> MultiSensorDataset:
    given = {"labels": settings["labels"], "metainfo": {"classes": settings["classes"]}}
    return MultiSensorDataset(settings["sensors"], settings["root"], lazy_init=True, **given)


def _measure(settings: Mapping[str, Any], files: Files, stems: Sequence[str]) -> None:
    """Read these samples as training will. Stop at a problem, and fill in the statistics."""
    dataset = _dataset(settings)
    found = examine_all(dataset, [_entry(files, stem) for stem in stems], "Sensors")
    if found.problems:
        raise InputError(found.problems[0])
    for name, problem in in_other_units([found], dataset.modalities):
        raise InputError(
            f"{problem.partition('. If its')[0]}; or, if '{name}' really varies so much, pass "
            f"--any-range {name}."
        )
    for sensor in (sensor for sensor in settings["sensors"] if "mean" not in sensor):
        mean, std = found.statistics(sensor["name"])
        if not any(std):
            raise InputError(
                f"Every frame of '{sensor['name']}' is blank. Check its pattern and bands."
            )
        sensor |= {"mean": mean, "std": [value or 1.0 for value in std]}


def _rare(
    classes: Sequence[str], counts: Mapping[str, np.ndarray], train: Sequence[str]
) -> tuple[list[str], int]:
    """The training frames that have any foreground, and how often each is to be in an epoch."""
    known = [stem for stem in train if stem in counts]
    background = (
        background_of(classes, np.diag(sum(counts[stem] for stem in known))) if known else None
    )
    rare = [s for s in known if background is not None and counts[s].sum() > counts[s][background]]
    wanted = _FOREGROUND / (1 - _FOREGROUND) * (len(known) - len(rare)) / max(len(rare), 1)
    return rare, min(round(wanted), _MOST_REPEATS) if rare else 1


def _notes(files: Files, lists: Mapping[str, Sequence[str]], read: int) -> list[str]:
    sizes = ", ".join(f"{len(lists[role])} {role}" for role in ("train", "val", "test"))
    unused = len(set().union(*files.paths.values())) - sum(map(len, lists.values()))
    notes = [
        f"Samples: {sizes}"
        + (f"; {unused} are unlabelled, unlisted or incomplete." if unused else ".")
    ]
    if read < len(files.stems):
        notes.append(f"{read} label files were read. `ecolaf check-data` reads all of them.")
    return notes


def _unlearnable(
    classes: Sequence[str], counts: Mapping[str, np.ndarray], train: Sequence[str]
) -> list[str]:
    pixels = sum((counts[stem] for stem in train if stem in counts), np.zeros(len(classes)))
    lacking = [repr(name) for name, own in zip(classes, pixels, strict=True) if not own]
    return [f"No training label that was read has {', '.join(lacking)}."] if lacking else []


def make_plan(args: Namespace) -> Plan:
    root, sources = args.root.expanduser().absolute(), parse_sensors(args.sensors)
    Modalities([{"name": name, "channels": 1} for name in sources]).select(
        [*args.optional, *args.any_range]
    )
    label_source = parse_source(args.labels, "--labels")
    if label_source.bands:
        raise InputError(
            "--labels takes no bands. Save each label picture with one band, or as colours."
        )
    files = find_files(root, sources, label_source.pattern, args.optional, args.skip_incomplete)
    census = take_census(files.paths[files.labels], files.stems)
    classes = decide_classes(census, args.classes, args.ignore)
    counts, names = classes.counts(census), list(classes.values)
    splits = decide_splits(root, files, counts, args.lists, args.split_by, args.skip_incomplete)
    train = splits.stems["train"]

    most = int(np.clip(_EXAMINED_PIXELS / max(map(math.prod, census.shapes)), 3, _EXAMINED))
    sensors, examined = [], dict.fromkeys(spread(train, most))
    for name in sources:
        if not (having := [stem for stem in train if files.of(name, stem)]):
            raise InputError(f"No training sample has '{name}'. Leave that sensor out.")
        examined |= dict.fromkeys(spread(having, most))
        flags = {key: True for key in ("optional", "any_range") if name in getattr(args, key)}
        sensors.append(describe_sensor(files, name, spread(having, most)) | flags)
    labels = {"pattern": files.labels, **classes.settings()}
    settings: dict[str, Any] = {
        "root": str(root),
        "sensors": sensors,
        "classes": names,
        "labels": labels,
    }
    _measure(settings, files, list(examined))

    rare, times = _rare(names, counts, train)
    on_gpu, chosen = torch.cuda.is_available(), (args.crop, args.batch, args.epochs)
    recipe = decide_recipe(census.shapes, len(train), len(sensors), on_gpu, *chosen)
    head = {"channels": 64, "fine_channels": 24, "dropout_ratio": 0.6} if recipe.small else {}
    start = Start({"input_size": recipe.input_size}, head, [])
    start = build_on(args.start, sensors, names, start) if args.start else start
    if not args.epochs:  # repeats lengthen an epoch, and a sensor that is only added needs less
        share = (
            len(train) / (len(train) + len(rare) * max(times - 1, 0)) / (2 if start.frozen else 1)
        )
        recipe = recipe._replace(epochs=math.ceil(recipe.epochs * share))
    notes = [*_notes(files, splits.stems, len(counts)), splits.how, *classes.reasons]
    folders = len(by_subfolder(splits.stems["test"]))
    settings |= {
        **start._asdict(),
        "start": args.start and str(args.start.absolute()),
        "recipe": recipe,
        "times": times,
        "palette": classes.palette(census),
        "flips": not any(map(points_somewhere, sources)),
        "conditions": "subfolders" if 1 < folders <= _MOST_CONDITIONS else None,
        "workers": min(4, (os.cpu_count() or 1) // (2 if on_gpu else 8)),
        "notes": notes + _unlearnable(names, counts, train),
    }
    lists = splits.stems | ({"rare": rare} if times > 1 else {})
    fullest = max(examined, key=lambda stem: len(_entry(files, stem)["sensor_inputs"]))
    return Plan(settings, lists, _entry(files, fullest) | _dataset(settings).readers)
