"""``ecolaf configs``: a copy of the shipped configs."""

import shutil
from argparse import Namespace

from ..config_files import configs_folder
from ..errors import InputError


def run(args: Namespace) -> None:
    if args.out.exists():
        raise InputError(f"{args.out} exists already. Name a new folder.")
    shutil.copytree(configs_folder(), args.out, ignore=shutil.ignore_patterns("__pycache__"))
    print(f"Copied the configs to {args.out}")
