"""The ``ecolaf`` command. A subcommand is the ``run`` of its module, imported only when called."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import InputError
from .messages import message_for

_STOCK_TOOLS = ("train", "test", "get-flops", "browse-dataset")


class _Once(argparse.Action):
    """Stores a value. The stock action lets a second use of an option replace the first."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("given_options", set())
        if self.dest in given:
            many = "give all its values after one" if self.nargs else "it takes one value"
            raise InputError(f"{option} is given twice, but {many}.")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ecolaf", description="Train, measure and ship models that survive sensor failures."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        sub.register("action", None, _Once)
        sub.set_defaults(module=name.replace("-", "_"))
        return sub

    def out(sub: argparse.ArgumentParser, default: str) -> None:
        sub.add_argument("--out", type=Path, default=Path(default), help="default: %(default)s")

    def checkpoint(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("checkpoint", type=Path)
        sub.add_argument(
            "--import",
            dest="imports",
            action="append",
            metavar="MODULE",
            help="a module of yours that registers a component of the model",
        )

    out(command("demo", "train and test on small synthetic scenes"), "work_dirs/demo")

    sub = command("configs", "copy the shipped configs into a new folder")
    sub.add_argument("out", type=Path, metavar="DIR")

    sub = command("init", "read a dataset, and write a config that trains on it")
    sub.add_argument("root", type=Path, metavar="ROOT")
    sub.add_argument(
        "--sensors",
        nargs="+",
        action="extend",
        required=True,
        metavar="NAME=PATTERN",
        help="a path under ROOT with * for the stem, and any bands: 'rgb=images/*.png[0,1,2]'",
    )
    sub.add_argument("--labels", required=True, metavar="PATTERN", help="such as '*_mask.tif'")
    out(sub, "mine.py")
    sub.add_argument(
        "--classes",
        nargs="+",
        action="extend",
        metavar="NAME[=VALUES]",
        help="names in the order of the labels' values; or tumour=1,2,4 water=#0000ff fg=128..255",
    )
    sub.add_argument("--ignore", metavar="VALUES", help="labels that do not count: 0,255 or none")
    sub.add_argument("--lists", type=Path, metavar="DIR", help="where train.txt and the like lie")
    sub.add_argument(
        "--split-by",
        metavar="HOW",
        help="split anew: by 'runs' of frames, or by the subfolders of a level such as 2",
    )
    for option, text in (
        ("--optional", "sensors that some samples lack"),
        ("--any-range", "sensors whose values vary more than units would"),
    ):
        sub.add_argument(
            option, nargs="+", action="extend", default=[], metavar="SENSOR", help=text
        )
    sub.add_argument("--skip-incomplete", action="store_true", help="leave out what lacks a file")
    sub.add_argument("--keep-copies", action="store_true", help="do not compare the frames")
    sub.add_argument("--from", dest="start", type=Path, metavar="CHECKPOINT", help="build on it")
    for option in ("--crop", "--batch", "--epochs"):
        sub.add_argument(option, type=int, help="default: chosen for the data")

    sub = command("check-data", "list a dataset's problems and statistics")
    sub.add_argument("config", type=Path)
    out(sub, "work_dirs/check_data")

    for tool in _STOCK_TOOLS:
        command(tool, f"run the host's stock {tool.replace('-', '_')}.py")

    sub = command("report", "set test runs side by side")
    sub.add_argument("runs", nargs="+", metavar="RUN", help="a work_dir, or its robustness.json")
    sub.add_argument("--published", action="store_true", help="add the paper's columns")
    out(sub, "work_dirs/report")

    sub = command("baselines", "train a model and its baselines on one budget, and compare them")
    sub.add_argument("config", type=Path)
    sub.add_argument(
        "--run", type=Path, help="a tested work_dir of the model, not to train it again"
    )
    sub.add_argument("--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    sub.add_argument("--out", type=Path, help="default: work_dirs/<config>_baselines")

    sub = command("predict", "label files, folders or videos with a checkpoint or an ONNX file")
    checkpoint(sub)
    sub.add_argument(
        "--input",
        nargs="+",
        action="extend",
        required=True,
        metavar="SENSOR=PATH",
        help="a file, a folder or a video; name a sensor once for each of its files",
    )
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument(
        "--pair-within",
        type=float,
        metavar="SECONDS",
        help="pair videos, or files named by their time, within this tolerance; default: 0.02",
    )
    sub.add_argument("--device", help="default: cuda if there is one")
    sub.add_argument("--amp", action="store_true", help="run the experts in half precision")
    sub.add_argument("--slide", type=int, metavar="SIDE", help="work in windows of this size")
    sub.add_argument("--no-panels", dest="panels", action="store_false", help="draw no pictures")
    sub.add_argument(
        "--labels",
        choices=("indices", "values", "colours"),
        default="indices",
        help="write class indices (the default), the dataset's own values, or colours",
    )
    sub.add_argument("--arrays", action="store_true", help="also save every map, as .npz")
    sub.add_argument(
        "--unsure", type=float, default=1, metavar="U", help="no label if uncertainty exceeds U"
    )

    sub = command("export", "write a checkpoint as one ONNX file, and check it")
    checkpoint(sub)
    sub.add_argument("--out", type=Path, help="default: the checkpoint's name, with .onnx")
    sub.add_argument("--plain", action="store_true", help="without control flow: all of it runs")
    precision = sub.add_mutually_exclusive_group()
    for option, text in (("--int8", "8-bit"), ("--half", "half-precision")):
        precision.add_argument(
            option,
            nargs="+",
            metavar="SENSOR=FOLDER",
            help=f"{text} experts, checked on these frames",
        )

    sub = command("trials", "train and test classifiers on Washington's ten trials")
    sub.add_argument("configs", nargs="+", type=Path, metavar="CONFIG")
    sub.add_argument("--trials", nargs="+", default=[*map(str, range(1, 11))], help="default: all")
    sub.add_argument("--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    out(sub, "work_dirs/trials")

    sub = command("convert-nyuv2", "build the small or the full NYUv2 set from the download")
    sub.add_argument("labeled", type=Path, help="nyu_depth_v2_labeled.mat")
    sub.add_argument("--splits", type=Path, required=True, help="splits.mat")
    sub.add_argument("--mapping", type=Path, required=True, help="classMapping40.mat")
    sub.add_argument("--full", action="store_true", help="the benchmark: 640 x 480, 40 classes")
    sub.add_argument("--out", type=Path, help="default: data/nyuv2, or data/nyuv2_40")
    return parser


def _run(arguments: Sequence[str]) -> None:
    if arguments and arguments[0] in _STOCK_TOOLS:
        from .stock import run_stock_tool

        run_stock_tool(arguments[0], arguments[1:])
    else:
        args = _parser().parse_args(arguments)
        for module in getattr(args, "imports", None) or ():
            import_module(module)
        import_module(f".{args.module}", __name__).run(args)


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake ends it with one message and status 1."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, TextIOWrapper):  # the terminal may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(arguments)
    except KeyboardInterrupt:
        resumes = " To continue from the last checkpoint, add --resume." * (
            arguments[:1] == ["train"]
        )
        print(f"\nInterrupted. The files that were written are whole.{resumes}", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if (message := message_for(error)) is None:
            raise
        sys.exit(f"error: {message}")
