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
from ..compat import read_checkpoint
from ..engine.description import description_of
from ..errors import InputError
from ..models.sensor_model import SensorModel

_HOSTS = {"mmseg": "mmseg_ecolaf.plugin", "mmpretrain": "mmseg_ecolaf.recognition"}
# MMPreTrain's other models unpickle files or fetch code as they are built.
_SAFE_PRETRAIN = (
    "mmpretrain.models.backbones",
    "mmpretrain.models.necks",
    "mmpretrain.models.utils.norm",
)


def _registered(name: object, scope: object, kind: str) -> bool:
    """A registry's own lookup would also import, and call, any dotted name."""
    prefix, _, bare = str(name).rpartition(".")
    if (host := prefix or scope) not in _HOSTS:
        return False
    registry = getattr(import_module(f"{host}.registry"), kind)
    registry.import_from_location()
    found = registry.module_dict.get(bare) or registry.parent.module_dict.get(bare)
    module = getattr(found, "__module__", "")
    unsafe = module.startswith("mmpretrain.models") and not module.startswith(_SAFE_PRETRAIN)
    return found is not None and not unsafe


def _check_names(value: Any, scope: object, kind: str, origin: str | Path) -> None:
    if isinstance(value, Mapping):
        scope = value.get("_scope_", scope)
        if "type" in value:
            if not _registered(value["type"], scope, kind):
                raise InputError(
                    f"{origin} names the component '{value['type']}', which is not registered or "
                    "not safe to build. If it is yours, import its module first (--import MODULE)."
                )
            scope = str(value["type"]).rpartition(".")[0] or scope
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        _check_names(item, scope, kind, origin)


def restore_model(
    path: str | Path, test_cfg: Mapping[str, Any] | None = None
) -> tuple[SensorModel, Config]:
    """The model in eval mode on the CPU, and the checkpoint's description of it.

    Args:
        test_cfg: Changes to the stored ``model.test_cfg``.
    """
    checkpoint = read_checkpoint(path)
    description = description_of(checkpoint, path)
    if description is None or description["scope"] not in _HOSTS:
        raise InputError(
            f"{path} does not describe its model. Use a checkpoint that tools/train.py wrote with "
            "SensorCheckpointHook, or pass its config to MMSeg's `init_model`."
        )
    scope = description["scope"]
    import_module(_HOSTS[scope])
    _check_names(description["model"], scope, "MODELS", path)
    _check_names(description["pipeline"], scope, "TRANSFORMS", path)
    init_default_scope(scope)
    config = Config(description)
    stored = {k: v for k, v in config.model.get("test_cfg", {}).items() if k != "drop_modalities"}
    config.model.test_cfg = ConfigDict({**stored, "failure": "zeroed", **(test_cfg or {})})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mmseg")  # about losses, which nothing here uses
        model = revert_sync_batchnorm(MODELS.build(config.model))
    model.load_state_dict(checkpoint["state_dict"], strict=False)  # the model checks its own keys
    return model.eval(), config
