"""Take the two real datasets through `init`, `train` and `test`, and build on the checkpoints."""

import argparse
import re
import resource
import subprocess
import sys
from pathlib import Path

from mmseg_ecolaf.report import record
from mmseg_ecolaf.report.tables import fullest

from tables import print_header, print_row

RGB, DEPTH = "rgb=rgb/*.jpg", "depth=depth/*.png"
THERMAL = ["rgb=images/*.png[0,1,2]", "thermal=images/*.png[3]"]
FOUR = ["--classes", "floor=5", "structure=3,12,13", "furniture=1,4,6,9,10", "prop=2,7,8,11"]
REGROUPED = [RGB, DEPTH, *FOUR, "--ignore", "0", "--lists", "fifty_nyuv2"]
# Each run's dataset, its options for `init`, and its feature cache. Only those that add a sensor or
# have fifty frames find features in it.
RUNS = {
    "nyuv2": ("nyuv2", [RGB, DEPTH], "a"),
    "mfnet": ("mfnet", THERMAL, "a"),
    "nyuv2_rgb": ("nyuv2", [RGB], "b"),
    "nyuv2_depth_added": ("nyuv2", [RGB, DEPTH, "--from", "work_dirs/nyuv2_rgb/model.pth"], "b"),
    "fifty_regrouped": ("nyuv2", REGROUPED, "a"),
    "fifty_regrouped_tuned": ("nyuv2", [*REGROUPED, "--from", "work_dirs/nyuv2/model.pth"], "a"),
}


def minutes(out, *arguments):
    """Of processor time, which other work on the machine changes least."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "mmseg_ecolaf", *arguments], cwd=out, check=True)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / 60


def write_fifty(out, dataset):
    """Fifty of the dataset's training frames, with its other splits."""
    (folder := out / f"fifty_{dataset}").mkdir(exist_ok=True)
    for split in ("train", "val", "test"):
        stems = (out / f"{dataset}_files/{split}.txt").read_text().split()
        kept = [stems[n * len(stems) // 50] for n in range(50)] if split == "train" else stems
        (folder / f"{split}.txt").write_text("\n".join(kept))


def run(name, data, out):
    dataset, options, cache = RUNS[name]
    if name.startswith("fifty"):
        write_fifty(out, dataset)
    config, root = f"{name}.py", str(data.resolve() / dataset)
    cached = ["--cfg-options", f"default_hooks.feature_cache.folder=cache_{cache}"]
    costs = [
        minutes(
            out, "init", root, "--labels", "labels/*.png", "--out", config, "--sensors", *options
        ),
        minutes(out, "train", config, *cached),
        minutes(out, "test", config, *cached, "default_hooks.feature_cache.test=True"),
    ]
    (out / f"{name}.minutes").write_text(" ".join(f"{cost:.1f}" for cost in costs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds nyuv2/ and mfnet/")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/own_data"))
    parser.add_argument("--only", default="", help="a pattern that the runs' names must contain")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in RUNS:
        if re.search(args.only, name) and not (args.out / f"{name}.minutes").exists():
            run(name, args.data, args.out)
    print_header("Run", "mIoU", "init", "train", "test")
    for name in (name for name in RUNS if (args.out / f"{name}.minutes").exists()):
        score = fullest(record.read(args.out / "work_dirs" / name))["mIoU"]
        print_row(name, f"{score:.1f}", *(args.out / f"{name}.minutes").read_text().split())


if __name__ == "__main__":
    main()
