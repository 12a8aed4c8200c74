"""What is deployed: the ONNX file, the checks, streams, and large images."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.apis.export import export_onnx
from mmseg_ecolaf.checkpoints.description import KEY, describe
from mmseg_ecolaf.deploy import OnnxInferencer
from mmseg_ecolaf.inference.predictor import Wanted

from mmseg.registry import MODELS

from common import DEVICE, Cost, measure, photograph, row, shipped
from models import BASELINE, frame_of, their_inference
from tables import print_row

LEAN = Wanted(arrays=False)
ECOLAF = Path(sys.executable).with_name("ecolaf")


def _in_turns(*functions, budget=1.0):
    """Each one's best of three rounds, so that all meet the same load on the machine."""
    rounds = [[measure(f, budget, warm_up=int(not n)) for f in functions] for n in range(3)]
    return list(map(min, zip(*rounds, strict=True)))


def _exported(checkpoint, precision, samples):
    path = checkpoint.with_suffix(f".{precision}.onnx")
    export_onnx(checkpoint, path, precision=precision, samples=samples)
    return OnnxInferencer(path, "cpu", threads=torch.get_num_threads())


def _runner(inferencer, sample):
    return partial(inferencer.run, inferencer.load(sample), LEAN)


def onnx(setting):
    if DEVICE != "cpu":
        return
    side, widths = setting.side, dict(rgb=3, aolp=2, dolp=1, nir=1)
    samples = [
        {name: photograph((side, side), seed, n, np.float32) for name, n in widths.items()}
        for seed in range(2)
    ]
    small = [{name: x[:256, :256] for name, x in sample.items()} for sample in samples]
    files = {p: _exported(setting.checkpoint(), p, small) for p in ("float32", "int8")}
    runs = [_runner(own, samples[0]) for own in files.values()]
    lone = _runner(files["int8"], dict(rgb=samples[0]["rgb"]))
    theirs = their_inference(setting, frame_of(setting))
    if setting.model == "small":
        *costs, one, baseline = _in_turns(*runs, lone, theirs)
    else:  # a session reserves its memory in its first two calls
        *costs, one = (measure(run, 0, warm_up=2) for run in (*runs, lone))
        baseline = measure(theirs, 0, warm_up=0)
    for precision, cost in zip(files, costs, strict=True):
        row(f"ONNX, {precision}", cost, f"{BASELINE}, float32", baseline)
    row("ONNX, int8, one sensor of four", one, "all four", costs[1])


def _dinov2(folder, classes=13, **changes):
    """A checkpoint of the NYUv2 recipe with random weights, whose checks run and find no fault."""
    config = shipped("ecolaf_dinov2_nyuv2")
    config.model.decode_head.num_classes = classes
    config.model = {**config.model, **changes}
    model, path = MODELS.build(config.model), folder / f"dinov2_{time.time_ns()}.pth"
    for gate in getattr(model.check, "gates", {}).values():
        torch.nn.init.constant_(gate.verdict[-1].bias, 50)
    if getattr(model.check, "agreement", None) is not None:
        model.check.agreement.mark_fitted(1, 36 * 48)
    metainfo = dict(
        classes=[*map(str, range(classes))], palette=[[k, 255 - k, 99] for k in range(classes)]
    )
    torch.save(dict(meta={KEY: describe(config, metainfo)}, state_dict=model.state_dict()), path)
    return path


def _scene(shape, seed):
    widths = dict(rgb=3, depth=1, normals=3)
    return {name: photograph(shape, seed, n) for name, n in widths.items()}


def dinov2(setting):
    checkpoint = _dinov2(setting.folder)
    checked, bare = (
        SensorInferencer(path, explain=False)
        for path in (checkpoint, _dinov2(setting.folder, health=None))
    )
    exported = DEVICE == "cpu" and _exported(
        checkpoint, "int8", [_scene((144, 192), n) for n in (0, 1)]
    )
    for shape in ((144, 192), (288, 384)):
        scenes, size = [_scene(shape, seed) for seed in range(3)], f"{shape[1]} x {shape[0]}"
        functions = [_runner(own, scenes[0]) for own in (checked, bare, exported) if own]
        whole, without, *others, stream = _in_turns(
            *functions, lambda scenes=scenes: list(checked.stream(scenes)), budget=0.5
        )
        row(f"DINOv2 at {size}, with all checks", whole, "without any", without)
        row("the same as a stream, from arrays", stream.times(1 / 3), "without any check", without)
        for cost in others:
            row("the same in ONNX, int8", cost, "our PyTorch", whole)
    if exported:
        inputs = [
            *_written(setting.folder, _scene((144, 192), 0)),
            "--out",
            setting.folder / "first",
        ]
        paths = checkpoint.with_suffix(".int8.onnx"), checkpoint
        ours, theirs = (min(_command("predict", p, *inputs) for _ in range(2)) for p in paths)
        row("`predict` on one frame from a cold start, in ONNX", ours, "its checkpoint", theirs)


def _command(*arguments):
    """A whole process, with its peak memory."""
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    run = subprocess.run(
        [sys.executable, "-c", probe, ECOLAF, *map(str, arguments)],
        check=True,
        stdout=subprocess.PIPE,
    )
    return Cost(time.perf_counter() - start, int(run.stdout.split()[-1]) / 1024)


def _alone(name, cost):
    print_row(name, f"{1000 * cost.seconds:,.0f}", "", "", "", f"{cost.mebibytes:,.0f}")


def _written(folder, scene):
    for name, pixels in scene.items():
        cv2.imwrite(str(folder / f"{name}.png"), pixels)
    return ["--input", *(f"{name}={folder / name}.png" for name in scene)]


def large_image(setting):
    tiny = shipped("ecolaf_tiny_nyuv2").model
    head = dict(tiny.decode_head, num_classes=150)
    checkpoint = _dinov2(
        setting.folder, 150, experts=None, backbone=tiny.backbone, decode_head=head
    )
    inputs = _written(setting.folder, _scene((4096, 4096), 0))
    cost = _command(
        "predict", checkpoint, *inputs, "--slide", 512, "--out", setting.folder / "large"
    )
    _alone("`predict --slide 512`, 4096², 150 classes, three small experts", cost)


def init(setting):
    for count in (5_000, 50_000):
        root, random = setting.folder / f"init_{count}", np.random.default_rng(0)
        for number in range(count):  # each is its own scene, or `init` would find only copies
            coarse = random.integers(256, size=(12, 12, 3), dtype=np.uint8)
            rgb = cv2.resize(coarse, (256, 256))
            scene = dict(rgb=rgb, depth=rgb[..., 1], labels=(rgb[..., 0] > 200) * np.uint8(255))
            for name, pixels in scene.items():
                path = root / name / f"patient{number // 100}" / f"{number}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(path), pixels)
        sensors = ["--sensors", "rgb=rgb/*.png", "depth=depth/*.png"]
        cost = _command(
            "init", root, *sensors, "--labels", "labels/*.png", "--out", root / "mine.py"
        )
        _alone(f"`init`, {count:,} samples of 256²", cost)
