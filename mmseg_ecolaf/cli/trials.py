"""``ecolaf trials``: every stage of every trial, and the mean and deviation over the trials."""

from argparse import Namespace
from pathlib import Path
from statistics import fmean, stdev

from ..apis.experiment import train_in_stages
from ..files import atomic_path
from ..report import record
from ..report.tables import Table, fullest
from ..report.text import markdown, to_csv


def run(args: Namespace) -> None:
    configs, trials, out, options = args.configs, args.trials, args.out, args.cfg_options

    def accuracy(config: Path, trial: str) -> float:
        work_dir = train_in_stages(
            config, out / f"trial_{trial}" / config.stem, options, {"ECOLAF_TRIAL": trial}
        )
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
