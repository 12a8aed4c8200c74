"""Regenerate the tables of docs/recognition.md from the seven-instance slice of Washington."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from mmseg_ecolaf.apis.experiment import train_in_stages
from mmseg_ecolaf.config_files import configs_folder
from mmseg_ecolaf.report import record
from mmseg_ecolaf.report.tables import fullest

from tables import over_seeds, print_header, print_row

FORMS, LAMBDAS = ("paper", "sensoy"), (0.0001, 0.001, 0.01, 0.1)
SHARED = [
    "train_dataloader.batch_size=16",
    "default_hooks.checkpoint.interval=15",
    "train_dataloader.num_workers=0",
    "test_dataloader.num_workers=0",
]


def keeping_out(instances):
    unseen = [f"{split}_dataloader.dataset.unseen=[{instances}]" for split in ("train", "test")]
    return ["model.num_classes=5", *unseen]


STUDIES = {
    "all": ["model.num_classes=7"],
    "unseen": keeping_out("apple_5,ball_2"),
    "other_unseen": keeping_out("apple_2,ball_1"),
    # λ is chosen on a quarter of the training videos' frames.
    "tuning": [
        "model.num_classes=7",
        "test_dataloader.dataset.split=train",
        *(f"{split}_dataloader.dataset.folds.count=4" for split in ("train", "test")),
        "train_dataloader.dataset.folds.keep=[0,1,2]",
        "test_dataloader.dataset.folds.keep=[3]",
    ],
}


def without(sensor, key, failure="zeroed"):
    """A score with one of the two sensors failed."""
    survivor = {"rgb": "depth", "depth": "rgb"}[sensor]
    return lambda report: report["failures"][failure]["subsets"][survivor][key]


def whole(key):
    return lambda report: fullest(report)[key]


# Each column's score, and its digits.
COLUMNS = {
    "Accuracy": (whole("accuracy"), 1),
    "RGB zeroed": (without("rgb", "accuracy"), 1),
    "Depth zeroed": (without("depth", "accuracy"), 1),
    "NLL": (whole("nll"), 3),
    "ECE": (whole("ece"), 3),
    "Uncertainty": (whole("mean_uncertainty"), 3),
    "With noisy RGB": (without("rgb", "mean_uncertainty", "noise"), 3),
    "With RGB zeroed": (without("rgb", "mean_uncertainty"), 3),
    "On unseen": (whole("unseen_uncertainty"), 3),
    "AUROC, unseen": (whole("unseen_auroc"), 3),
}


def recommended(args, environment):
    """The DINOv2 classifier: three seeds on all instances, and with each pair kept unseen."""
    config = configs_folder() / "recognition" / "dinov2_washington.py"
    cached = [
        "default_hooks.feature_cache.type=FeatureCacheHook",
        "default_hooks.feature_cache.test=True",
        "train_dataloader.dataset.views=1",
        *SHARED[2:],
    ]

    def run(study, seed):
        options = [*cached, *STUDIES[study], f"randomness.seed={seed}", *args.cfg_options]
        work_dir = args.out / "dinov2" / f"{study}_{seed}"
        return record.read(train_in_stages(config, work_dir, options, environment))

    print_header("Run", *COLUMNS)
    with ThreadPoolExecutor(args.jobs) as pool:
        for study in ("all", "unseen", "other_unseen"):
            reports = list(pool.map(partial(run, study), range(3)))
            print_row(study, *(over_seeds(s, reports, digits) for s, digits in COLUMNS.values()))


def paper(args, environment):
    def run(study, row, form=None, lam=None):
        folder, options = args.out.resolve() / study, [*SHARED, *STUDIES[study], *args.cfg_options]
        if form:
            options += [f"model.head.form={form}", f"model.head.lam={lam}"]
        config = configs_folder() / "recognition" / f"emdl_{row}_washington.py"
        work_dir = folder / (f"{form}_{lam}" if form else config.stem)
        return record.read(train_in_stages(config, work_dir, options, environment))

    def run_all(jobs):
        with ThreadPoolExecutor(args.jobs) as pool:
            return dict(zip(jobs, pool.map(lambda job: run(*job), jobs), strict=True))

    tuning = [("tuning", "dirichlet", *choice) for choice in product(FORMS, LAMBDAS)]
    softmax = [
        *(("all", row) for row in ("concat", "attention", "ecolaf")),
        ("unseen", "attention"),
    ]
    reports = run_all(list(product(("all", "unseen", "tuning"), ("rgb", "depth")))) | run_all(
        tuning + softmax
    )
    chosen = [
        min(
            (job for job in tuning if job[2] == form), key=lambda job: fullest(reports[job])["nll"]
        )[1:]
        for form in FORMS
    ]
    reports |= run_all([(study, *job) for study in ("all", "unseen") for job in chosen])

    print_header("Run", *COLUMNS)
    for job, report in sorted(reports.items()):
        cells = (over_seeds(score, [report], digits) for score, digits in COLUMNS.values())
        print_row(", ".join(map(str, job)), *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/washington"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--cfg-options", nargs="+", default=[])
    families = ["recommended", "paper"]
    parser.add_argument("--only", nargs="+", choices=families, default=families)
    args = parser.parse_args()
    threads = str(max(1, os.cpu_count() // args.jobs))
    environment = dict(ECOLAF_TRIAL="instance", ECOLAF_STREAM="resnet18", OMP_NUM_THREADS=threads)
    for family in args.only:
        {"recommended": recommended, "paper": paper}[family](args, environment)


if __name__ == "__main__":
    main()
