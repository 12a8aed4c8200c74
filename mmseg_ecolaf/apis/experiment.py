"""Training and then testing a config with the stock tools, in a way that can be interrupted."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import InputError
from ..files import atomic_path
from ..report import record


def _run(arguments: Sequence[object], log: Path, environment: Mapping[str, str]) -> None:
    command = [sys.executable, "-m", "mmseg_ecolaf", *map(str, arguments)]
    with log.open("a") as file:
        run = subprocess.run(command, stdout=file, stderr=file, env={**os.environ, **environment})
    if run.returncode:
        said = log.read_text(errors="replace").strip()
        reason = said.rpartition("\nerror: ")[2] if "\nerror: " in said[-2000:] else said[-500:]
        raise InputError(f"`ecolaf {arguments[0]}` failed; see {log}.\n{reason}")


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
    variables = {k: v for k, v in {**os.environ, **environment}.items() if k.startswith("ECOLAF_")}
    recipe = "\n".join([*options, repr(sorted(variables.items())), config.read_text()])
    stamp, pointer = work_dir / "recipe.txt", work_dir / "last_checkpoint"
    if pointer.is_file() and (not stamp.is_file() or stamp.read_text() != recipe):
        raise InputError(
            f"{work_dir} holds a run with other settings. Choose another --out, or delete it."
        )
    with atomic_path(stamp) as scratch:
        scratch.write_text(recipe)
    if not (work_dir / record.FILE_NAME).is_file():
        shared = ["--work-dir", work_dir, *(["--cfg-options", *options] if options else [])]
        log = work_dir / "console.log"
        _run(["train", config, "--resume", *shared], log, environment)
        _run(["test", config, pointer.read_text().strip(), *shared], log, environment)
    return Path(pointer.read_text().strip())
