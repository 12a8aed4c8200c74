"""Regenerate the NYUv2 tables and the ablation of docs/results.md. Finished runs are kept."""

import argparse
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmseg_ecolaf.apis.experiment import train_and_test
from mmseg_ecolaf.report import record
from mmseg_ecolaf.report.tables import fullest, subset_table
from mmseg_ecolaf.report.text import markdown_table

from tables import print_table

HERE = Path(__file__).resolve().parent
FAILURES = [
    *("removed", "zeroed", "black", "saturated", "noise"),
    *("salt_pepper", "rmm", "blur", "region", "misaligned", "frozen"),
]
# The name of each column, its config, and its number of seeds.
COLUMNS = {
    "paper": ("ecolaf_tiny_nyuv2", 3),
    "robust": ("ecolaf_tiny_nyuv2_robust", 3),
    "early_corrupted": ("early_fusion_tiny_nyuv2_corrupted", 3),
    "no_discount": ("ecolaf_tiny_nyuv2_no_discount", 1),
    "early": ("early_fusion_tiny_nyuv2", 1),
    "late": ("late_fusion_tiny_nyuv2", 1),
}
# Changes to gates and calibrator alone.
ABLATIONS = {
    "nothing": [],
    "expert_loss_0.3": ["model.expert_loss=0.3"],
    "expert_loss_1": ["model.expert_loss=1"],
    "expert_loss_3": ["model.expert_loss=3"],
    "subset_loss": ["model.subset_loss=1"],
    "sensor_dropout": ["model.sensor_dropout=0.25"],
    "distillation": ["model.distillation=0.5"],
    "dirichlet": ["model.dirichlet=True"],
}


def runs():
    sweep = f"default_hooks.robustness.failures=[{','.join(FAILURES)}]"
    for name, (config, seeds) in COLUMNS.items():
        for seed in range(seeds):
            options = [f"randomness.seed={seed}", *([sweep] if seeds > 1 else [])]
            yield f"{name}_{seed}", HERE.parent / "configs" / f"{config}.py", options
    for name, options in ABLATIONS.items():
        yield f"ablation_{name}", HERE / "ablated_config.py", options


def mean(failure):
    return lambda report: report["failures"][failure]["mean"]


def with_one_failed(report, failures):
    entries = (report["failures"][failure]["subsets"] for failure in failures)
    return [scores for entry in entries for name, scores in entry.items() if name.count("+") == 1]


def survivors(failure, subset):
    return lambda report: report["failures"][failure]["subsets"][subset]["mIoU"]


SCORES = {"all sensors": lambda report: fullest(report)["mIoU"]}
SCORES |= {f"mean, `{failure}`": mean(failure) for failure in FAILURES}
SCORES |= {
    f"{lost} {what}": survivors(failure, subset)
    for lost, subset in (
        ("rgb", "depth+normals"),
        ("depth", "rgb+normals"),
        ("normals", "rgb+depth"),
    )
    for what, failure in (("removed", "removed"), ("half blacked out", "region"))
}
UNCERTAINTY = {
    "AUROC, uncertainty": lambda report: fullest(report)["auroc"]["uncertainty"],
    "AUROC, m(Ω)": lambda report: fullest(report)["auroc"]["ignorance"],
    "AUROC, top probability": lambda report: fullest(report)["auroc"]["top_probability"],
    "ECE, all sensors": lambda report: fullest(report)["ece"],
    "ECE, worst with one sensor zeroed": lambda report: max(
        scores["ece"] for scores in with_one_failed(report, ["zeroed"])
    ),
    "ECE, worst with one sensor failed, `removed` to `region`": lambda report: max(
        scores["ece"] for scores in with_one_failed(report, FAILURES[:-2])
    ),
}
HEALTH = {
    f"`{failure}`": lambda report, failure=failure: report["failures"][failure]["health_auroc"]
    for failure in FAILURES[1:]
}


def print_tables(out):
    found = {path.parent.name: record.read(path) for path in out.glob(f"*/{record.FILE_NAME}")}
    first = {name: found[f"{name}_0"] for name in COLUMNS if f"{name}_0" in found}
    names = [name for name in ("paper", "no_discount", "early", "late") if name in first]
    for failure in ("zeroed", "removed") if names else ():
        entries = {name: first[name]["failures"][failure] for name in names}
        print(f"\n{failure}, seed 0\n{markdown_table(subset_table('', entries, 'mIoU'))}")
    seeded = {
        name: [found[key] for key in sorted(found) if re.fullmatch(rf"{name}_\d", key)]
        for name in first
        if COLUMNS[name][1] > 1
    }
    print_table("mIoU", SCORES, seeded, 2)
    print_table("score", UNCERTAINTY, seeded, 3)
    print_table("AUROC of health", HEALTH, {k: v for k, v in seeded.items() if k == "robust"}, 3)
    ablations = {name: [found[key]] for name in ABLATIONS if (key := f"ablation_{name}") in found}
    shown = {name: SCORES[name] for name in ("all sensors", "mean, `zeroed`")}
    shown["AUROC, uncertainty (%)"] = lambda report: 100 * UNCERTAINTY["AUROC, uncertainty"](report)
    print_table("ablation", shown, ablations, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/nyuv2"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--only", default="", help="a pattern that the runs' names must contain")
    args = parser.parse_args()
    environment = {
        "OMP_NUM_THREADS": str(max(1, os.cpu_count() // args.jobs)),
        "PYTHONPATH": os.pathsep.join([str(HERE), *filter(None, [os.getenv("PYTHONPATH")])]),
    }

    def run(job):
        name, config, options = job
        train_and_test(config, args.out / name, options, environment)
        print(f"{name} is done", flush=True)

    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(run, [job for job in runs() if re.search(args.only, job[0])]))
    print_tables(args.out)


if __name__ == "__main__":
    main()
