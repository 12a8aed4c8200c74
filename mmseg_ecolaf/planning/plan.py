"""From the options of ``ecolaf init`` to everything that its config says."""

import math
import os
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from ..datasets import MultiSensorDataset
from ..datasets.copies import Copies, sketch
from ..datasets.findings import Findings, examine_all, in_other_units
from ..datasets.fingerprints import is_among
from ..datasets.splitter import by_subfolder
from ..errors import InputError
from ..evaluation.overlap import background_of, few_frames
from ..io.decode import decode
from ..io.labels import label_bands, lossless
from ..parallel import in_threads
from ..sensors import Modalities
from .census import Census, take_census
from .files import Files, find_files, parse_sensors, parse_source, spread
from .given_splits import Lists, from_names
from .labels import Classes, decide_classes
from .legend import Legend, find_legend
from .recipe import decide_recipe
from .sensors import describe_sensor, points_somewhere
from .splits import Splits, decide_splits
from .start import Start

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


def _measure(settings: Mapping[str, Any], files: Files, stems: Sequence[str]) -> Findings:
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
    return found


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
    return notes + few_frames(len(lists["test"]))


def _unlearnable(
    classes: Sequence[str], counts: Mapping[str, np.ndarray], train: Sequence[str]
) -> list[str]:
    pixels = sum((counts[stem] for stem in train if stem in counts), np.zeros(len(classes)))
    lacking = [repr(name) for name, own in zip(classes, pixels, strict=True) if not own]
    return [f"No training label that was read has {', '.join(lacking)}."] if lacking else []


def _find_copies(files: Files, channel: int | None) -> Copies:
    """By the first of the sensors that the most samples have."""
    name = max(
        files.sensors, key=lambda own: sum(bool(files.of(own, stem)) for stem in files.stems)
    )
    stems, bands = [s for s in files.stems if files.of(name, s)], files.sensors[name][0].bands

    def of_frame(stem: str) -> np.ndarray:
        pixels = decode(files.of(name, stem)[0]).pixels
        return sketch(
            pixels[..., [b for b in bands if b < pixels.shape[2]] or [0]] if bands else pixels
        )

    def of_labels(stem: str) -> np.ndarray:
        path = files.paths[files.labels][stem]
        return sketch(label_bands(path, lossless(path, indices=True), channel))

    jobs = tqdm(in_threads(of_frame, stems), "Copies", len(stems), unit="file", disable=None)
    return Copies(dict(zip(stems, (job.result() for job in jobs), strict=True)), of_labels)


def _splits(
    args: Namespace,
    root: Path,
    files: Files,
    counts: Mapping[str, np.ndarray],
    copies: Copies,
    start: Start | None,
) -> Splits:
    lists, anew = Lists(root, files), bool(args.split_by) and not args.lists
    used = {} if anew else lists.choose(args.lists)
    given = {role: lists.read(path, args.skip_incomplete) for role, path in used.items()}
    if "train" not in given:
        listed = set().union(*given.values())
        rest = [stem for stem in files.stems if stem not in listed]
        if not rest:
            raise InputError(f"{min(used.values())} leaves nothing to train on. Pass --split-by.")
        for role, own in from_names(rest, anew).items():
            given.setdefault(role, own)
    origins = (
        f"{role} from {used[role].name}" if role in used else f"{role} such as '{own[0]}'"
        for role, own in given.items()
    )
    said = [f"The data has its own splits: {', '.join(origins)}."] if used or len(given) > 1 else []
    trained = {s for s in files.stems if start and is_among(_entry(files, s), start.trained_on)}
    splits = decide_splits(given, counts, copies, args.split_by, trained)
    if not anew and not args.lists:
        lists.check_heeded(used, set(given["train"]))
    return splits._replace(how=[*said, *splits.how])


def _classes(
    args: Namespace, root: Path, files: Files, census: Census, start: Start | None
) -> Classes:
    def legend_for(found: Collection[int]) -> Legend | None:
        palette = None if census.coloured else census.palette
        own = find_legend(root, files.paths[files.labels].values(), found, palette)
        known = start is not None and set(found) == set(start.class_names) and not args.classes
        return own or (Legend(start.path, start.class_names) if start and known else None)

    return decide_classes(census, args.classes, args.ignore, legend_for)


def _sensors(
    args: Namespace, files: Files, census: Census, train: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Their settings without statistics, and the stems to measure those on."""
    most = int(np.clip(_EXAMINED_PIXELS / max(map(math.prod, census.shapes)), 3, _EXAMINED))
    sensors, examined = [], dict.fromkeys(spread(train, most))
    for name in files.sensors:
        if not (having := [stem for stem in train if files.of(name, stem)]):
            raise InputError(f"No training sample has '{name}'. Leave that sensor out.")
        examined |= dict.fromkeys(spread(having, most))
        flags = {key: True for key in ("optional", "any_range") if name in getattr(args, key)}
        sensors.append(describe_sensor(files, name, spread(having, most), census.shapes) | flags)
    return sensors, list(examined)


def _guesses(sensors: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for sensor in sensors:
        if "nodata" in sensor:
            yield f"In '{sensor['name']}', {float(sensor['nodata']):g} is taken for no reading."
        if "enlarge" in sensor:
            yield f"'{sensor['name']}' is coarser than the labels, and is enlarged to their size."


def make_plan(args: Namespace) -> Plan:
    root, sources = args.root.expanduser().absolute(), parse_sensors(args.sensors)
    Modalities([{"name": name, "channels": 1} for name in sources]).select(
        [*args.optional, *args.any_range]
    )
    label_source, start = parse_source(args.labels, "--labels"), args.start and Start(args.start)
    channel, *more = label_source.bands or [None]
    if more:
        raise InputError("--labels takes one band at most. Colour masks need none.")
    files = find_files(root, sources, label_source.pattern, args.optional, args.skip_incomplete)
    census = take_census(files.paths[files.labels], files.stems, channel)
    classes = _classes(args, root, files, census, start)
    counts, names = classes.counts(census), list(classes.values)
    copies = Copies({}, np.asarray) if args.keep_copies else _find_copies(files, channel)
    splits = _splits(args, root, files, counts, copies, start)
    train = splits.stems["train"]

    sensors, examined = _sensors(args, files, census, train)
    labels = {"pattern": files.labels, **classes.settings()}
    labels |= {} if channel is None else {"channel": channel}
    settings: dict[str, Any] = {
        "root": str(root),
        "sensors": sensors,
        "classes": names,
        "labels": labels,
    }
    if start:
        start.give_units(sensors)
    found = _measure(settings, files, examined)
    if start:
        start.check_units(sensors, found)

    rare, times = _rare(names, counts, train)
    on_gpu, chosen = torch.cuda.is_available(), (args.crop, args.batch, args.epochs)
    recipe = decide_recipe(census.shapes, len(train), len(sensors), on_gpu, *chosen)
    head = {"channels": 64, "fine_channels": 24, "dropout_ratio": 0.6} if recipe.small else {}
    model = {"experts": {"input_size": recipe.input_size}, "decode_head": head}
    model = start.model_for(sensors, names, recipe.input_size) if start else model
    if not args.epochs:  # repeats lengthen an epoch, and a sensor that is only added needs less
        share = len(train) / (len(train) + len(rare) * max(times - 1, 0))
        share /= 2 if "freeze_experts" in model else 1
        recipe = recipe._replace(epochs=math.ceil(recipe.epochs * share))
    notes = [
        *classes.reasons,
        *_guesses(sensors),
        *splits.how,
        *_notes(files, splits.stems, len(counts)),
    ]
    folders = len(by_subfolder(splits.stems["test"]))
    settings |= {
        "head": model.pop("decode_head"),
        "model": model,
        "start": args.start and str(args.start.absolute()),
        "recipe": recipe,
        "times": times,
        "palette": classes.palette(census),
        "flips": not any(map(points_somewhere, sources)),
        "conditions": "subfolders" if 1 < folders <= _MOST_CONDITIONS else None,
        "workers": min(4, (os.cpu_count() or 1) // (2 if on_gpu else 8)),
        "notes": notes + _unlearnable(names, counts, train),
        "table": classes.table(census),
    }
    lists = splits.stems | ({"rare": rare} if times > 1 else {})
    fullest = max(examined, key=lambda stem: len(_entry(files, stem)["sensor_inputs"]))
    return Plan(settings, lists, _entry(files, fullest) | _dataset(settings).readers)
