"""Step every paper config at its real size with --amp, in the settings for one 24 GB card."""

import argparse
import gc
import logging
import math
import re
import sys
import tempfile
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import torch
from mmengine.hooks import Hook

from common import DEVICE, deliver, mcubes, quiet, runner_for, shipped
from tables import print_header, print_row

# The batch of one pass, and whether the backbone recomputes its activations.
FITS_24_GB = {"mcubes": (8, True), "deliver": (2, True)}


class _Watch(Hook):
    """Keeps the losses, and makes a wait for the GPU an error in the model's second pass."""

    priority = "HIGHEST"  # the logger resets the peak

    def __init__(self, model):
        self.losses, self.peak, loss = [], 0, model.loss

        def strict_loss(*arguments):
            if DEVICE == "cuda":
                torch.cuda.set_sync_debug_mode("error" if self.losses else "default")
            losses = loss(*arguments)
            if DEVICE == "cuda":
                torch.cuda.set_sync_debug_mode("default")
            return losses

        model.loss = strict_loss

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.losses.append(outputs["loss"].item())
        self.peak = max(self.peak, torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0)


def check(name, dataset, folder):
    root = (mcubes if dataset == "mcubes" else deliver)(folder, 16)
    config, (batch, with_cp) = shipped(name, root), FITS_24_GB[dataset]
    passes = config.train_dataloader.batch_size // batch
    if DEVICE == "cuda":
        config.optim_wrapper.update(type="AmpOptimWrapper", accumulative_counts=passes)
    else:
        batch, passes = 2, 1
    config.train_dataloader.batch_size, config.model.backbone.with_cp = batch, with_cp
    config.train_dataloader.dataset.indices = batch * max(passes, 2)
    if dataset == "mcubes":  # its splits list the same files, which the calibrator would refuse
        config.val_dataloader.dataset.data_root = str(mcubes(folder, 1, dtype=np.uint8))
    config.val_dataloader.dataset.indices, config.val_dataloader.num_workers = 1, 0
    config.train_cfg.update(max_epochs=1, val_interval=1)
    config.default_hooks.checkpoint.update(interval=-1, save_last=False, save_best=None)
    config.env_cfg.cudnn_benchmark = False
    runner = runner_for(config, folder)
    runner.register_hook(watch := _Watch(runner.model))
    with quiet():
        runner.train()
    finite = all(map(math.isfinite, watch.losses)) and all(
        p.isfinite().all() for p in runner.model.parameters()
    )
    print_row(
        f"`{name}`", f"{passes} x {batch}", f"{watch.losses[-1]:.2f}", f"{watch.peak / 2**30:.1f}"
    )
    return finite


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern that the configs' names must contain")
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU: float32, and a batch of 2")
    print_header("Config", "Passes x batch", "Loss", "Peak GiB")
    variants = product(("", "_no_discount", "_robust"), ("deeplabv3plus", "segformer"), FITS_24_GB)
    with tempfile.TemporaryDirectory() as folder:
        for variant, model, dataset in variants:
            name = f"ecolaf_{model}_{dataset}{variant}"
            if DEVICE == "cuda":
                gc.collect()
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            if re.search(only, name) and not check(name, dataset, Path(folder)):
                sys.exit(f"{name} is not finite")


if __name__ == "__main__":
    main()
