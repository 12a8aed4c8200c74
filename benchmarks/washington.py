"""Regenerate the tables of docs/recognition.md from the seven-instance slice of Washington."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from mmseg_ecolaf.apis.experiment import train_and_test
from mmseg_ecolaf.config_files import configs_folder
from mmseg_ecolaf.report import record
from mmseg_ecolaf.report.tables import fullest

FORMS, LAMBDAS = ("paper", "sensoy"), (0.0001, 0.001, 0.01, 0.1)
SHARED = [
    "train_dataloader.batch_size=16",
    "default_hooks.checkpoint.interval=15",
    "train_dataloader.num_workers=0",
    "test_dataloader.num_workers=0",
]
STUDIES = {
    "all": ["model.num_classes=7"],
    "unseen": [
        "model.num_classes=5",
        *(f"{split}_dataloader.dataset.unseen=[apple_5,ball_2]" for split in ("train", "test")),
    ],
    # λ is chosen on a quarter of the training videos' frames.
    "tuning": [
        "model.num_classes=7",
        "test_dataloader.dataset.split=train",
        *(f"{split}_dataloader.dataset.folds.count=4" for split in ("train", "test")),
        "train_dataloader.dataset.folds.keep=[0,1,2]",
        "test_dataloader.dataset.folds.keep=[3]",
    ],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/washington"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--cfg-options", nargs="+", default=[])
    args = parser.parse_args()
    threads = str(max(1, os.cpu_count() // args.jobs))
    environment = dict(ECOLAF_TRIAL="instance", ECOLAF_STREAM="resnet18", OMP_NUM_THREADS=threads)

    def run(study, row, form=None, lam=None):
        folder, options = args.out.resolve() / study, [*SHARED, *STUDIES[study], *args.cfg_options]
        if row not in ("rgb", "depth"):
            options += [f"default_hooks.stages.streams.{s}={folder / s}" for s in ("rgb", "depth")]
        if form:
            options += [f"model.head.form={form}", f"model.head.lam={lam}"]
        config = configs_folder() / "recognition" / f"emdl_{row}_washington.py"
        work_dir = folder / (f"{form}_{lam}" if form else row)
        train_and_test(config, work_dir, options, environment)
        return record.read(work_dir)

    def run_all(jobs):
        with ThreadPoolExecutor(args.jobs) as pool:
            return dict(zip(jobs, pool.map(lambda job: run(*job), jobs), strict=True))

    tuning = [("tuning", "dirichlet", *choice) for choice in product(FORMS, LAMBDAS)]
    softmax = [
        *(("all", row) for row in ("concat", "attention", "ecolaf")),
        ("unseen", "attention"),
    ]
    reports = run_all(list(product(STUDIES, ("rgb", "depth")))) | run_all(tuning + softmax)
    chosen = [
        min(
            (job for job in tuning if job[2] == form), key=lambda job: fullest(reports[job])["nll"]
        )[1:]
        for form in FORMS
    ]
    reports |= run_all([(study, *job) for study in ("all", "unseen") for job in chosen])

    print(
        "| Run | Accuracy | No RGB | No depth | NLL | ECE "
        "| u | u, noisy RGB | u, no RGB | u, unseen | AUROC, unseen |"
    )
    print(f"|---|{'---:|' * 10}")
    for job, report in sorted(reports.items()):
        whole = fullest(report)
        zeroed, noisy = (report["failures"][name]["subsets"] for name in ("zeroed", "noise"))
        both = len(zeroed) > 1
        cells = [
            f"{whole['accuracy']:.1f}",
            *(f"{zeroed[s]['accuracy']:.1f}" if both else "-" for s in ("depth", "rgb")),
        ]
        scores = [whole["nll"], whole["ece"], whole["mean_uncertainty"]]
        scores += [
            failed["depth"]["mean_uncertainty"] if both else None for failed in (noisy, zeroed)
        ]
        scores += [whole["unseen_uncertainty"], whole["unseen_auroc"]]
        cells += ["-" if score is None else f"{score:.3f}" for score in scores]
        print(f"| {', '.join(map(str, job))} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
