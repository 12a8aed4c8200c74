"""What users call: loaders, the test tool and the commands."""

import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import psutil
import torch
from mmengine.hooks import Hook

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.cli.check_data import check_data
from mmseg_ecolaf.cli.predict import predict_files
from mmseg_ecolaf.cli.writer import Writer
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.inference.predictor import Wanted
from mmseg_ecolaf.io.geometry import HHASettings, hha

from mmseg.registry import DATASETS

from common import Setting, deliver, mcubes, measure, photograph, quiet, row, runner_for, shipped
from tables import print_row

on_cpu = partial(measure, on_gpu=False)


def _decode(paths):
    return [
        cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in paths if str(path).endswith(".png")
    ]


def loading(setting):
    cv2.setNumThreads(0)  # as in a data-loading worker
    cases = {
        "MCubeS, 16-bit": ("mcubes", mcubes(setting.folder, 1)),
        "MCubeS, 8-bit": ("mcubes", mcubes(setting.folder, 1, dtype=np.uint8)),
        "DeLiVER": ("deliver", deliver(setting.folder, 1)),
    }
    for name, (kind, root) in cases.items():
        dataset = DATASETS.build(shipped(f"ecolaf_segformer_{kind}", root).train_dataloader.dataset)
        files = dataset.get_data_info(0)["input_files"]
        np.random.seed(0)
        ours = on_cpu(lambda dataset=dataset: [len(dataset[0]) for _ in range(40)]).times(1 / 40)
        row(f"training sample, {name}", ours, "decoding its PNGs", on_cpu(partial(_decode, files)))


def geometry(setting):
    cv2.setNumThreads(0)
    rows = np.indices((480, 640))[0]
    depth = np.minimum(4e5 / (rows + 1), 2500) + photograph((480, 640), 1, 1)[..., 0] // 8
    depth[cv2.blur(photograph((480, 640), 0, 1), (5, 5)) < 30] = 0
    paths = [setting.folder / "rgb.png", setting.folder / "depth.png"]
    cv2.imwrite(str(paths[0]), photograph((480, 640), 0))
    cv2.imwrite(str(paths[1]), depth.astype(np.uint16))
    ours = on_cpu(partial(hha, depth.astype(np.uint16), HHASettings(570.3, tilt=20)))
    row("HHA, 640 x 480", ours, "decoding the frame's two PNGs", on_cpu(partial(_decode, paths)))


def _test_run(setting, sweeps):
    config = setting.config()
    config.default_hooks.robustness = (
        dict(type="MissingModalityHook", failures="zeroed") if sweeps else None
    )
    config.default_hooks = {name: hook for name, hook in config.default_hooks.items() if hook}
    runner = runner_for(config, setting.folder)
    with quiet():
        return measure(runner.test, budget=0, warm_up=int(torch.cuda.is_available()))


def sweep(setting):
    single = _test_run(setting, False)
    name = f"table of 15 subsets, {setting.samples} samples"
    row(name, _test_run(setting, True), "15 times a test pass", single.times(15))


def predict(setting):
    inferencer = SensorInferencer(setting.checkpoint(), explain=False)
    model, root = inferencer.model, setting.root(setting.samples // 2)
    folders = {s.name: [root / source.folder for source in s.files] for s in model.modalities}
    sample = {name: [next(folder.iterdir()) for folder in own] for name, own in folders.items()}

    def forward(inputs):
        return partial(inferencer.run, inferencer.load(inputs), Wanted())

    whole = measure(forward(sample))
    row(
        "one sensor of four", measure(forward({"rgb": sample["rgb"]}), warm_up=0), "all four", whole
    )
    inferencer.explain = True
    for name, panels in (("`predict`, a sample", True), ("`predict --no-panels`", False)):
        run = partial(
            predict_files, Writer(inferencer, setting.folder / name.strip("`"), panels), folders
        )
        cost = measure(run, budget=0, warm_up=0).times(1 / (setting.samples // 2))
        row(name, cost, "the model's forward pass", whole)


def slide(setting):
    """Both images need several windows, which overlap by an eighth as those of `--slide` do."""
    side = setting.side // 4
    test_cfg = dict(mode="slide", crop_size=(side,) * 2, stride=(side * 7 // 8,) * 2)
    inferencer = SensorInferencer(setting.checkpoint(), test_cfg=test_cfg, explain=False)
    costs = []
    for length in (3.5 * side, 3.5 * side * 10**0.5):
        image = {"rgb": photograph((round(length),) * 2, 0)}
        costs.append(measure(partial(inferencer, image), warm_up=int(not costs)))
    row("slide inference, ten times the pixels", costs[1], "the smaller image", costs[0])


def commands(setting):
    def started(*command):
        return on_cpu(partial(subprocess.run, command, capture_output=True, check=True), budget=1)

    ours = started(Path(sys.executable).with_name("ecolaf"), "--help")
    row("`ecolaf --help`", ours, "starting Python", started(sys.executable, "-c", ""))

    config = setting.config()
    config.val_dataloader = config.test_dataloader = None
    config.dump(setting.folder / "config.py")

    def check():
        with quiet(), suppress(InputError):
            check_data(setting.folder / "config.py", setting.folder / "checked")

    decoding = on_cpu(lambda: [len(_decode([path])) for path in setting.root().rglob("*.png")])
    row(f"`check-data`, {setting.samples} samples", on_cpu(check), "decoding their PNGs", decoding)


class _MemoryLog(Hook):
    def __init__(self):
        self.sizes = []

    def _after_iter(self, *args, **kwargs):
        self.sizes.append(psutil.Process().memory_info().rss / 2**20)

    def report(self, name):
        tenth = len(self.sizes) // 10
        early, late = max(self.sizes[tenth : 2 * tenth]), max(self.sizes[-tenth:])
        print_row(f"{name}: second tenth, last tenth", *[""] * 4, f"{early:,.0f} / {late:,.0f}")
        self.sizes = []


def memory(setting):
    config = Setting(setting.folder, "small", 1).config(health={})
    root = mcubes(setting.folder, 1020, (64, 77))
    config.model.data_preprocessor = dict(size=(32, 32))
    config.train_dataloader.dataset.pipeline[0].update(crop_size=(32, 32), short_side=(32, 64))
    for loader in (config.train_dataloader, config.test_dataloader):
        loader.update(batch_size=2, num_workers=0)
        loader.dataset.data_root = str(root)
    config.val_dataloader = config.val_evaluator = config.val_cfg = config.param_scheduler = None
    config.train_cfg.max_epochs = 4
    config.default_hooks.robustness.failures = "zeroed"
    runner, log = runner_for(config, setting.folder), _MemoryLog()
    runner.register_hook(log)
    for name, run in (("2,040 training steps", runner.train), ("1,020 swept samples", runner.test)):
        with quiet():
            run()
        log.report(name)
