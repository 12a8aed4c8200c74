"""An exported model is the whole product, and runs without PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tifffile
import torch
from mmcv.transforms import Resize
from PIL import Image

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.deploy import OnnxInferencer
from mmseg_ecolaf.export import checks
from mmseg_ecolaf.inference.label_files import LabelFiles
from mmseg_ecolaf.inference.onnx import feed_of
from mmseg_ecolaf.inference.steps import _resized
from mmseg_ecolaf.visualization.text import drawable, line
from mmseg_ecolaf.windows import slide, slide_settings

from helpers import SENSORS, altered, check_onnx, ecolaf, refusal, train, write_config

NAMES = ("rgb", "depth", "nir")


def read(path):
    return np.array(Image.open(path))


def sample(rig, stem="test0"):
    return {name: read(rig.data / name / f"{stem}.png") for name in NAMES}


def folders(rig, names=NAMES):
    return [f"{name}={rig.data / name}" for name in names]


@pytest.fixture(scope="module")
def exported(rig, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    ecolaf("export", rig.checkpoint, "--out", path)
    return path


def test_onnx_agrees_for_every_subset_of_the_robust_recipe(rig, exported):
    check_onnx(rig.checkpoint, (45, 71), exported)


@pytest.mark.parametrize("test_cfg", [None, slide_settings(48)])
def test_the_file_gives_the_checkpoints_results_for_failed_sensors_too(rig, exported, test_cfg):
    ours = OnnxInferencer(exported, test_cfg=test_cfg)
    theirs, healthy = SensorInferencer(rig.checkpoint, test_cfg=test_cfg), sample(rig)
    noise = np.random.default_rng(0).normal(0, 40, healthy["nir"].shape)
    changes = [
        {}, dict(rgb=None), dict(rgb=0 * healthy["rgb"]), dict(nir=np.roll(healthy["nir"], 8, 1)),
        dict(nir=(healthy["nir"] + noise).clip(0, 255).astype("u1")),
        dict(depth=sample(rig, "test1")["depth"]),
    ]  # fmt: skip
    for change in changes:
        result, expected = ours(healthy | change), theirs(healthy | change)
        assert result.keys() == expected.keys()
        assert (result["predictions"] == expected["predictions"]).mean() > 0.998
        np.testing.assert_allclose(result["uncertainty"], expected["uncertainty"], atol=0.02)
        for name, own in expected["sensors"].items():
            np.testing.assert_allclose(result["sensors"][name]["health"], own["health"], atol=0.01)
            np.testing.assert_array_equal(result["sensors"][name]["offset"], own["offset"])


def test_only_the_needed_experts_run(rig, exported):
    inferencer = OnnxInferencer(exported)

    def convolutions(**change):
        options = onnxruntime.SessionOptions()
        options.enable_profiling = True
        session, loaded = (
            onnxruntime.InferenceSession(exported, options),
            inferencer.load(sample(rig) | change),
        )
        session.run(None, feed_of(inferencer.modalities, loaded.image, loaded.missing))
        kinds = [
            e["args"].get("op_name", "")
            for e in json.loads(Path(session.end_profiling()).read_text())
        ]
        return sum("Conv" in kind for kind in kinds)

    expert = sum(
        isinstance(m, torch.nn.Conv2d)
        for m in SensorInferencer(rig.checkpoint).model.experts["nir"].modules()
    )
    dead = dict(depth=0 * sample(rig)["depth"])
    assert convolutions(depth=None) == convolutions(**dead) == convolutions() - expert
    assert (inferencer(sample(rig) | dead)["sensors"]["depth"]["predictions"] == 255).all()


WITHOUT_HOST = """
import sys
for name in ("torch", "torchvision", "mmengine", "mmcv", "mmseg", "scipy", "jinja2", "onnx"):
    sys.modules[name] = None
from mmseg_ecolaf.cli import main
main(sys.argv[1:])
"""


def test_predict_runs_the_file_without_pytorch_or_the_host(rig, exported):
    inputs = ["--input", *(f"{name}={rig.data / name / 'test0.png'}" for name in NAMES)]
    command = [sys.executable, "-c", WITHOUT_HOST, "predict"]
    subprocess.run([*command, exported, *inputs, "--out", "light", "--arrays"], check=True)
    ecolaf("predict", rig.checkpoint, *inputs, "--out", "full", "--arrays")
    assert (read("light/test0.png") == read("full/test0.png")).mean() > 0.999
    assert set(np.load("light/arrays/test0.npz")) == set(np.load("full/arrays/test0.npz"))
    assert np.abs(read("light/panels/test0.jpg") / 1.0 - read("full/panels/test0.jpg")).mean() < 3
    run = subprocess.run(
        [*command, rig.checkpoint, *inputs, "--out", "o"], capture_output=True, text=True
    )
    assert run.stderr.startswith("error: this needs")


def test_the_file_streams_and_refuses_other_units(rig, exported):
    frames = (sample(rig, f"test{step}") | dict(nir=sample(rig)["nir"]) for step in range(4))
    stale = [
        bool(result["sensors"]["nir"]["stale"])
        for result in OnnxInferencer(exported).stream(frames)
    ]
    assert stale == [False, False, True, True]
    np.save("floats.npy", sample(rig)["nir"] / 1.0)
    assert "those units" in refusal("predict", exported, "--input", "nir=floats.npy", "--out", "o")
    Path("cut.onnx").write_bytes(exported.read_bytes()[:999])
    assert "cut.onnx is damaged" in refusal(
        "predict", "cut.onnx", "--input", "nir=floats.npy", "--out", "o"
    )


@pytest.fixture(scope="module")
def lone(rig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lone")
    return train(write_config(folder / "config.py", rig.data, SENSORS[2:], health={}), folder)


@pytest.mark.parametrize(("option", "kind"), [("--int8", 3), ("--half", 10)])
def test_lower_precision_keeps_the_labels_and_the_gates(rig, lone, option, kind):
    resize = dict(type="Resize", scale=(80, 60))
    checkpoint = altered(lone, lambda c: c["meta"]["ecolaf"]["pipeline"].insert(1, resize))
    ecolaf("export", checkpoint, "--out", "low.onnx", "--plain", option, *folders(rig, ["nir"]))
    graph = onnx.load("low.onnx").graph
    assert kind in {w.data_type for w in graph.initializer} and "If" not in {
        n.op_type for n in graph.node
    }
    ours, theirs, frame = (
        OnnxInferencer("low.onnx"),
        SensorInferencer(checkpoint),
        sample(rig)["nir"],
    )
    assert (ours(frame)["predictions"] == theirs(frame)["predictions"]).mean() > 0.97
    for failed in (0 * frame, frame * (np.arange(96) > 30)):
        healths = (own(failed)["sensors"]["nir"]["health"] for own in (ours, theirs))
        np.testing.assert_allclose(*healths, atol=2e-5)


def test_a_file_that_loses_too_much_is_not_written(rig, lone, monkeypatch):
    monkeypatch.setattr(checks, "MOST_LOST", 0)
    assert "nothing was written" in refusal(
        "export", lone, "--out", "low.onnx", "--int8", *folders(rig, ["nir"])
    )
    assert not Path("low.onnx").exists()
    assert "nir=FOLDER" in refusal("export", rig.checkpoint, "--int8", *folders(rig, NAMES[:2]))


@pytest.mark.parametrize(
    "step",
    [dict(scale=(31, 20)), dict(scale=(50, 20), keep_ratio=True), dict(scale=24),
     dict(scale_factor=0.7), dict(scale_factor=(1.5, 0.5), interpolation="nearest")],
)  # fmt: skip
def test_resizing_without_the_host_gives_the_hosts_pixels(step):
    image = np.random.default_rng(0).integers(256, size=(45, 37, 5), dtype=np.uint8)
    np.testing.assert_array_equal(_resized(image, step), Resize(**step)(dict(img=image))["img"])


@pytest.mark.parametrize("seed", range(8))
def test_windows_average_as_full_size_sums_do(seed):
    random = np.random.default_rng(seed)
    shape, crop = random.integers(1, 40, 2).tolist(), random.integers(2, 16, 2).tolist()
    sums = np.zeros((2, *shape))

    def compute(window):
        place = (slice(*window[0]), slice(*window[1]))
        values = random.random(sums[0][place].shape)
        sums[0][place] += values
        sums[1][place] += 1
        return dict(values=values[None, None])

    settings = dict(crop_size=crop, stride=random.integers(1, crop).tolist())
    found = slide(compute, shape, settings, lambda _, size: np.empty(size))
    np.testing.assert_allclose(found["values"][0, 0], sums[0] / sums[1])


def test_a_huge_image_gets_the_same_labels_without_probabilities(rig, monkeypatch):
    inferencer = SensorInferencer(rig.checkpoint, test_cfg=slide_settings(40))
    whole = inferencer(sample(rig))
    monkeypatch.setattr("mmseg_ecolaf.inference.predictor.MOST_PROBABILITIES", 1000)
    lean = inferencer(sample(rig))
    assert whole.keys() - lean.keys() == {"probabilities"}
    np.testing.assert_array_equal(lean["predictions"], whole["predictions"])


def test_half_precision_is_left_off_where_it_would_be_emulated(rig, monkeypatch):
    for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.setattr(torch.cpu, name, lambda: False)
    results = [
        SensorInferencer(rig.checkpoint, "cpu", amp=amp)(sample(rig)) for amp in (True, False)
    ]
    np.testing.assert_array_equal(*(result["probabilities"] for result in results))


@pytest.mark.parametrize(
    ("labels", "form", "expected"),
    [
        (dict(values=[0, 255], ignore=[]), "indices", [0, 1, 255]),
        (dict(values=[0, 255], ignore=[]), "values", [0, 255, 128]),
        (dict(values=[7, 300], ignore=[0]), "values", [7, 300, 0]),
        (dict(values=[-1, 1], ignore=[]), "values", [-1, 1, 255]),
        (dict(values=[0, 1], ignore=[]), "colours", [[9, 9, 9], [1, 2, 3], [0, 0, 0]]),
        (
            dict(values=[(0, 0, 0), (9, 0, 0)], ignore=[]),
            "colours",
            [[0] * 3, [9, 0, 0], [255] * 3],
        ),
    ],
)
def test_labels_are_written_in_the_datasets_form_with_a_free_value_for_unsure(
    labels, form, expected
):
    description = dict(
        classes="ab", reduce_zero_label=0, labels=labels, palette=[[9] * 3, [1, 2, 3]]
    )
    result = dict(predictions=np.array([[0, 1, 1]]), uncertainty=np.array([[0.1, 0.1, 0.9]]))
    ((extension, content),) = LabelFiles(description, form, 0.5)(result, []).items()
    Path(f"labels.{extension}").write_bytes(content)
    assert read(f"labels.{extension}")[0].tolist() == expected


def test_a_geotiffs_labels_lie_at_its_coordinates(rig):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0)),
        (33922, "d", 6, (0, 0, 0, 4e5, 5.8e6, 0)),
        (34735, "H", 12, keys),
    ]
    tifffile.imwrite("tile.tif", sample(rig)["nir"], extratags=tags)
    ecolaf("predict", rig.checkpoint, "--input", "nir=tile.tif", "--out", "out", "--unsure", 0.4)
    with tifffile.TiffFile("tile.tif") as given, tifffile.TiffFile("out/tile.tif") as written:
        assert written.geotiff_metadata == given.geotiff_metadata and written.pages[0].nodata == 255
        assert written.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32633
        np.testing.assert_array_equal(written.asarray(), read("out/tile.png"))


def test_class_names_in_any_script_are_never_drawn_as_boxes(monkeypatch):
    monkeypatch.setattr("mmseg_ecolaf.visualization.text._FOLDERS", ())
    assert [drawable(name)[0] for name in ("дорога", "道路", "도로")] == ["дорога", "DaoLu", "DoLo"]
    assert not np.array_equal(line("道路", 99), line("建物", 99))
