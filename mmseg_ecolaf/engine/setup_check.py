"""Refusing a model, dataset and checkpoint that do not belong together."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ..errors import InputError
from ..modality import Modalities
from ..models.sensor_model import unwrap
from .description import description_of


def _layout(modalities: Modalities) -> list[tuple[str, int]]:
    return [(sensor.name, sensor.channels) for sensor in modalities]


@HOOKS.register_module()
class SetupCheckHook(Hook):
    """Compares sensors and classes by name, which the shapes of weights cannot tell apart."""

    def _check_dataset(self, runner: Runner, dataset: Any) -> None:
        model, classes = unwrap(runner.model), dataset.metainfo["classes"]
        if len(classes) != model.num_classes:
            raise InputError(
                f"The dataset has {len(classes)} classes, but the model has {model.num_classes}. "
                f"Set `num_classes` in the config's model to {len(classes)}."
            )
        declared = _layout(getattr(dataset, "modalities", model.modalities))
        if declared != _layout(model.modalities):
            raise InputError(
                f"The dataset has the sensors {declared}, but the model has "
                f"{_layout(model.modalities)}. Hand the same `modalities` to both."
            )

    def before_train(self, runner: Runner) -> None:
        self._check_dataset(runner, runner.train_dataloader.dataset)

    def before_test(self, runner: Runner) -> None:
        self._check_dataset(runner, runner.test_dataloader.dataset)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        name = runner.cfg.get("load_from") or "The checkpoint"
        if (description := description_of(checkpoint, name)) is None:
            return
        stored = _layout(Modalities(description["model"]["modalities"]))
        pairs: dict[str, Any] = {"sensors": (stored, _layout(unwrap(runner.model).modalities))}
        if metainfo := runner.visualizer.dataset_meta:  # every loop sets it
            pairs["classes"] = (description["classes"], list(metainfo["classes"]))
        for what, (theirs, ours) in pairs.items():
            if theirs != ours:
                raise InputError(
                    f"{name} was made for the {what} {theirs}, but the config has {ours}. "
                    "Use the config that it was trained with."
                )
