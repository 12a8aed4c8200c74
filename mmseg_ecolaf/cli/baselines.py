"""``ecolaf baselines``: a model beside the networks that it has to beat."""

from argparse import Namespace
from pathlib import Path

from ..apis.baselines import baseline_configs, train_baselines
from ..apis.experiment import train_and_test
from ..config_files import load_config
from ..report.write import write_report


def run(args: Namespace) -> None:
    out = args.out or Path("work_dirs", f"{args.config.stem}_baselines")
    next(baseline_configs(load_config(args.config, args.cfg_options)))  # refuse before training
    if args.run is None:
        train_and_test(args.config, out / "model", args.cfg_options)
    baselines = train_baselines(args.config, out, args.cfg_options)
    print(write_report([args.run or out / "model", *baselines], out))
    print(f"Wrote {out / 'report.html'}")
