"""The ``ecolaf`` command. Each subcommand imports what it needs, so that ``--help`` is instant."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from . import __version__
from .errors import InputError

_STOCK_TOOLS = ("train", "test")


def _demo(args: argparse.Namespace) -> None:
    from .apis.demo import run_demo

    run_demo(args.out)


def _configs(args: argparse.Namespace) -> None:
    from .launch import configs_folder

    if args.out.exists():
        raise InputError(f"{args.out} exists already. Name a new folder.")
    shutil.copytree(configs_folder(), args.out, ignore=shutil.ignore_patterns("__pycache__"))
    print(f"Copied the configs to {args.out}")


def _check_data(args: argparse.Namespace) -> None:
    from .apis.check_data import check_data

    check_data(args.config, args.out)


def _predict(args: argparse.Namespace) -> None:
    from .apis import SensorInferencer
    from .apis.predict import predict_files

    test_cfg = {}
    if args.slide:
        stride = max(1, args.slide * 7 // 8)
        test_cfg = {"mode": "slide", "crop_size": (args.slide,) * 2, "stride": (stride, stride)}
    inferencer = SensorInferencer(args.checkpoint, args.device, test_cfg, args.amp)
    count = predict_files(inferencer, args.input, args.out, args.panels, args.arrays, args.unsure)
    print(f"Wrote the results of {count} to {args.out}")


def _trials(args: argparse.Namespace) -> None:
    from .recognition.trials import run_trials

    run_trials(args.configs, args.trials, args.out, args.cfg_options)


def _report(args: argparse.Namespace) -> None:
    from .report.command import write_report

    print(write_report(args.runs, args.out, args.published))
    print(f"Wrote report.md, report.csv, report.tex and {args.out / 'report.html'}")


def _export(args: argparse.Namespace) -> None:
    from .apis.export import export_onnx

    out = args.out or args.checkpoint.with_suffix(".onnx")
    agreement = export_onnx(args.checkpoint, out)
    print(f"Wrote {out}. ONNX Runtime and PyTorch agree on at least {agreement:.3%} of pixels.")


def _convert_nyuv2(args: argparse.Namespace) -> None:
    from .apis.convert_nyuv2 import convert_nyuv2

    convert_nyuv2(args.labeled, args.splits, args.mapping, args.out)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ecolaf", description="Train, measure and ship models that survive sensor failures."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, text: str, run: object = None) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        sub.set_defaults(run=run)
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

    out(command("demo", "train and test on small synthetic scenes", _demo), "work_dirs/demo")

    sub = command("configs", "copy the shipped configs into a new folder", _configs)
    sub.add_argument("out", type=Path, metavar="DIR")

    sub = command("check-data", "list a dataset's problems and statistics", _check_data)
    sub.add_argument("config", type=Path)
    out(sub, "work_dirs/check_data")

    for tool in _STOCK_TOOLS:
        command(tool, f"run the host's stock {tool}.py, as tools/{tool}.py does")

    sub = command("report", "set test runs side by side", _report)
    sub.add_argument("runs", nargs="+", metavar="RUN", help="a work_dir, or its robustness.json")
    sub.add_argument("--published", action="store_true", help="add the paper's columns")
    out(sub, "work_dirs/report")

    sub = command("predict", "label files or folders with a checkpoint", _predict)
    checkpoint(sub)
    sub.add_argument(
        "--input",
        nargs="+",
        action="extend",
        required=True,
        metavar="SENSOR=PATH",
        help="a file or a folder; name a sensor once for each of its files",
    )
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--device", help="default: cuda if there is one")
    sub.add_argument("--amp", action="store_true", help="run the experts in half precision")
    sub.add_argument("--slide", type=int, metavar="SIDE", help="work in windows of this size")
    sub.add_argument("--no-panels", dest="panels", action="store_false", help="draw no pictures")
    sub.add_argument("--arrays", action="store_true", help="also save every map, as .npz")
    sub.add_argument(
        "--unsure", type=float, default=1, metavar="U", help="no label if uncertainty exceeds U"
    )

    sub = command("export", "write a checkpoint as one ONNX file, and check it", _export)
    checkpoint(sub)
    sub.add_argument("--out", type=Path, help="default: the checkpoint's name, with .onnx")

    sub = command("trials", "train and test classifiers on Washington's ten trials", _trials)
    sub.add_argument("configs", nargs="+", type=Path, metavar="CONFIG")
    sub.add_argument("--trials", nargs="+", default=[*map(str, range(1, 11))], help="default: all")
    sub.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    out(sub, "work_dirs/trials")

    sub = command("convert-nyuv2", "build the small NYUv2 set from the download", _convert_nyuv2)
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
            from .launch import run_stock_tool

            run_stock_tool(arguments[0], arguments[1:])
        else:
            args = _parser().parse_args(arguments)
            for module in getattr(args, "imports", None) or ():
                import_module(module)
            args.run(args)
    except InputError as error:
        sys.exit(f"error: {error.summary()}")
    except (PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError) as error:
        sys.exit(f"error: {error}. Choose another path.")
