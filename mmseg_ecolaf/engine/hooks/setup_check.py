"""Refusing a model, dataset and checkpoint that do not belong together."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ...belief.fusion import LAMBDA
from ...belief.mass import EPSILON
from ...compat.precision import half_is_fast
from ...compat.runner import is_resuming, is_training, loaded_from
from ...compat.terminal import is_quiet, tell
from ...datasets.base import entries, members
from ...datasets.survey import check_recorded
from ...errors import InputError
from ...models.base import unwrap
from ...models.segmentors.ecolaf import ECoLaF
from ...models.utils.audit import ADDABLE, SAME_CONFIG
from ...models.utils.weights import has_pretrained
from ...sensors.modality import Modalities
from ...sensors.units import parse_units
from ..description import as_data, description_of
from ..leaks import check_leaks
from ..reuse import Layout, adapt, layout_of, may_start_afresh
from .agreement import AgreementHook, agreement_of
from .calibration import CalibrationHook, calibrator_of
from .optimization import OptimizationHook
from .progress import ProgressHook

# Settings that change what a network computes, but not the shape of any weight; with defaults.
_BEHAVIOUR: dict[str, Any] = {
    "discount": True, "lam": LAMBDA, "eps": EPSILON, "align_corners": False, "style": "pytorch",
    "join": "concat", "gain": 10.0, "strides": None, "dilations": None, "in_index": None,
    "out_indices": None, "pool_scales": None, "num_heads": None, "act_cfg": None,
    "input_size": 1.0, "rows": False,
}  # fmt: skip
_UNRELATED = ("modalities", "test_cfg", "data_preprocessor", "health", "norm_cfg")


def _behaviour(config: Mapping[str, Any], path: str = "model") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if key in _BEHAVIOUR or (key == "type" and path.endswith((".head", ".fusion"))):
            yield f"{path}.{key}", list(value) if isinstance(value, tuple) else value
        elif isinstance(value, Mapping) and key not in _UNRELATED:
            yield from _behaviour(value, f"{path}.{key}")


def _check_behaviour(
    name: str, stored: Mapping[str, Any], config: Mapping[str, Any], resumes: bool
) -> None:
    theirs, ours = dict(_behaviour(stored)), dict(_behaviour(as_data(config.get("module", config))))
    # CompanyFusion also runs experts that were trained for the plain rule, but cannot resume them.
    before, now = (own.pop("model.fusion.type", "DempsterFusion") for own in (theirs, ours))
    if resumes or (before, now) != ("DempsterFusion", "CompanyFusion"):
        theirs["model.fusion.type"], ours["model.fusion.type"] = before, now
    for own in (theirs, ours) if before == "CompanyFusion" else ():
        own.setdefault("model.fusion.discount", "unset")
    # An input size may be given for each sensor, and only those of both models must agree.
    sensors = [
        Modalities(own["modalities"]).names for own in (stored, config.get("module", config))
    ]
    for own in (theirs, ours):
        sizes = own.pop("model.experts.input_size", 1.0)
        for sensor in set(sensors[0]) & set(sensors[1]):
            size = sizes.get(sensor, 1.0) if isinstance(sizes, Mapping) else sizes
            own[f"model.experts.input_size.{sensor}"] = (
                list(size) if isinstance(size, tuple) else size
            )
    for path in {**theirs, **ours}:
        default = _BEHAVIOUR.get(path.rpartition(".")[2])
        before, now = theirs.get(path, default), ours.get(path, default)
        if None not in (before, now) and before != now:
            raise InputError(
                f"{name} was trained with {path}={before}, but the config has {now}. {SAME_CONFIG}"
            )


def _difference(name: str, old: Layout, new: Layout) -> str | None:
    """How the checkpoint's sensors or classes differ from the config's."""
    try:
        old.modalities.check_same(new.modalities, name, "the config", SAME_CONFIG)
    except InputError as error:
        return str(error)
    if list(old.classes) == new.classes:
        return None
    return (
        f"{name} was made for the classes {old.classes}, but the config has {new.classes}. "
        f"{SAME_CONFIG}"
    )


@HOOKS.register_module()
class SetupCheckHook(Hook):
    """Compares sensors, classes and settings, which the shapes of weights cannot tell apart.

    It also adds the hooks that training must not go without, whatever ``custom_hooks`` lists.
    """

    def before_run(self, runner: Runner) -> None:
        self.loaded, self.stored = False, dict[str, Any]()
        wanted: list[type[Hook]] = [ProgressHook] if is_quiet(runner) else []
        if is_training(runner):
            wanted += [OptimizationHook]
            wanted += [CalibrationHook] if calibrator_of(runner) is not None else []
            wanted += [AgreementHook] if agreement_of(runner) is not None else []
        for kind in wanted:
            if not any(isinstance(hook, kind) for hook in runner.hooks):
                runner.register_hook(kind())

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        name, model = loaded_from(runner) or "The checkpoint", unwrap(runner.model)
        self.loaded, self.stored = True, description_of(checkpoint, name) or {}
        starts = is_training(runner) and not is_resuming(runner)
        weights = checkpoint.get("state_dict", checkpoint)
        if self.stored:
            loader = runner.train_dataloader if is_training(runner) else runner.test_dataloader
            old = layout_of(self.stored)
            new = Layout(model.modalities, list(loader.dataset.metainfo["classes"]))
            if model.frozen or not starts:
                _check_behaviour(name, self.stored["model"], runner.cfg.model, is_resuming(runner))
            if (difference := _difference(name, old, new)) and starts and isinstance(model, ECoLaF):
                tell(runner, f"From {name}: {adapt(weights, model, old, new)}.")
                return
            if difference:
                raise InputError(difference)
        if starts:
            # Training may add gates and a calibrator, which then start from their initial weights.
            model.upgrade(weights)
            for key, value in model.state_dict().items():
                if key.startswith(ADDABLE) and may_start_afresh(key, model):
                    weights.setdefault(key, value)
            tell(runner, f"From {name}: reused all of its weights.")

    def before_val(self, runner: Runner) -> None:
        runner.val_loop.fp16 = runner.val_loop.fp16 and half_is_fast(get_device())

    def _check_dataset(self, runner: Runner, split: str, dataset: Any) -> None:
        model, classes = unwrap(runner.model), dataset.metainfo["classes"]
        if len(classes) != model.num_classes:
            raise InputError(
                f"The {split} dataset has {len(classes)} classes, but the model has "
                f"{model.num_classes}. Set `num_classes` in the config's model to {len(classes)}."
            )
        for member in members(dataset):
            getattr(member, "modalities", model.modalities).check_same(
                model.modalities,
                f"The {split} dataset",
                "the model",
                "Hand the same `modalities` to both.",
            )

    def before_train(self, runner: Runner) -> None:
        model, dataset = unwrap(runner.model), runner.train_dataloader.dataset
        self._check_dataset(runner, "training", dataset)
        check_recorded(entries(dataset), model.modalities.names, "training")
        if runner.val_loop:
            validated = runner.val_dataloader.dataset
            self._check_dataset(runner, "validation", validated)
            if list(validated.metainfo["classes"]) != list(dataset.metainfo["classes"]):
                raise InputError("Training and validation name other classes. Give both one list.")
        if model.frozen and not (self.loaded or has_pretrained(model)):
            raise InputError(
                "freeze_experts would keep the experts untrained. Set `load_from` to a finished "
                "checkpoint."
            )
        check_leaks(runner, self.stored.get("trained_on", ()))

    def before_test(self, runner: Runner) -> None:
        model, dataset = unwrap(runner.model), runner.test_dataloader.dataset
        self._check_dataset(runner, "test", dataset)
        runner.test_loop.fp16 = runner.test_loop.fp16 and half_is_fast(get_device())
        needed = [name for name in model.modalities.names if name not in model.scenario.failed]
        check_recorded(entries(dataset), needed, "test")
        for member in members(dataset):
            member.units = parse_units(self.stored.get("units"))
