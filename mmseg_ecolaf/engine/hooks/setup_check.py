"""Refusing a model, dataset and checkpoint that do not belong together."""

from typing import Any

from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ...checkpoints.audit import check_behaviour, difference
from ...checkpoints.description import description_of
from ...checkpoints.reuse import Layout, adapt, layout_of, start_missing_parts
from ...compat.precision import half_is_fast
from ...compat.runner import is_resuming, is_training, loaded_from
from ...compat.terminal import is_quiet, tell
from ...datasets.base import entries, members
from ...datasets.survey import check_recorded
from ...errors import InputError
from ...models.base import unwrap
from ...models.segmentors.ecolaf import ECoLaF
from ...models.utils.weights import has_pretrained
from ...sensors.units import parse_units
from ..leaks import check_leaks, check_untrained
from .agreement import AgreementHook, check_of
from .calibration import CalibrationHook, calibrator_of
from .optimization import OptimizationHook
from .progress import ProgressHook


@HOOKS.register_module()
class SetupCheckHook(Hook):
    """Compares sensors, classes and settings, which the shapes of weights cannot tell apart.

    It also adds the hooks that training must not go without, whatever ``custom_hooks`` lists.

    Args:
        allow_trained: Test on frames that the checkpoint has trained on, too.
    """

    def __init__(self, allow_trained: bool = False) -> None:
        self.allow_trained = allow_trained

    def before_run(self, runner: Runner) -> None:
        self.loaded, self.stored = False, dict[str, Any]()
        wanted: list[type[Hook]] = [ProgressHook] if is_quiet(runner) else []
        if is_training(runner):
            wanted += [OptimizationHook]
            wanted += [CalibrationHook] if calibrator_of(runner) is not None else []
            wanted += [AgreementHook] if check_of(runner) is not None else []
        for kind in wanted:
            if not any(isinstance(hook, kind) for hook in runner.hooks):
                runner.register_hook(kind())

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        name, model = loaded_from(runner) or "The checkpoint", unwrap(runner.model)
        self.loaded, self.stored = True, description_of(checkpoint)
        starts = is_training(runner) and not is_resuming(runner)
        weights = checkpoint.get("state_dict", checkpoint)
        if self.stored:
            loader = runner.train_dataloader if is_training(runner) else runner.test_dataloader
            old = layout_of(self.stored)
            new = Layout(model.modalities, list(loader.dataset.metainfo["classes"]))
            if model.frozen or not starts:
                check_behaviour(name, self.stored["model"], runner.cfg.model, is_resuming(runner))
            if (problem := difference(name, old, new)) and starts and isinstance(model, ECoLaF):
                tell(runner, f"From {name}: {adapt(weights, model, old, new)}.")
                return
            if problem:
                raise InputError(problem)
        if starts:
            start_missing_parts(weights, model)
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
        if not self.allow_trained:
            check_untrained(dataset, self.stored.get("trained_on", ()))
        for member in members(dataset):
            member.units = parse_units(self.stored.get("units"))
