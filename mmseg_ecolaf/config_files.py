"""Finding and reading configs."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config, DictAction

from .errors import InputError


def configs_folder() -> Path:
    """The shipped configs: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def load_config(path: str | Path, options: Sequence[str] = ()) -> Config:
    """Read a config, and apply ``KEY=VALUE`` options as ``--cfg-options`` does."""
    if not Path(path).is_file():
        raise InputError(f"There is no config {path}. `ecolaf configs DIR` copies out ours.")
    if malformed := [option for option in options if "=" not in option]:
        raise InputError(f"--cfg-options takes KEY=VALUE, not '{malformed[0]}'.")
    parser = ArgumentParser()
    parser.add_argument("options", nargs="*", action=DictAction)
    config = Config.fromfile(path)
    config.merge_from_dict(parser.parse_args(["--", *options]).options or {})
    return config
