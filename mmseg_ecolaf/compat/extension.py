"""Importing the host without a compiler, and beside a recent ``transformers``."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

from ..errors import InputError


class _MissingExtension(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def operator(*args: Any, **kwargs: Any) -> NoReturn:
            raise InputError(
                f"This model calls mmcv's compiled operator '{name}', which mmcv-lite lacks. "
                "Install the full mmcv, or choose a component that does not need it."
            )

        return operator


def supply_mmcv_extension() -> None:
    """Stand in for ``mmcv._ext`` where it is absent, since ``mmseg.models`` imports it."""
    name, mmcv = "mmcv._ext", find_spec("mmcv")
    if mmcv is None or name in sys.modules:
        return
    if PathFinder.find_spec(name, mmcv.submodule_search_locations) is None:
        sys.modules[name] = _MissingExtension(name)
        sys.modules[name].__spec__ = ModuleSpec(name, None)


def skip_broken_language_models() -> None:
    """Keep MMPreTrain from importing its vision-language models where that would fail.

    It imports them if both packages are installed, and ``transformers`` 4.56 dropped their helpers.
    """
    if not all(map(find_spec, ("mmpretrain", "transformers", "pycocotools"))):
        return
    from importlib.metadata import version

    from packaging.version import Version

    if Version(version("transformers")) >= Version("4.56"):
        vars(import_module("mmpretrain.utils.dependency"))["WITH_MULTIMODAL"] = False
