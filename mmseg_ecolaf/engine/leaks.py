"""Refusing to score, pick a checkpoint or fit the calibrator on frames that are not set aside."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from mmengine.registry import DATASETS
from mmengine.runner import Runner

from ..datasets.base import entries
from ..datasets.fingerprints import fingerprints, is_among
from ..errors import InputError
from ..pipelines import member_configs
from .hooks.calibration import calibrator_of

_REMEDY = (
    "Give val_dataloader frames of its own: a list in `ann_file`, or a share of the training "
    "list, with folds=dict(count=10, keep=[9]) for val and the other nine for train."
)


def _marks(samples: Iterable[Mapping[str, Any]]) -> set[str]:
    return set().union(*map(fingerprints, samples))


def _among(dataset: Any, marks: Collection[str]) -> list[str]:
    return [s.get("sample_id", s["img_path"]) for s in entries(dataset) if is_among(s, marks)]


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
    others = {
        "the training split also holds": _marks(entries(runner.train_dataloader.dataset)),
        "the test split also holds": _marks(_test_samples(runner)),
        "the starting checkpoint was trained on": set(trained_before),
    }
    for reason, marks in others.items():
        for name in _among(runner.val_dataloader.dataset, marks):
            raise InputError(f"{use} on '{name}', which {reason}. {_REMEDY}")


def check_untrained(dataset: Any, trained_on: Collection[str]) -> None:
    """Refuse a test ``dataset`` that has frames with the fingerprints of a checkpoint's own."""
    if names := _among(dataset, set(trained_on)):
        raise InputError(
            f"The checkpoint has trained on {len(names)} of the test frames, such as '{names[0]}', "
            "which would inflate its score. Take them out of the test split. To score training "
            "frames on purpose, pass --cfg-options default_hooks.setup_check.allow_trained=True."
        )
