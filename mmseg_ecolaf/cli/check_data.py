"""``ecolaf check-data``: every problem of a dataset at once, and its statistics."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS, init_default_scope

from ..config_files import load_config
from ..datasets.findings import Findings, blank_frames, examine_all, in_other_units
from ..datasets.survey import check_recorded
from ..datasets.transforms.stock import check_pipeline
from ..errors import InputError
from ..files import save_picture
from ..pipelines import member_configs
from ..report.tables import Table
from ..report.text import markdown_table
from ..visualization.contact import contact_sheet

_SHOWN = 6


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


def _check_split(split: str, members: list[Any]) -> tuple[int, Findings]:
    total, every = Findings(), []
    try:
        for dataset in members:
            check_pipeline(dataset.pipeline, dataset.modalities)
            samples, missing = dataset.survey()
            total.problems += missing
            every += samples
            total.add(examine_all(dataset, samples, split))
        optional = [s.name for s in members[0].modalities if s.optional and split != "val"]
        check_recorded(every, optional, split)
    except InputError as error:
        total.problems.append(str(error))
    return len(every), total


def _overlaps(splits: dict[str, Findings], picks_best: bool) -> tuple[list[str], list[str]]:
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


def _statistics(train: Findings) -> Iterator[str]:
    for name in train.moments:
        yield "{}: mean={}, std={}".format(name, *train.statistics(name))


def _frequencies(classes: list[str], splits: dict[str, Findings]) -> str:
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
    problems += [*blank_frames(splits.values(), dataset.modalities)]
    problems += [text for _, text in in_other_units(list(splits.values()), dataset.modalities)]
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
