"""Running the host's own train and test scripts."""

import gc
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from mmengine.config import Config

from .errors import InputError


def configs_folder() -> Path:
    """The shipped configs: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def load_config(path: str | Path) -> Config:
    if not Path(path).is_file():
        raise InputError(f"There is no config {path}. `ecolaf configs DIR` copies out ours.")
    return Config.fromfile(path)


def _start_cpu_ranks() -> list[str]:
    """mmengine assumes GPUs under a launcher. Without any, join over gloo and adapt the config."""
    if "RANK" not in os.environ or torch.cuda.is_available():
        return []
    torch.distributed.init_process_group("gloo")
    wrapper = ["model_wrapper_cfg.device_ids=None", "model_wrapper_cfg.broadcast_buffers=False"]
    return ["--cfg-options", "sync_bn=None", *wrapper]


def run_stock_tool(tool: str, arguments: Sequence[str]) -> None:
    """Run ``train`` or ``test`` of MMSeg, or of MMPreTrain if that is the config's scope."""
    config = next((argument for argument in arguments if argument.endswith(".py")), None)
    host = find_spec(load_config(config).get("default_scope", "mmseg") if config else "mmseg")
    if host is None or host.origin is None:
        raise InputError(f"The `default_scope` of {config} is not an installed package.")
    script = Path(host.origin).parent / ".mim" / "tools" / f"{tool}.py"
    sys.argv = [str(script), *arguments, *_start_cpu_ranks()]
    runpy.run_path(str(script), run_name="__main__")
    if torch.distributed.is_initialized():
        # A rank that exits with its group's threads still busy aborts, and the others are killed.
        torch.distributed.barrier()
        gc.collect()  # the runner's cycles hold the group
        torch.distributed.destroy_process_group()
