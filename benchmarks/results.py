"""Train and test every run of docs/results.md, and print its tables. Finished runs are kept."""

import argparse
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest
from pathlib import Path

from mmseg_ecolaf.apis.baselines import train_baselines
from mmseg_ecolaf.apis.experiment import train_and_test
from mmseg_ecolaf.config_files import configs_folder
from mmseg_ecolaf.report import record
from mmseg_ecolaf.report.tables import fullest

from tables import over_seeds, print_header, print_row, print_table

SEEDS = 1
# Each recipe's config and dataset.
RECIPES = {
    "dinov2": ("ecolaf_dinov2_nyuv2", "nyuv2"),
    "mfnet": ("ecolaf_dinov2_mfnet", "mfnet"),
    "tiny": ("ecolaf_tiny_nyuv2_robust", "nyuv2"),
}
# What turns a robust config into the paper's method.
PAPER = [
    "model.health=None",
    "model.calibrate=False",
    "model.expert_loss=0",
    "model.fusion.type=DempsterFusion",
    "model.decode_head.loss_decode.type=CrossEntropyLoss",
]
# Every model on the shared backbone scores the same frames.
SHARED = ["default_hooks.feature_cache.test=True", "default_hooks.feature_cache.max_gib=30"]


def jobs(name, data, out, threads):
    stem, dataset = RECIPES[name]
    config, folder = configs_folder() / f"{stem}.py", out / name
    environment = dict(ECOLAF_DATA_ROOT=str(data.resolve() / dataset), OMP_NUM_THREADS=threads)
    run = partial(train_and_test, environment=environment)
    for seed in range(SEEDS):
        options = [*SHARED, f"randomness.seed={seed}"]
        yield f"{name}/seed_{seed}", partial(run, config, folder / f"seed_{seed}", options)
    yield f"{name}/baselines", partial(train_baselines, config, folder, SHARED, environment)
    paper = (config, [*SHARED, *PAPER])
    if name == "tiny":  # it has a config of its own, which trains on every frame
        paper = (configs_folder() / "ecolaf_tiny_nyuv2.py", [])
    variants = {"paper": []}
    if name == "dinov2":
        variants["no_discount"] = ["model.fusion.discount=False"]
    if name != "tiny":  # the reference of damage.py
        yield (
            f"{name}/undamaged",
            partial(run, config, folder / "undamaged", [*SHARED, "model.health=None"]),
        )
    for variant, change in variants.items():
        yield f"{name}/{variant}", partial(run, paper[0], folder / variant, paper[1] + change)


def subset_score(failure, subset, key="mIoU"):
    return lambda report: report["failures"][failure]["subsets"][subset][key]


def mean_score(failure):
    return lambda report: report["failures"][failure]["mean"]


def training_minutes(work_dir):
    log = min(work_dir.glob("*/*.log"))
    return (log.stat().st_mtime - time.mktime(time.strptime(log.stem, "%Y%m%d_%H%M%S"))) / 60


def print_recipe(folder):
    found = {path.parent.name: record.read(path) for path in folder.glob(f"*/{record.FILE_NAME}")}
    seeds = [found[name] for name in sorted(found) if name.startswith("seed")]
    if not seeds:
        return
    subsets = list(seeds[0]["failures"]["zeroed"]["subsets"])

    def runs(name):
        return [found[name]] if name in found else []

    def cells(score):
        others = (runs(name) for name in ("early_fusion", "late_fusion", "paper"))
        return [over_seeds(score, reports, 1) for reports in others]

    print(f"\n## {folder.name}: {len(seeds)} seeds")
    print_header("Sensors", "Ours", "Alone", "Early", "Late", "Paper", "ECE")
    for subset in subsets:
        zeroed, removed = (subset_score(failure, subset) for failure in ("zeroed", "removed"))
        ours = over_seeds(zeroed, seeds, 1)
        error = over_seeds(subset_score("zeroed", subset, "ece"), seeds, 3)
        print_row(
            subset, ours, over_seeds(removed, runs(f"{subset}_alone"), 1), *cells(removed), error
        )
    ours = over_seeds(mean_score("zeroed"), seeds, 1)
    print_row("mean", ours, "-", *cells(mean_score("removed")), "-")

    print_header("The paper's loss", *subsets, "mean")
    for failure in ("zeroed", "removed"):
        for name, title in (("paper", "discounted"), ("no_discount", "not discounted")):
            scores = [*(subset_score(failure, subset) for subset in subsets), mean_score(failure)]
            print_row(f"`{failure}`, {title}", *(over_seeds(s, runs(name), 1) for s in scores))

    alarms = over_seeds(subset_score("zeroed", subsets[-1], "alarms"), seeds, 1)
    print(f"\nHealthy frames with an alarm: {alarms}%")

    signals = {
        signal: lambda report, signal=signal: fullest(report)["auroc"][signal]
        for signal in ("uncertainty", "ignorance", "top_probability")
    }
    print_table("AUROC for wrong pixels", signals, {"Ours": seeds, "Paper": runs("paper")}, 3)
    minutes = (f"{training_minutes(run):.1f}" for run in sorted(folder.glob("seed_*")))
    print(f"\nMinutes of training, by seed: {', '.join(minutes)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds nyuv2/ and mfnet/")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/results"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--only", default="", help="a pattern that the runs' names must contain")
    args = parser.parse_args()
    threads = str(max(1, os.cpu_count() // args.jobs))
    # The recipes take turns, so that two runs do not compute the same features at once.
    rounds = zip_longest(*(jobs(name, args.data, args.out, threads) for name in RECIPES))
    planned = [job for turn in rounds for job in turn if job]
    with ThreadPoolExecutor(args.jobs) as pool:
        list(
            pool.map(
                lambda run: run(), [run for name, run in planned if re.search(args.only, name)]
            )
        )
    for name in RECIPES:
        print_recipe(args.out / name)


if __name__ == "__main__":
    main()
