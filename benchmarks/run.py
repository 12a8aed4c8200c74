"""Time each interface beside its baseline, on a GPU if there is one. See docs/performance.md."""

import argparse
import gc
import logging
import tempfile
import warnings
from pathlib import Path

import torch

import deployment
import interfaces
import models
import shared
from common import DEVICE, Setting
from tables import print_header, print_row

# These do not depend on --model.
ONCE = [
    models.fusion,
    interfaces.loading,
    interfaces.geometry,
    models.classifier,
    shared.cached_epoch,
    shared.shared_inference,
    *(deployment.dinov2, deployment.large_image, deployment.init),
    interfaces.memory,
]
EACH = [
    *(models.training, models.inference, models.robust, deployment.onnx),
    *(interfaces.sweep, interfaces.predict, interfaces.slide, interfaces.commands),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [case.__name__ for case in ONCE + EACH]
    choices = ["small", "deeplabv3plus", "segformer"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--model", nargs="+", choices=choices, default=choices)
    parser.add_argument("--samples", type=int, default=102, help="default: MCubeS's test split")
    parser.add_argument(
        "--compiled",
        action="store_true",
        help="also time torch.compile, with and without CUDA graphs",
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.backends.cudnn.benchmark = True

    hardware = (
        torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} threads"
    )
    print(f"torch {torch.__version__}, {hardware}")
    print_header("Work", "ms", "Baseline", "ms", "Speed-up", "Peak MiB, ours / baseline")
    with tempfile.TemporaryDirectory() as folder:
        for model, cases in [(None, ONCE), *((model, EACH) for model in args.model)]:
            chosen = [case for case in cases if case.__name__ in args.only]
            if model and chosen:
                print_row(f"**{model}**", *[""] * 5)
            for case in chosen:
                case(Setting(Path(folder), model, args.samples, args.compiled))
                gc.collect()


if __name__ == "__main__":
    main()
