"""The ``ecolaf`` command. A subcommand is the ``run`` of its module, imported only when called."""

import argparse
import errno
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from .. import __version__
from ..errors import InputError

_STOCK_TOOLS = ("train", "test", "get-flops", "browse-dataset")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ecolaf", description="Train, measure and ship models that survive sensor failures."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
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
    sub.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    sub.add_argument("--out", type=Path, help="default: work_dirs/<config>_baselines")

    sub = command("predict", "label files, folders or videos with a checkpoint")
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
    sub.add_argument("--arrays", action="store_true", help="also save every map, as .npz")
    sub.add_argument(
        "--unsure", type=float, default=1, metavar="U", help="no label if uncertainty exceeds U"
    )

    sub = command("export", "write a checkpoint as one ONNX file, and check it")
    checkpoint(sub)
    sub.add_argument("--out", type=Path, help="default: the checkpoint's name, with .onnx")

    sub = command("trials", "train and test classifiers on Washington's ten trials")
    sub.add_argument("configs", nargs="+", type=Path, metavar="CONFIG")
    sub.add_argument("--trials", nargs="+", default=[*map(str, range(1, 11))], help="default: all")
    sub.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    out(sub, "work_dirs/trials")

    sub = command("convert-nyuv2", "build the small NYUv2 set from the download")
    sub.add_argument("labeled", type=Path, help="nyu_depth_v2_labeled.mat")
    sub.add_argument("--splits", type=Path, required=True, help="splits.mat")
    sub.add_argument("--mapping", type=Path, required=True, help="classMapping40.mat")
    out(sub, "data/nyuv2")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake ends it with one message and status 1."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if arguments and arguments[0] in _STOCK_TOOLS:
            from .stock import run_stock_tool

            run_stock_tool(arguments[0], arguments[1:])
        else:
            args = _parser().parse_args(arguments)
            for module in getattr(args, "imports", None) or ():
                import_module(module)
            import_module(f".{args.module}", __name__).run(args)
    except InputError as error:
        sys.exit(f"error: {error.summary()}")
    except (PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError) as error:
        sys.exit(f"error: {error}. Choose another path.")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG):
            raise
        sys.exit(f"error: {error}. Earlier files are whole. Free some space, or write elsewhere.")
