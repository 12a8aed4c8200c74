"""Each sensor under every failure, from slight to severe, against the better of two references.

One reference is the model with that sensor removed. The other is `--before`, a model that never
trained on damaged views, with its checks off. Run it again to continue after an interruption.
"""

import argparse
import pickle
from collections import defaultdict
from hashlib import sha256
from itertools import islice
from pathlib import Path
from statistics import fmean

import torch
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from tqdm import tqdm

from mmseg_ecolaf.apis import load_model
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.evaluation import Sweep
from mmseg_ecolaf.failures.corrupter import TRAINING_FAILURES
from mmseg_ecolaf.failures.modes import failure_names
from mmseg_ecolaf.files import atomic_path
from mmseg_ecolaf.models import Check
from mmseg_ecolaf.models.experts.feature_cache import FeatureCache
from mmseg_ecolaf.models.utils.folding import fold_batch_norm

from common import DEVICE
from tables import print_header, print_row

# These show another moment. One frame cannot tell whose, so they are judged as disputes.
STALE = ("frozen", "lagging", "torn")
CURVES = [name for name in failure_names() if name not in (*STALE, "removed")]
# How far below the better reference a score may be: for trained failures, and for the others.
TOLERANCE = {True: 1, False: 2}


def batches_of(args):
    init_default_scope("mmseg")
    loader = load_config(next(args.run.glob("*.py")))[f"{args.split}_dataloader"]
    count = len(Runner.build_dataloader(loader).dataset)
    loader.dataset.indices, loader.batch_size = list(range(0, count, args.every)), args.batch
    return Runner.build_dataloader(loader)


@torch.no_grad()
def measure(name, checkpoint, batches, args):
    model, _ = load_model(checkpoint)
    if name == "before":
        model.check = Check(model.modalities)
    if (shared := getattr(model.to(DEVICE).experts, "shared", None)) and DEVICE == "cpu":
        shared.cache = FeatureCache(args.cache, args.cache_gib * 2**30, shared.identity())
    fold_batch_norm(model)
    options = dict(dataset=batches.dataset, absent="unlabelled", curves=args.curves)
    sweep = Sweep(model, ["removed", "frozen"], **options)
    # The model's own blind scores are not the reference here.
    sweep.points = [point._replace(blind=point.checked) for point in sweep.points]
    sweep.scenarios = [scenario for scenario in sweep.scenarios if not scenario.blind]
    settings = name, checkpoint.read_bytes(), args.split, args.every, args.batch, args.curves
    path, done = args.run / f"damage_{sha256(pickle.dumps(settings)).hexdigest()[:12]}.pickle", 0
    if path.is_file():
        done, sweep.seen, sweep.scorer.tallies = pickle.loads(path.read_bytes())
    for batch in tqdm(islice(batches, done, args.batches), name, mininterval=30):
        sweep.prepare(batch)
        sweep.add(batch, model.test_step(batch))
        done += 1
        with atomic_path(path) as scratch:
            scratch.write_bytes(pickle.dumps((done, sweep.seen, sweep.scorer.tallies)))
    return dict(frames=sweep.seen, failures=sweep.scores(), points=sweep.curves())


def print_curves(points):
    """A row for each failure. Each cell has the scores, and their margins over the reference."""
    cells = defaultdict(lambda: defaultdict(list))
    for point in points:
        text = f"{point['score']:.1f} ({point['margin']:+.1f})"
        cells[point["failure"]][point["sensor"]].append(f"**{text}**" if point["missed"] else text)
    sensors = list(next(iter(cells.values())))
    print_header("Failure of", *sensors)
    for failure, row in cells.items():
        name = f"`{failure}`" + ("" if failure in TRAINING_FAILURES else ", kept out")
        print_row(name, *(", ".join(scores) for scores in row.values()))


def print_summary(points):
    print_header("Failing", "Cases", "Mean margin", "Worst", "Misses", "Worst ECE")
    for sensor in dict.fromkeys(point["sensor"] for point in points):
        own = [point for point in points if point["sensor"] == sensor]
        margins = [point["margin"] for point in own]
        misses, error = sum(p["missed"] for p in own), max(p["ece"] for p in own)
        numbers = f"{fmean(margins):+.1f}", f"{min(margins):+.1f}", misses, f"{error:.3f}"
        print_row(sensor, len(own), *numbers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a work_dir that has been trained")
    parser.add_argument("--before", type=Path, required=True, help="the reference's checkpoint")
    parser.add_argument("--every", type=int, default=3, help="take every n-th frame")
    parser.add_argument("--split", default="test", help="`val` has the frames to tune on")
    parser.add_argument("--curves", nargs="+", default=CURVES)
    parser.add_argument("--batches", type=int, help="stop after so many")
    parser.add_argument("--batch", type=int, default=5, help="frames at a time")
    parser.add_argument("--cache", default="work_dirs/feature_cache")
    parser.add_argument("--cache-gib", type=int, default=60)
    args = parser.parse_args()
    batches = batches_of(args)
    before = measure("before", args.before, batches, args)
    ours = measure("ours", args.run / "model.pth", batches, args)
    for point, blind in zip(ours["points"], before["points"], strict=True):
        point["margin"] = point["score"] - max(blind["score"], point["removed"] or 0)
        point["missed"] = point["margin"] < -TOLERANCE[point["failure"] in TRAINING_FAILURES]
    print(f"{ours['frames']} frames")
    print_curves(ours["points"])
    print_summary(ours["points"])
    print_header("Survivors", "Before, removed", "Removed", "Frozen", "Disputed (%)")
    for name, frozen in ours["failures"]["frozen"]["subsets"].items():
        scores = (run["failures"]["removed"]["subsets"][name]["mIoU"] for run in (before, ours))
        print_row(name, *(f"{x:.1f}" for x in (*scores, frozen["mIoU"], frozen["disputes"])))


if __name__ == "__main__":
    main()
