"""Opening and downloading checkpoints without running anything that they hold."""

import pickle
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import checkpoint as host
from safetensors.torch import load_file
from torch import hub

from ..errors import InputError

OFFLINE_REMEDY = (
    "Download it on another machine and put its path in the config, or pass "
    "`--cfg-options model.from_scratch=True`."
)


def _checkpoint_globals() -> list[Any]:
    """The non-tensor objects in mmengine's checkpoints: logged scalars and their statistics."""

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
    address = urlparse(url)
    plain = Path(model_dir or Path(hub.get_dir(), "checkpoints"), Path(address.path).name)
    # PyTorch caches by name alone, but many files are called model.safetensors or weights.pth.
    path = plain.with_name(f"{sha256(url.encode()).hexdigest()[:12]}-{plain.name}")
    if not path.is_file() and plain.is_file() and hub.HASH_REGEX.search(plain.name):
        path = plain  # a name that holds the file's hash is unique
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            hub.download_url_to_file(url, str(path), progress=progress)
        except OSError as error:
            if not plain.is_file() or "/resolve/" in address.path:  # Hugging Face's generic names
                raise InputError(f"Could not download {url} ({error}). {OFFLINE_REMEDY}") from error
            path = plain
    return read_checkpoint(path, map_location)


def use_safe_checkpoint_loading(finish: Callable[[dict[str, Any], str], dict[str, Any]]) -> None:
    """Send every checkpoint that mmengine opens, local or remote, to :func:`read_checkpoint`.

    Args:
        finish: Takes the checkpoint and its name, and returns what mmengine is to get.
    """

    def load_from_local(filename: str, map_location: Any = "cpu") -> dict[str, Any]:
        """The host prints a part of this name as it loads."""
        return finish(read_checkpoint(filename, map_location), filename)

    def load_url(url: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return finish(_download_checkpoint(url, *args, **kwargs), url)

    host.CheckpointLoader.register_scheme("", load_from_local, force=True)
    host.load_url = load_url  # shared by http://, open-mmlab:// and the rest
