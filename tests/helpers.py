"""Generated datasets, shrunken models, and the stock tools run in this process."""

import json
import os
import sys
from itertools import product
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope, init_default_scope
from mmengine.structures import PixelData
from mmengine.visualization import Visualizer
from onnxruntime import InferenceSession
from torch.testing import assert_close

import mmseg_ecolaf.plugin  # noqa: F401
from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.cli import main
from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.visualization.visualizer import SensorVisualizer

from mmseg.registry import DATASETS, MODELS
from mmseg.structures import SegDataSample

ROOT = Path(__file__).parent.parent
CONFIGS = ROOT / "configs"
SENSORS = [
    dict(name="rgb", channels=3, mean=0.5, std=0.25),
    dict(name="depth", channels=1, kind="depth", mean=0.5, std=0.25),
    dict(name="nir", channels=1, mean=0.5, std=0.25),
]
CLASSES = ["floor", "box", "wall"]
BACKBONE = dict(
    type="ResNet", depth=18, stem_channels=8, base_channels=8, num_stages=2, strides=(1, 2),
    dilations=(1, 1), out_indices=(0, 1),
)  # fmt: skip
HEAD = dict(
    type="SegformerHead", in_channels=[8, 16], in_index=[0, 1], channels=8, dropout_ratio=0,
    norm_cfg=dict(type="BN"),
)  # fmt: skip
_SHIPPED = Config.fromfile(CONFIGS / "ecolaf_demo_robust.py").to_dict()["model"]
_PAPER = Config.fromfile(CONFIGS / "ecolaf_demo.py").to_dict()["model"]
# Whatever the shipped robust configs add to the paper's.
ROBUST = {key: value for key, value in _SHIPPED.items() if key not in _PAPER}
ROBUST["loss"] = _SHIPPED["decode_head"]["loss_decode"]
# The DINOv2 recipe, on timm's smallest transformer.
SHARED = Config.fromfile(CONFIGS / "_base_/models/dinov2.py").to_dict()["model"]
SHARED["backbone"].update(model_name="test_vit", out_indices=[0, 1], pretrained=False, depth=2)
SHARED["decode_head"].update(num_classes=3, channels=8, fine_channels=8)
SMALL_VIT = ["model.backbone.model_name=test_vit", "model.backbone.out_indices=[0,1]"]
PLAIN = [dict(type="LoadSensors"), dict(type="LoadLabels"), dict(type="PackSensors")]
# The papers' architectures, a few channels wide.
SHRUNK = {
    "deeplabv3plus": [
        "model.backbone.depth=18", "model.backbone.stem_channels=8",
        "model.backbone.base_channels=4", "model.decode_head.in_channels=32",
        "model.decode_head.channels=8", "model.decode_head.c1_in_channels=4",
        "model.decode_head.c1_channels=4",
    ],
    "segformer": [
        "model.backbone.embed_dims=4", "model.backbone.num_layers=[1,1,1,1]",
        "model.decode_head.in_channels=[4,8,20,32]", "model.decode_head.channels=8",
    ],
}  # fmt: skip


def real_data(name):
    folder = Path(os.environ.get("ECOLAF_TEST_DATA", ROOT / "data"), name)
    if not folder.is_dir():
        pytest.skip(f"needs the real {name} data in the folder ECOLAF_TEST_DATA")
    return folder


def save(path, array):
    """Write RGB(A) or grey pixels, or a .npy."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, array)
        return path
    if array.ndim == 3 and array.shape[2] >= 3:
        array = array[..., [2, 1, 0, 3][: array.shape[2]]]
    cv2.imencode(path.suffix.lower(), array)[1].tofile(path)
    return path


def blocks(random, shape, classes):
    coarse = random.integers(classes, size=(3, 4), dtype=np.uint8)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_NEAREST)


def write_folders(root, sensors=SENSORS, counts=(8, 3, 5), shape=(40, 56), classes=3):
    """A learnable dataset: every sensor's level follows the label."""
    random = np.random.default_rng(0)
    for split, count in zip(("train", "val", "test"), counts, strict=True):
        stems = [f"{split}{index}" for index in range(count)]
        for stem in stems:
            label = blocks(random, shape, classes)
            for sensor in sensors:
                noise = random.normal(0, 0.08, (*shape, sensor["channels"]))
                values = ((label[..., None] + 0.5) / classes + noise).clip(0, 1)
                path = root / sensor["name"] / stem
                if sensor["channels"] in (1, 3):
                    save(f"{path}.png", (values * 255).astype(np.uint8))
                else:
                    save(f"{path}.npy", values.astype(np.float32))
            label[:2] = 255
            save(root / "labels" / f"{stem}.png", label)
        (root / f"{split}.txt").write_text("\n".join(stems))
    return root


def write_rooms(root, counts=(40, 8, 12), shape=(72, 96)):
    """Rectangles that every sensor sees, each at a level of its own. `nir` tells the class best."""
    random = np.random.default_rng(0)
    for split, count in zip(("train", "val", "test"), counts, strict=True):
        for index in range(count):
            things = np.zeros(shape, np.uint8)
            for number in range(1, 25):
                corner, size = random.integers(-8, shape[::-1]), random.integers(8, 36, 2)
                cv2.rectangle(things, corner.tolist(), (corner + size).tolist(), number, -1)
            kinds = random.integers(3, size=25, dtype=np.uint8)
            for sensor, spread in zip(SENSORS, (0.2, 0.25, 0.06), strict=True):
                levels = (kinds[:, None] + 1) / 4 + random.normal(
                    0, spread, (25, sensor["channels"])
                )
                values = levels[things] + random.normal(0, 0.01, (*shape, 1))
                path = root / sensor["name"] / f"{split}{index}.png"
                save(path, (255 * values.clip(0.05, 0.95)).astype(np.uint8))
            save(root / "labels" / f"{split}{index}.png", kinds[things])
        (root / f"{split}.txt").write_text("\n".join(f"{split}{n}" for n in range(count)))
    return root


def write_deliver(root, size=48):
    random = np.random.default_rng(0)
    scenes = [("sun", "MAP_1_point1"), ("rain", "MAP_2_point3_motionblur")]
    for split in ("train", "val", "test"):
        for weather, scene in scenes:

            def path(folder, tag, split=split, weather=weather, scene=scene):
                return root / folder / weather / split / scene / f"000050_{tag}_front.png"

            def picture(channels, side=size):
                return random.integers(256, size=(side, side, channels), dtype=np.uint8)

            save(path("img", "rgb"), picture(4))
            save(path("hha", "depth"), picture(3))
            save(path("depth", "depth"), picture(1))
            save(path("event", "event"), picture(3, size // 2 if weather == "sun" else size))
            save(path("lidar", "lidar"), picture(1))
            save(path("lidar", "lidar").with_name("000050_lidar_front_color.png"), picture(3))
            semantic = picture(4)
            semantic[..., 0] = blocks(random, (size, size), 26)
            save(path("semantic", "semantic"), semantic)
    return root


def model_config(sensors=SENSORS, classes=3, loss=None, **changes):
    head = dict(HEAD, num_classes=classes)
    config = dict(type="ECoLaF", modalities=sensors, backbone=BACKBONE, decode_head=head) | changes
    config["decode_head"] = config["decode_head"] | (dict(loss_decode=loss) if loss else {})
    return config


def build_model(*args, **kwargs):
    init_default_scope("mmseg")
    torch.manual_seed(0)
    return MODELS.build(Config(model_config(*args, **kwargs)).to_dict())


def build_dataset(root, sensors=SENSORS, classes=CLASSES, **settings):
    init_default_scope("mmseg")
    defaults = dict(type="MultiSensorDataset", pipeline=PLAIN, metainfo=dict(classes=classes))
    return DATASETS.build({**defaults, "modalities": sensors, "data_root": str(root), **settings})


def random_batch(channels=5, shape=(32, 48), classes=3, count=2):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(count, channels, *shape, generator=generator)
    labels = torch.randint(classes, (count, 1, *shape), generator=generator)
    labels[..., :3, :] = 255
    meta = dict(ori_shape=shape, img_shape=shape)
    return inputs, [SegDataSample(metainfo=meta, gt_sem_seg=PixelData(data=x)) for x in labels]


def write_config(path, root, sensors=SENSORS, classes=CLASSES, epochs=6, **model):
    config = Config.fromfile(CONFIGS / "ecolaf_tiny_nyuv2.py")
    config.model = model_config(sensors, len(classes), **model)
    for split in ("train", "val", "test"):
        loader = config[f"{split}_dataloader"]
        loader.batch_size = 4 if split == "train" else 1
        loader.dataset.update(
            data_root=str(root), modalities=sensors, metainfo=dict(classes=classes), split=split,
            ann_file=f"{split}.txt", reduce_zero_label=False,
        )  # fmt: skip
    config.train_cfg.update(max_epochs=epochs, val_interval=epochs)
    config.param_scheduler = [dict(type="PolyLR", end=epochs, convert_to_iter_based=True)]
    config.optim_wrapper.optimizer.lr = 0.02
    config.custom_hooks = [
        dict(type="CalibrationHook", steps=20),
        dict(type="AgreementHook", steps=10 * epochs),
    ]
    config.default_hooks.checkpoint.interval = max(1, epochs // 3)
    config.dump(path)
    return path


def ecolaf(*arguments):
    """Run a command as a fresh process would."""
    for manager in (
        Visualizer,
        SensorVisualizer,
        *Visualizer.__subclasses__(),
        MessageHub,
        MMLogger,
        DefaultScope,
    ):
        for name in list(manager._instance_dict):
            if name != "mmengine":
                del manager._instance_dict[name]
    with patch.object(sys, "argv", ["ecolaf"]):
        main([str(argument) for argument in arguments])


def refusal(*arguments):
    """The message with which a command stops."""
    with pytest.raises(SystemExit) as stop:
        ecolaf(*arguments)
    assert stop.value.code.startswith("error: ")
    return stop.value.code


def altered(checkpoint, change):
    """A copy of a checkpoint, after ``change`` has edited it."""
    stored = read_checkpoint(checkpoint)
    change(stored)
    torch.save(stored, "altered.pth")
    return "altered.pth"


def with_options(options):
    return ["--cfg-options", *options] if options else []


def train(config, work_dir, *options, flags=()):
    ecolaf("train", config, "--work-dir", work_dir, *flags, *with_options(options))
    return Path((work_dir / "last_checkpoint").read_text())


def read_report(work_dir):
    return json.loads((work_dir / "robustness.json").read_text())


def score(config, checkpoint, work_dir, *options, flags=()):
    ecolaf("test", config, checkpoint, "--work-dir", work_dir, *flags, *with_options(options))
    return json.loads(max(work_dir.glob("*/robustness.json")).read_text())


def confusions(report):
    return {
        (failure, subset): scores["confusion"]
        for failure, entry in report["failures"].items()
        for subset, scores in entry["subsets"].items()
    }


def check_contract(model, channels=5):
    inputs, samples = random_batch(channels, (64, 64))
    model.init_weights()
    loss, _ = model.parse_losses(model(inputs, samples, mode="loss"))
    loss.backward()
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert [name for name, p in trained.items() if p.grad is None] == []
    assert all(p.grad.isfinite().all() for p in trained.values())
    with torch.no_grad():
        first, _ = model.eval()(inputs, samples, mode="predict")
    assert first.seg_logits.data.shape == (3, 64, 64)
    assert_close(first.seg_logits.data.exp().sum(0), torch.ones(64, 64))
    return first


def check_onnx(checkpoint, shape, path=None):
    if path is None:
        ecolaf("export", checkpoint, "--out", path := "model.onnx")
    session, inferencer = InferenceSession(path), SensorInferencer(checkpoint, "cpu")
    sensors = inferencer.model.modalities
    torch.manual_seed(0)
    feed = {
        s.name: torch.nn.functional.interpolate(
            torch.rand(3, s.channels, 4, 4), shape, mode="bilinear"
        ).numpy()
        for s in sensors
    }
    for presence in filter(any, product((0.0, 1.0), repeat=len(sensors))):
        given = [s.name for s, has in zip(sensors, presence, strict=True) if has]
        expected = inferencer({name: feed[name][2].transpose(1, 2, 0) for name in given})
        inputs = {name: x if name in given else x * np.nan for name, x in feed.items()}
        labels, probabilities = session.run(
            ["labels", "probabilities"], {**inputs, "presence": np.float32([presence] * 3)}
        )
        assert (labels[2] == expected["predictions"]).mean() >= 0.999
        np.testing.assert_allclose(probabilities[2], expected["probabilities"], atol=1e-3)
    assert b"site-packages" not in Path(path).read_bytes()


def add_derived_sensor(root):
    """`slopes`: the gradients of `depth`, as surface normals are."""
    for path in (root / "depth").iterdir():
        down, across = np.gradient(cv2.imread(str(path), 0) / 1.0)
        slopes = np.dstack([down, across, np.hypot(down, across)])
        save(root / "slopes" / path.name, (128 + 2 * slopes).clip(0, 255).astype(np.uint8))
    return dict(name="slopes", channels=3, mean=0.5, std=0.25)
