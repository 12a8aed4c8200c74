"""``ecolaf train``, ``test``, ``get-flops`` and ``browse-dataset``: the host's own scripts."""

import gc
import os
import runpy
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import torch

from ..compat.analysis import accept_shape_beside_inputs
from ..compat.terminal import quiet_host
from ..config_files import load_config
from ..engine.work_dir import FINAL
from ..errors import InputError


def _start_cpu_ranks() -> list[str]:
    """mmengine assumes GPUs under a launcher. Without any, join over gloo and adapt the config."""
    if "RANK" not in os.environ or torch.cuda.is_available():
        return []
    torch.distributed.init_process_group("gloo")
    wrapper = ["model_wrapper_cfg.device_ids=None", "model_wrapper_cfg.broadcast_buffers=False"]
    return ["--cfg-options", "sync_bn=None", *wrapper]


def _with_checkpoint(arguments: Sequence[str], config: str) -> list[str]:
    """Where ``ecolaf test`` names only a config, add the model that its training ended with."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("--work-dir")
    after = arguments.index(config) + 1
    named = any(argument.endswith((".pth", ".pt", ".safetensors")) for argument in arguments)
    if named or (arguments[after:] and not arguments[after].startswith("-")):
        return list(arguments)
    work_dir = parser.parse_known_args(arguments)[0].work_dir or load_config(config).get("work_dir")
    model = Path(work_dir or Path("work_dirs", Path(config).stem), FINAL)
    if not model.is_file():
        raise InputError(
            f"There is no {model}. Train first, or name a checkpoint after the config."
        )
    return [*arguments[:after], str(model), *arguments[after:]]


def run_stock_tool(tool: str, arguments: Sequence[str]) -> None:
    """Run a script of MMSeg, or of MMPreTrain if that is the config's scope."""
    quiet = tool in ("train", "test") and "--verbose" not in arguments
    with quiet_host() if quiet else nullcontext():
        _run(tool, [argument for argument in arguments if argument != "--verbose"])


def _run(tool: str, arguments: Sequence[str]) -> None:
    config = next((argument for argument in arguments if argument.endswith(".py")), None)
    host = find_spec(load_config(config).get("default_scope", "mmseg") if config else "mmseg")
    if tool == "test" and config:
        arguments = _with_checkpoint(arguments, config)
    if host is None or host.origin is None:
        raise InputError(f"The `default_scope` of {config} is not an installed package.")
    tools = Path(host.origin).parent / ".mim" / "tools"
    script = min(tools.rglob(f"{tool.replace('-', '_')}.py"), key=lambda path: len(path.parts))
    sys.argv = [str(script), *arguments, *_start_cpu_ranks()]
    if tool == "get-flops":
        accept_shape_beside_inputs()
    runpy.run_path(str(script), run_name="__main__")
    if torch.distributed.is_initialized():
        # A rank that exits with its group's threads still busy aborts, and the others are killed.
        torch.distributed.barrier()
        gc.collect()  # the runner's cycles hold the group
        torch.distributed.destroy_process_group()
