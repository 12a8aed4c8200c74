"""Importing the host without a compiler, and beside a recent ``transformers``."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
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


class _ExtensionFinder(MetaPathFinder, Loader):
    """Python asks it last, so only where the compiled ``mmcv._ext`` is absent."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:  # type: ignore[override]
        return ModuleSpec(name, self) if name == "mmcv._ext" else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MissingExtension(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def supply_mmcv_extension_on_demand() -> None:
    """Stand in for ``mmcv._ext`` if and when it is imported, as ``mmseg.models`` does."""
    sys.meta_path.append(_ExtensionFinder())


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
