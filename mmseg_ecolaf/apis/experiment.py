"""Training and then testing a config with the stock tools, in a way that can be interrupted."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from pprint import pformat
from threading import Lock
from unittest.mock import patch

from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope

from ..config_files import load_config
from ..datasets.base import entries
from ..datasets.fingerprints import split_digest
from ..engine.work_dir import last_checkpoint
from ..errors import InputError
from ..files import atomic_path
from ..report import record

# Options under these keys describe how streams are joined, but for those that a stream has too.
_OF_THE_JOIN = ("model.", "default_hooks.robustness.subsets", "default_hooks.stages")
_OF_STREAMS = ("model.stream", "model.num_classes", "model.from_scratch")
_ENVIRONMENT = Lock()  # a config reads the process's variables, and threads may run several


def _run(arguments: Sequence[object], log: Path, environment: Mapping[str, str]) -> None:
    command = [sys.executable, "-m", "mmseg_ecolaf", *map(str, arguments)]
    with log.open("a") as file:
        run = subprocess.run(command, stdout=file, stderr=file, env={**os.environ, **environment})
    if run.returncode:
        said = log.read_text(errors="replace").strip()
        reason = said.rpartition("\nerror: ")[2] if "\nerror: " in said[-2000:] else said[-500:]
        raise InputError(f"`ecolaf {arguments[0]}` failed; see {log}.\n{reason}")


def resolved_config(config: Path, options: Sequence[str], environment: Mapping[str, str]) -> Config:
    """Every setting of the run, with the config's bases and the variables filled in."""
    with _ENVIRONMENT, patch.dict(os.environ, environment):
        return load_config(config, options)


def _digest(config: Config, split: str) -> str:
    if not (loader := config.get(f"{split}_dataloader")):
        return ""
    with _ENVIRONMENT, DefaultScope.overwrite_default_scope(config.get("default_scope", "mmseg")):
        return split_digest(entries(DATASETS.build(loader["dataset"])))


def train_and_test(
    config: Path,
    work_dir: Path,
    options: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
) -> Path:
    """Do whatever is not yet done in ``work_dir``, and return the last checkpoint.

    Args:
        options: For ``--cfg-options``.
        environment: Variables to add, such as ``ECOLAF_DATA_ROOT``.
    """
    environment = environment or {}
    resolved = resolved_config(config, options, environment)
    recipe, data = (
        pformat(resolved.to_dict()),
        _digest(resolved, "train") + _digest(resolved, "val"),
    )
    stamp, data_stamp = work_dir / "recipe.txt", work_dir / "training_data.txt"
    if last_checkpoint(work_dir) and (not stamp.is_file() or stamp.read_text() != recipe):
        raise InputError(
            f"{work_dir} holds a run with other settings. Choose another --out, or delete it."
        )
    if last_checkpoint(work_dir) and data_stamp.is_file() and data_stamp.read_text() != data:
        raise InputError(
            f"{work_dir} holds a run on other training frames or labels. Choose another --out, or "
            "delete it."
        )
    for path, text in ((stamp, recipe), (data_stamp, data)):
        with atomic_path(path) as scratch:
            scratch.write_text(text)
    tested = (work_dir / record.FILE_NAME).is_file() and record.read(work_dir).get("content_digest")
    if tested != _digest(resolved, "test") or not last_checkpoint(work_dir):
        shared = ["--work-dir", work_dir, *(["--cfg-options", *options] if options else [])]
        log = work_dir / "console.log"
        print(f"Training and testing {work_dir.name} (log: {log})", flush=True)
        _run(["train", config, "--resume", *shared], log, environment)
        _run(["test", config, last_checkpoint(work_dir), *shared], log, environment)
    checkpoint = last_checkpoint(work_dir)
    assert checkpoint is not None
    return checkpoint


def train_in_stages(
    config: Path, work_dir: Path, options: Sequence[str], environment: Mapping[str, str]
) -> Path:
    """Like :func:`train_and_test`, after any streams that it starts from. Returns ``work_dir``.

    The streams train beside ``work_dir``, so that several configs share them.
    """
    work_dir, sources = work_dir.resolve(), []
    shared = [o for o in options if o.startswith(_OF_STREAMS) or not o.startswith(_OF_THE_JOIN)]
    streams = load_config(config).default_hooks.get("stages", {}).get("streams", {})
    for sensor, source in streams.items():
        # A stream's default work_dir bears the name of its config, which lies beside this one.
        name = Path(source).name
        own = train_in_stages(
            config.with_name(f"{name}.py"), work_dir.parent / name, shared, environment
        )
        sources.append(f"default_hooks.stages.streams.{sensor}={own}")
    train_and_test(config, work_dir, [*options, *sources], environment)
    return work_dir
