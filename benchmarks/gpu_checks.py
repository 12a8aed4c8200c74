"""Step every config for a GPU as it ships, at its real size. Without a GPU, estimate its memory."""

import argparse
import gc
import logging
import math
import re
import sys
import tempfile
import warnings
import weakref
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from mmengine.hooks import Hook
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mmseg.registry import MODELS

from common import DEVICE, deliver, labelled, mcubes, quiet, runner_for, shipped
from tables import print_header, print_row

LIMIT_GIB = 24
NAMES = [
    f"ecolaf_{model}_{dataset}{variant}"
    for model, variant in [
        *product(("deeplabv3plus", "segformer"), ("", "_robust")),
        ("dinov2", ""),
    ]
    for dataset in ("mcubes", "deliver")
]


class _Live(TorchDispatchMode):
    """Counts the bytes of the tensors that operators have made and that are still alive."""

    now = peak = 0

    def __init__(self):
        super().__init__()
        self.seen = weakref.WeakSet()

    def _free(self, size):
        self.now -= size

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        outputs = function(*args, **(kwargs or {}))
        for storage in (x.untyped_storage() for x in tree_leaves(outputs) if torch.is_tensor(x)):
            if storage not in self.seen:
                self.seen.add(storage)
                weakref.finalize(storage, self._free, storage.nbytes())
                self.now += storage.nbytes()
        self.peak = max(self.peak, self.now)
        return outputs


class _Watch(Hook):
    """Keeps the losses, and makes a wait for the GPU an error in the model's second pass."""

    priority = "HIGHEST"  # the logger resets the peak

    def __init__(self, model):
        self.losses, self.peak, loss = [], 0, model.loss

        def strict_loss(*arguments):
            torch.cuda.set_sync_debug_mode("error" if self.losses else "default")
            losses = loss(*arguments)
            torch.cuda.set_sync_debug_mode("default")
            return losses

        model.loss = strict_loss

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.losses.append(outputs["loss"].item())
        self.peak = max(self.peak, torch.cuda.max_memory_allocated())


def estimate(name):
    """The peak of a pass through the experts, the plain fusion and the loss, without any data."""
    config = shipped(name)
    loader, size = config.train_dataloader, config.model.data_preprocessor.size
    batch = loader.batch_sampler.get("per_device", loader.batch_size)
    model = MODELS.build({**config.model, "health": None, "fusion": None})
    weights = sum(p.numel() * (4 if p.requires_grad else 1) for p in model.parameters()) * 4
    # As if compiling, the loss does not read its labels to check them.
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        _Live() as live,
        patch("torch.compiler.is_compiling", lambda: True),
    ):
        inputs = torch.empty(batch, model.modalities.channels, *size)
        samples = labelled(torch.zeros(batch, *size, dtype=torch.long))
        sum(model(inputs, samples, "loss").values()).backward()
    print_row(
        f"`{name}`",
        f"{loader.batch_size // batch} x {batch}",
        "-",
        f"{(live.peak + weights) / 2**30:.1f}",
    )


def check(name, folder):
    dataset = name.split("_")[2]
    config = shipped(name, (mcubes if dataset == "mcubes" else deliver)(folder, 32))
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
    sampler = runner.train_dataloader.batch_sampler
    passes, peak = f"{sampler.passes} x {sampler.batch_size}", watch.peak / 2**30
    print_row(f"`{name}`", passes, f"{watch.losses[-1]:.2f}", f"{peak:.1f}")
    return finite and peak < LIMIT_GIB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern that the configs' names must contain")
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU: these are estimates")
    print_header("Config", "Passes x batch", "Loss", "Peak GiB")
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name in NAMES if re.search(only, name)):
            if DEVICE != "cuda":
                estimate(name)
                continue
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            if not check(name, Path(folder)):
                sys.exit(f"{name} is not finite, or needs over {LIMIT_GIB} GiB")


if __name__ == "__main__":
    main()
