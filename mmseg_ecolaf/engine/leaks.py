"""Refusing to pick a checkpoint, or fit the calibrator, on frames that are not set aside."""

from collections.abc import Collection, Iterable, Mapping
from os.path import realpath
from typing import Any

from mmengine.registry import DATASETS
from mmengine.runner import Runner

from ..datasets.base import entries
from ..datasets.survey import fingerprint
from ..errors import InputError
from ..pipelines import member_configs
from .hooks.calibration import calibrator_of

_REMEDY = (
    "Give val_dataloader frames of its own: a list in `ann_file`, or a share of the training "
    "list, with folds=dict(count=10, keep=[9]) for val and the other nine for train."
)


def _marks(sample: Mapping[str, Any]) -> tuple[str, str]:
    """A frame is the same under another name (a link), or in another place (a copy)."""
    return realpath(sample["img_path"]), fingerprint(sample)


def _test_samples(runner: Runner) -> Iterable[Mapping[str, Any]]:
    loader = runner.cfg.get("test_dataloader")
    for settings in member_configs(loader["dataset"]) if loader else ():
        try:
            dataset = DATASETS.build({**settings, "lazy_init": True})
            complete = not hasattr(dataset, "survey") or not (found := dataset.survey())[1]
            samples = list(entries(dataset)) if complete else found[0]
        except InputError:  # training needs no test files
            continue
        yield from (sample for sample in samples if sample["img_path"])


def _use_of_validation(runner: Runner) -> str | None:
    if calibrator_of(runner) is not None:
        return "The calibrator would be fitted"
    picks = any(
        getattr(hook, "save_best", None) or hasattr(hook, "monitor") for hook in runner.hooks
    )
    return "A checkpoint would be picked" if picks else None


def check_leaks(runner: Runner, trained_before: Collection[str]) -> None:
    """``trained_before`` has the fingerprints of the frames that the starting weights have seen."""
    if not runner.val_loop or (use := _use_of_validation(runner)) is None:
        return
    held = {
        mark: sample.get("sample_id", sample["img_path"])
        for sample in entries(runner.val_dataloader.dataset)
        for mark in _marks(sample)
    }
    others: dict[str, Iterable[Iterable[str]]] = {
        "which the training split also holds": map(
            _marks, entries(runner.train_dataloader.dataset)
        ),
        "which the test split also holds": map(_marks, _test_samples(runner)),
        "which the starting checkpoint was trained on": [trained_before],
    }
    for reason, frames in others.items():
        for mark in (mark for marks in frames for mark in marks if mark in held):
            raise InputError(f"{use} on '{held[mark]}', {reason}. {_REMEDY}")
