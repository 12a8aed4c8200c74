"""Score a checkpoint and its INT8 file on the same frames: with all sensors, and under `zeroed`."""

import argparse
import os
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from mmseg_ecolaf.apis.export import export_onnx
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.deploy import OnnxInferencer
from mmseg_ecolaf.evaluation.tally import confusion_matrix, mean_iou
from mmseg_ecolaf.inference.onnx import feed_of
from mmseg_ecolaf.report import record

from mmseg.registry import DATASETS

from tables import print_header, print_row


def scores_of(inferencer, dataset):
    sensors, classes, sums = inferencer.modalities, len(inferencer.classes), {}
    subsets = [own for n in range(len(sensors)) for own in combinations(sensors.names, n + 1)]
    for entry in map(dataset.get_data_info, range(len(dataset))):
        feed = feed_of(sensors, inferencer.load(entry["sensor_inputs"]).image, ())
        label = torch.from_numpy(dataset.read_label(entry["seg_map_path"]))
        # The mean is what is 0 after normalisation.
        zeroed = {
            s.name: 0 * feed[s.name] + np.float32(s.hole_values)[:, None, None] for s in sensors
        }
        for subset in subsets:
            failed = {name: values for name, values in zeroed.items() if name not in subset}
            (labels,) = inferencer.session.run(["labels"], feed | failed)
            sums[subset] = sums.get(subset, 0) + confusion_matrix(
                torch.from_numpy(labels), label, classes
            )
    return {"+".join(subset): mean_iou(confusion, None) for subset, confusion in sums.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a work_dir that has been trained and tested")
    run = parser.parse_args().run
    config = load_config(next(run.glob("*.py")))
    train, test = (
        DATASETS.build({**config[f"{s}_dataloader"].dataset, "pipeline": []})
        for s in ("train", "test")
    )
    samples = [train.get_data_info(index)["sensor_inputs"] for index in range(len(train))]
    found = export_onnx(run / "model.pth", run / "int8.onnx", precision="int8", samples=samples)
    print(f"{found}, {(run / 'int8.onnx').stat().st_size / 1e6:.0f} MB", flush=True)
    threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    subsets = record.read(run)["failures"]["zeroed"]["subsets"]
    rows = {
        "PyTorch": {subset: scores["mIoU"] for subset, scores in subsets.items()},
        "ONNX, int8": scores_of(OnnxInferencer(run / "int8.onnx", threads=threads), test),
    }
    print_header("mIoU", *subsets, "mean")
    for name, scores in rows.items():
        print_row(
            name, *(f"{scores[subset]:.2f}" for subset in subsets), f"{fmean(scores.values()):.2f}"
        )


if __name__ == "__main__":
    main()
