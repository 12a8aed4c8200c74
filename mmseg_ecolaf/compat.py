"""What OpenMMLab's releases need to run without a compiler and on a current PyTorch.

The host is imported inside the functions: this module loads with the package itself.
"""

import pickle
import sys
from collections.abc import Callable
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from .errors import InputError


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


def _checkpoint_globals() -> list[Any]:
    """The non-tensor objects in mmengine's checkpoints: logged scalars and their statistics."""
    import numpy as np
    from mmengine.logging import HistoryBuffer

    def statistic(owner: Any, name: str) -> Any:
        if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
            raise pickle.UnpicklingError(f"it asks for the attribute '{name}'")
        return getattr(HistoryBuffer, name)

    builders: list[Any] = [np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    return [
        HistoryBuffer,
        (statistic, "builtins.getattr"),
        np.ndarray,
        np.dtype,
        *(type(np.dtype(code)) for code in "?bBhHiIlLqQefd"),
        *((f, f"numpy.{c}.multiarray.{f.__name__}") for f in builders for c in ("core", "_core")),
    ]


def read_checkpoint(filename: str | Path, map_location: Any = "cpu") -> dict[str, Any]:
    """Read a ``.pth`` or ``.safetensors`` file without running anything stored in it."""
    import torch
    from safetensors.torch import load_file

    path = Path(filename).expanduser()
    if not path.is_file():
        raise InputError(f"There is no checkpoint at {path}. Check the path.")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_checkpoint_globals()):
            checkpoint = torch.load(path, map_location=map_location, weights_only=True)
        checkpoint.get("meta", {}).pop("config", None)  # Python text, which --resume executes
    except Exception as error:
        raise InputError(
            f"{path} is damaged, is no checkpoint, or holds objects that would run code when "
            f"loaded ({type(error).__name__}). Copy it again, or ask for a file of weights alone."
        ) from error
    return checkpoint


def _download_checkpoint(
    url: str,
    model_dir: str | None = None,
    map_location: Any = "cpu",
    progress: bool = True,
    **_: Any,
) -> dict[str, Any]:
    from torch import hub

    # Every Hugging Face model is called model.safetensors, so the name alone is no cache key.
    name = f"{sha256(url.encode()).hexdigest()[:12]}-{url.partition('?')[0].rpartition('/')[2]}"
    path = Path(model_dir or Path(hub.get_dir(), "checkpoints"), name)
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            hub.download_url_to_file(url, str(path), progress=progress)
        except OSError as error:
            raise InputError(
                f"Could not download {url} ({error}). Put a local path in its place in the "
                "config, or pass `--cfg-options model.from_scratch=True`."
            ) from error
    return read_checkpoint(path, map_location)


def use_safe_checkpoint_loading() -> None:
    """Send every checkpoint that mmengine opens, local or remote, to :func:`read_checkpoint`."""
    from mmengine.runner import checkpoint

    checkpoint.CheckpointLoader.register_scheme("", read_checkpoint, force=True)
    checkpoint.load_url = _download_checkpoint  # shared by http://, open-mmlab:// and the rest
