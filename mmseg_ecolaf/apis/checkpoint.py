"""A model from its checkpoint alone, running nothing that the file could have smuggled in."""

import warnings
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from .. import plugin  # noqa: F401
from ..checkpoints.description import description_of
from ..checkpoints.migration import open_checkpoint
from ..compat.registries import HOSTS, check_buildable
from ..errors import InputError
from ..models.base import SensorModel


def load_model(
    path: str | Path, test_cfg: Mapping[str, Any] | None = None
) -> tuple[SensorModel, Config]:
    """The model in eval mode on the CPU, and the checkpoint's description of it.

    Args:
        test_cfg: Changes to the stored ``model.test_cfg``.
    """
    checkpoint = open_checkpoint(path)
    description = description_of(checkpoint)
    if description.get("scope") not in HOSTS:
        raise InputError(
            f"{path} does not describe its model. Use a checkpoint that tools/train.py wrote with "
            "SensorCheckpointHook, or pass its config to MMSeg's `init_model`."
        )
    scope = description["scope"]
    import_module(HOSTS[scope])
    check_buildable(description["model"], scope, "MODELS", path)
    check_buildable(description["pipeline"], scope, "TRANSFORMS", path)
    init_default_scope(scope)
    config = Config(description)
    for step in config.pipeline:
        if step.get("type") == "LoadSensors":
            step["units"] = description["units"]
    # A failure that the training config tested under is no part of the model.
    sliding = ("mode", "crop_size", "stride")
    stored = {k: v for k, v in (config.model.get("test_cfg") or {}).items() if k in sliding}
    config.model.test_cfg = ConfigDict({**stored, **(test_cfg or {})})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mmseg")  # about losses, which nothing here uses
        model = revert_sync_batchnorm(MODELS.build(config.model))
    model.load_state_dict(checkpoint["state_dict"], strict=False)  # the model checks its own keys
    return model.eval(), config
