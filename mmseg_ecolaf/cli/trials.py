"""``ecolaf trials``: every stage of every trial, and the mean and deviation over the trials."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

from ..apis.experiment import train_and_test
from ..config_files import load_config
from ..files import atomic_path
from ..report import record
from ..report.tables import Table, fullest
from ..report.text import markdown, to_csv

# Options under these keys describe how streams are joined, but for those that a stream has too.
_OF_THE_JOIN = ("model.", "default_hooks.robustness.subsets", "default_hooks.stages")
_OF_STREAMS = ("model.stream", "model.num_classes", "model.from_scratch")


def run_stages(config: Path, trial: str, folder: Path, options: Sequence[str] = ()) -> Path:
    """Train and test ``config`` after its streams, and return its work_dir in ``folder``."""
    streams = load_config(config).default_hooks.get("stages", {}).get("streams", {})
    # A stream's default work_dir bears the name of its config, which lies beside this one.
    shared = [o for o in options if o.startswith(_OF_STREAMS) or not o.startswith(_OF_THE_JOIN)]
    sources = [
        f"default_hooks.stages.streams.{name}="
        f"{run_stages(config.with_name(f'{Path(source).name}.py'), trial, folder, shared)}"
        for name, source in streams.items()
    ]
    work_dir = folder.resolve() / config.stem
    if not (work_dir / record.FILE_NAME).is_file():
        print(f"Trial {trial}: {config.stem} (log: {work_dir / 'console.log'})", flush=True)
    train_and_test(config, work_dir, [*options, *sources], {"ECOLAF_TRIAL": trial})
    return work_dir


def run(args: Namespace) -> None:
    configs, trials, out, options = args.configs, args.trials, args.out, args.cfg_options

    def accuracy(config: Path, trial: str) -> float:
        work_dir = run_stages(config, trial, out / f"trial_{trial}", options)
        return fullest(record.read(work_dir))["accuracy"]

    rows = {trial: [accuracy(config, trial) for config in configs] for trial in trials}
    columns = list(zip(*rows.values(), strict=True))
    means = [fmean(column) for column in columns]
    deviations = [stdev(column) if len(column) > 1 else None for column in columns]
    names, summary = [c.stem for c in configs], (("mean", means), ("deviation", deviations))
    table = Table("Accuracy (%)", "trial", names, list(rows.items()), summary)
    for extension, render in (("md", markdown), ("csv", to_csv)):
        with atomic_path(out / f"trials.{extension}") as scratch:
            scratch.write_text(render([table], []), encoding="utf-8", newline="")
    print(markdown([table], []))
    for name, mean, deviation in zip(names, means, deviations, strict=True):
        print(f"{name}: {mean:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}"))
