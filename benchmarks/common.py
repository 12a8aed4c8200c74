"""Timing, and the models and synthetic files that the benchmarks share."""

import ctypes
import gc
import io
import logging
import sys
import threading
import time
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
import psutil
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from mmengine.structures import PixelData
from sklearn.datasets import load_sample_images

import mmseg_ecolaf.plugin  # noqa: F401
from mmseg_ecolaf.checkpoints.description import KEY, describe
from mmseg_ecolaf.config_files import configs_folder, load_config
from mmseg_ecolaf.datasets.mcubes import CLASSES

from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from tables import print_row

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
bf16 = partial(torch.autocast, DEVICE, torch.bfloat16)
SPLITS = ("train", "val", "test")


class Cost(NamedTuple):
    seconds: float
    mebibytes: float

    def times(self, factor):
        return Cost(self.seconds * factor, self.mebibytes)


@contextmanager
def peak_memory(on_gpu):
    """Yield a list that ends up with the peak in bytes: on the GPU, or the process's own."""
    peak, done, process = [0], threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], process.memory_info().rss)

    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    else:
        threading.Thread(target=watch, daemon=True).start()
    yield peak
    done.set()
    peak[0] = (
        torch.cuda.max_memory_allocated() if on_gpu else max(peak[0], process.memory_info().rss)
    )


def measure(function, budget=3.0, warm_up=1, on_gpu=DEVICE == "cuda"):
    """The median time of as many calls as fit into ``budget`` seconds, and at least one."""
    wait, times = torch.cuda.synchronize if on_gpu else lambda: None, []
    gc.collect()
    if sys.platform == "linux":  # or the peak would include what earlier cases left on the heap
        ctypes.CDLL(None).malloc_trim(0)
    for _ in range(warm_up):
        function()
    with peak_memory(on_gpu) as peak:
        while sum(times) <= (budget / 3 if on_gpu else budget):
            wait()
            start = time.perf_counter()
            function()
            wait()
            times.append(time.perf_counter() - start)
    return Cost(median(times), peak[0] / 2**20)


def row(name, ours, against, baseline):
    """One line of the table. The ratio is the baseline's time over ours."""
    cells = [
        name,
        f"{1000 * ours.seconds:,.1f}",
        against,
        f"{1000 * baseline.seconds:,.1f}",
        f"{baseline.seconds / ours.seconds:.2f}",
        f"{ours.mebibytes:,.0f} / {baseline.mebibytes:,.0f}",
    ]
    print_row(*cells)


@contextmanager
def quiet():
    logging.disable(logging.WARNING)
    with redirect_stdout(io.StringIO()):
        yield


def photograph(shape, seed, channels=3, dtype=np.uint8):
    """A real photograph, enlarged, with the grain of a sensor."""
    picture = cv2.resize(
        load_sample_images().images[seed % 2], shape[::-1], interpolation=cv2.INTER_CUBIC
    )
    grain = 1.5 * np.random.default_rng(seed).standard_normal((*shape, channels), np.float32)
    values = (picture[..., :channels] + grain).clip(0, 255) / 255
    return values if dtype == np.float32 else (values * np.iinfo(dtype).max).astype(dtype)


def _labels(shape, classes):
    return (cv2.medianBlur(photograph(shape, 0, 1), 31) / 256 * classes).astype(np.uint8)


def _write(root, files, stems):
    """Every stem's files are links to the same ones."""
    for pattern, array in files.items():
        first, *others = paths = [root / pattern.format(stem) for stem in stems]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        np.save(first, array) if first.suffix == ".npy" else cv2.imwrite(str(first), array)
        for path in others:
            path.hardlink_to(first)
    return root


@cache
def mcubes(folder, count, shape=(1024, 1224), dtype=np.uint16):
    root = folder / f"mcubes_{count}_{shape[0]}_{np.dtype(dtype).name}"
    files = {
        "polL_color/{}.png": photograph(shape, 2 * count, 3, dtype),
        "NIR_warped/{}.png": photograph(shape, 2 * count + 1, 1, dtype),
        "GT/{}.png": _labels(shape, 20),
    }
    for seed, name in enumerate(("aolp_sin", "aolp_cos", "dolp"), start=4 * count):
        files[f"polL_{name}/{{}}.npy"] = photograph(shape, seed, 1, np.float32)[..., 0]
    stems = [f"{index:04d}" for index in range(count)]
    (_write(root, files, stems) / "list_folder").mkdir()
    for split in SPLITS:
        (root / "list_folder" / f"{split}.txt").write_text("\n".join(stems))
    return root


@cache
def deliver(folder, count, shape=(1042, 1042)):
    opaque, sparse = np.full(shape, 255, np.uint8), np.random.default_rng(0).random(shape) < 0.1
    for seed, split in zip((0, 4, 8), SPLITS, strict=True):  # training refuses shared frames
        files = {
            "img/{}_rgb_front.png": np.dstack([photograph(shape, seed), opaque]),
            "hha/{}_depth_front.png": cv2.blur(photograph(shape, seed + 1), (9, 9)),
            "event/{}_event_front.png": photograph(shape, seed + 2) * sparse[..., None],
            "lidar/{}_lidar_front.png": photograph(shape, seed + 3) * sparse[..., None],
            "semantic/{}_semantic_front.png": np.dstack([*[_labels(shape, 25) + 1] * 3, opaque]),
        }
        stems = [f"sun/{split}/MAP_1_point1/{index:06d}" for index in range(count)]
        root = _write(folder / f"deliver_{count}", files, stems)
    return root


def shipped(name, root=None):
    """A shipped config on the files in ``root``, with random weights."""
    config = load_config(configs_folder() / f"{name}.py")
    config.model.from_scratch = True
    init_default_scope(config.default_scope)
    for split in SPLITS if root else ():
        config[f"{split}_dataloader"].dataset.data_root = str(root)
    return config


def labelled(label):
    return [SegDataSample(gt_sem_seg=PixelData(data=plane[None])) for plane in label]


def stepper(config, model, loss, amp=False, fused=True):
    """A function that takes one training step with the config's optimiser."""
    config.optim_wrapper.optimizer.update(fused=fused, lr=1e-6)
    optimizer = build_optim_wrapper(model, config.optim_wrapper)

    def step():
        with bf16(enabled=amp):
            value = loss()
        optimizer.update_params(value)

    return step


def runner_for(config, folder):
    config.work_dir, config.log_level = str(folder / "work_dir"), "ERROR"
    config.visualizer.name = f"visualizer_{time.time_ns()}"
    with quiet():
        return Runner.from_cfg(config)


@dataclass(frozen=True)
class Setting:
    """A four-sensor model on MCubeS's layout. ``small`` is the demo's at a quarter of the size."""

    folder: Path
    model: str
    samples: int
    compiled: bool = False

    @property
    def side(self):
        return 256 if self.model == "small" else 1024

    def root(self, count=None):
        return mcubes(self.folder, count or self.samples, (self.side, self.side * 1224 // 1024))

    def config(self, count=None, **model):
        name = "segformer" if self.model == "small" else self.model
        config = shipped(f"ecolaf_{name}_mcubes", self.root(count))
        config.model.backbone.with_cp = False  # on both sides, as a large device would train
        if self.model == "small":
            tiny, crop = shipped("ecolaf_demo").model, (self.side // 2,) * 2
            config.model.update(data_preprocessor=dict(size=crop))
            config.model.backbone, config.model.decode_head = tiny.backbone, tiny.decode_head
            config.model.decode_head.num_classes = len(CLASSES)
            config.train_dataloader.dataset.pipeline[0].update(crop_size=crop, short_side=(64, 256))
        config.model.update(model)
        return config

    def build(self, **model):
        torch.manual_seed(0)
        return MODELS.build(self.config(**model).model).to(DEVICE)

    def checkpoint(self):
        path = self.folder / f"{self.model}.pth"
        if not path.is_file():
            palette = np.random.default_rng(0).integers(256, size=(len(CLASSES), 3)).tolist()
            meta = {KEY: describe(self.config(), dict(classes=CLASSES, palette=palette))}
            torch.save(dict(meta=meta, state_dict=self.build().state_dict()), path)
        return path
