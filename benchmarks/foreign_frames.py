"""How well agreement tells a foreign frame, and what the checks cost on healthy ones."""

import argparse
from pathlib import Path

import torch
from sklearn.metrics import roc_auc_score

from mmseg_ecolaf.apis import load_model
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.evaluation import sweep
from mmseg_ecolaf.models import Check
from mmseg_ecolaf.models.robust.codes import evidence
from mmseg_ecolaf.models.utils.folding import fold_batch_norm
from mmseg_ecolaf.sensors import Frames

from mmseg.registry import DATASETS

from tables import print_header, print_row


def auroc(model, items):
    """Of the first two sensors. The foreign frame is from half of the same group away."""
    inputs = torch.stack([model.data_preprocessor.normalize(item["inputs"]) for item in items])
    frames, agreement = (
        Frames.split(inputs, [{}] * len(items), model.modalities),
        model.check.agreement,
    )
    first, second, *_ = agreement.encode(frames.pixels).values()
    pairs = (
        evidence(first, own).mean((1, 2, 3)) for own in (second, second.roll(len(items) // 2, 0))
    )
    return roc_auc_score([1] * len(items) + [0] * len(items), torch.cat(list(pairs)))


def healthy(model, items):
    batches = ({key: [value] for key, value in item.items()} for item in items)
    everything = "+".join(model.modalities.names)
    return sweep(model, batches, "removed", [everything])["removed"]["subsets"][everything]


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="work_dirs that have been trained")
    print_header("Run", "Frames", "AUROC", "Alarms (%)", "mIoU", "Without any check")
    for run in parser.parse_args().runs:
        model, _ = load_model(run / "model.pth")
        fold_batch_norm(model)
        dataset = DATASETS.build(load_config(next(run.glob("*.py"))).test_dataloader.dataset)
        groups, check = {}, model.check
        for item in dataset:
            groups.setdefault(", ".join(item["data_samples"].conditions) or "all", []).append(item)
        for name, items in groups.items():
            checked, found = healthy(model, items), auroc(model, items)
            model.check = Check(model.modalities)
            plain, model.check = healthy(model, items), check
            scores = f"{checked['alarms']:.1f}", f"{checked['mIoU']:.2f}", f"{plain['mIoU']:.2f}"
            print_row(run, f"{name}: {len(items)}", f"{found:.4f}", *scores)


if __name__ == "__main__":
    main()
