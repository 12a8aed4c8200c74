"""Checking a config from a stranger before any registry sees it."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ..errors import InputError

HOSTS = {"mmseg": "mmseg_ecolaf.plugin", "mmpretrain": "mmseg_ecolaf.recognition"}
# The hosts' other components open files, unpickle them or fetch code as they are built or run.
_SAFE = re.compile(
    r"mmseg\.models\.(backbones\.(?!vpd)|necks|decode_heads|utils|data_preprocessor)"
    r"|mmseg\.models\.segmentors\.(cascade_)?encoder_decoder"
    r"|mmpretrain\.models\.(backbones|necks|utils\.norm)"
    r"|mmcv\.(cnn\.bricks|ops)|mmengine\.(model|utils\.dl_utils)|torch\.nn|mmseg_ecolaf\."
    r"|(mmcv|mmseg\.datasets|mmpretrain\.datasets)\.transforms\.(processing|transforms)\.(?!Albu)"
)
_SHIPPED = ("mmseg", "mmseg_ecolaf", "mmpretrain", "mmcv", "mmengine", "torch")
# Each is looked up in a registry.
_NAMES = ("type", "norm_layer")
# `dict()` makes a key of the first of a pair, so these must not hide in a list.
_KEYS = (*_NAMES, "_scope_", "pretrained", "checkpoint_path", "init_cfg", "loss_decode")
# Below these, text may be a folder or a failure. Only our code reads it, and opens nothing.
_FREE_TEXT = ("modalities", "units", "test_cfg", "failures", "cache")


def _lookup(name: object, scope: object, kind: str) -> Any:
    """A registry's own lookup would also import, and call, any dotted name."""
    prefix, _, bare = str(name).rpartition(".")
    if (host := prefix or scope) not in HOSTS:
        return None
    registry = getattr(import_module(f"{host}.registry"), kind)
    registry.import_from_location()
    return registry.module_dict.get(bare) or registry.parent.module_dict.get(bare)


def check_buildable(
    value: Any, scope: object, kind: str, origin: object, free_text: bool = False
) -> None:
    """Refuse anything in a config that could import a module, open a file or start a download.

    Args:
        kind: The registry, such as ``MODELS``.
        free_text: Whether text may look like a path, as a user's own component may need.
    """

    def refuse(what: str) -> InputError:
        return InputError(
            f"{origin} names {what}, which is not registered or not safe to build. If it is a "
            "component of yours, import its module first (--import MODULE)."
        )

    if isinstance(value, str):
        if not (free_text or re.fullmatch(r"[\w.+-]*", value)):
            raise refuse(f"'{value[:80]}'")
    elif isinstance(value, list | tuple):
        if len(value) == 2 and value[0] in _KEYS:
            raise refuse(f"'{value[0]}'")
        for item in value:
            check_buildable(item, scope, kind, origin, free_text)
    elif isinstance(value, Mapping):
        if not isinstance(scope := value.get("_scope_", scope), str) or scope not in HOSTS:
            raise refuse(f"the scope '{scope}'")
        for key in (key for key in _NAMES if key in value):
            found = _lookup(value[key], scope, kind)
            path = f"{getattr(found, '__module__', '')}.{getattr(found, '__name__', '')}"
            free_text = path.partition(".")[0] not in _SHIPPED
            if found is None or not (free_text or _SAFE.match(path)):
                raise refuse(f"the component '{value[key]}'")
        scope = str(value.get("type", "")).rpartition(".")[0] or scope
        for key, item in value.items():
            free = key != "model_name" and (free_text or key in _FREE_TEXT)  # timm takes addresses
            check_buildable(item, scope, kind, origin, free)
