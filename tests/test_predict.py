import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.datasets.synthetic import write_scenes

from mmseg.apis import inference_model, init_model

from helpers import (
    CONFIGS,
    HEAD,
    SENSORS,
    SHRUNK,
    check_onnx,
    ecolaf,
    refusal,
    save,
    score,
    train,
    write_config,
    write_folders,
)

NAMES = ("rgb", "depth", "nir")


def read(path):
    return np.array(Image.open(path))


def folders(root, names=NAMES):
    return ["--input", *(f"{name}={root / name}" for name in names)]


@pytest.mark.parametrize("widths", [(1,), (19, 2), (3, 1, 2), (1, 2, 3, 19, 1)])
def test_a_config_alone_trains_tests_and_predicts_the_same_labels(tmp_path, widths):
    sensors = [dict(name=f"s{index}", channels=width) for index, width in enumerate(widths)]
    names = [sensor["name"] for sensor in sensors]
    root = write_folders(tmp_path / "data", sensors, (8, 1, 1), (37, 53), classes=2)
    config = write_config(tmp_path / "config.py", root, sensors, ["no", "yes"], epochs=12)
    unlabelled = [f"{s}_dataloader.dataset.labels.ignore=[255]" for s in ("train", "val", "test")]
    checkpoint = train(config, tmp_path, *unlabelled)
    score(config, checkpoint, tmp_path, *unlabelled, flags=["--out", "tested"])
    ecolaf("predict", checkpoint, *folders(root, names), "--out", "predicted")

    expected = read("tested/test0.png")
    paths = {name: str(next((root / name).glob("test0.*"))) for name in names}
    arrays = {name: np.load(p) if p.endswith(".npy") else read(p) for name, p in paths.items()}
    assert expected.shape == (37, 53) and set(expected.flat) == {0, 1}
    np.testing.assert_array_equal(read("predicted/test0.png"), expected)
    for result in SensorInferencer(checkpoint)([paths, arrays]):
        np.testing.assert_array_equal(result["predictions"], expected)
    stock = init_model(str(config), str(checkpoint), "cpu")
    for given in (paths, arrays):
        assert (
            inference_model(stock, given).pred_sem_seg.data[0].numpy() == expected
        ).mean() > 0.999


def test_an_omitted_sensor_is_removed_and_its_expert_does_not_run(robust, tmp_path):
    removed = ["model.test_cfg.drop_modalities=rgb", "model.test_cfg.failure=removed"]
    score(robust.config, robust.checkpoint, tmp_path, *removed, flags=["--out", "tested"])
    inferencer = SensorInferencer(robust.checkpoint)
    inferencer.model.experts["rgb"].backbone.forward = None
    result = inferencer({n: robust.data / n / "test0.png" for n in NAMES[1:]}, return_vis=True)
    np.testing.assert_array_equal(result["predictions"], read("tested/test0.png"))
    assert list(result["sensors"]) == ["depth", "nir"]
    assert set(result["sensors"]["nir"]) == {"predictions", "conflict", "reliability", "health"}
    assert result["visualization"].shape[2] == 3 and result["ignorance"].shape == (40, 56)


def test_unsure_pixels_get_no_label(robust):
    inputs = [f"{name}={robust.data / name / 'test0.png'}" for name in NAMES]
    ecolaf(
        "predict",
        robust.checkpoint,
        "--input",
        *inputs,
        "--out",
        "o",
        "--arrays",
        "--unsure",
        0.3,
        "--slide",
        32,
    )
    arrays = np.load("o/arrays/test0.npz")
    unsure = arrays["uncertainty"] > 0.3
    assert (
        0 < unsure.mean() < 1 and "depth.health" in arrays and Path("o/panels/test0.jpg").is_file()
    )
    np.testing.assert_array_equal(read("o/test0.png"), np.where(unsure, 255, arrays["predictions"]))


def test_one_bad_file_does_not_lose_the_other_results(robust, tmp_path):
    root = shutil.copytree(robust.data, tmp_path / "data")
    for name in NAMES:
        save(root / name / "dot.png", np.zeros((2, 2), np.uint8))
    (root / "rgb/test1.png").write_bytes(b"nothing")
    (root / "nir/test2.png").unlink()
    message = refusal("predict", robust.checkpoint, *folders(root), "--out", "out", "--no-panels")
    assert "rgb/test1.png is truncated" in message and "'test2' has no 'nir'" in message
    assert "failed on 'dot'" in message and len(list(Path("out").glob("*.png"))) == 14


def test_outputs_never_overwrite_inputs_or_each_other(paper, tmp_path):
    picture = save(tmp_path / "in/a.png", np.zeros((32, 32, 3), np.uint8))
    predict = ("predict", paper.checkpoint, "--input")
    assert "would overwrite the input" in refusal(*predict, f"rgb={picture}", "--out", "in")
    assert "lies in the input folder" in refusal(*predict, "rgb=in", "--out", "in/results")
    save(tmp_path / "in/a.jpg", np.zeros((32, 32, 3), np.uint8))
    assert "both sample 'a'" in refusal(*predict, "rgb=in", "--out", "out")
    assert "The sensors are: rgb, depth, nir" in refusal(
        *predict, f"lidar={picture}", "--out", "out"
    )
    assert "SENSOR=PATH" in refusal(*predict, picture, "--out", "out")
    assert read(picture).shape == (32, 32, 3)


@pytest.mark.parametrize("architecture", SHRUNK)
def test_onnx_agrees_for_every_subset_of_the_papers_architectures(
    tmp_path, monkeypatch, architecture
):
    monkeypatch.setenv("ECOLAF_DATA_ROOT", str(tmp_path))
    write_scenes(tmp_path, dict(train=4, val=1))
    options = [
        *SHRUNK[architecture], "model.from_scratch=True", "model.data_preprocessor.size=(64,64)",
        "train_dataloader.dataset.pipeline.0.crop_size=(64,64)", "train_dataloader.num_workers=0",
        "train_cfg.max_epochs=1", "train_cfg.val_begin=9",
    ]  # fmt: skip
    check_onnx(train(CONFIGS / f"ecolaf_{architecture}_mcubes.py", tmp_path, *options), (75, 101))


def test_onnx_agrees_for_a_head_that_pools_to_a_grid(data, tmp_path):
    head = dict(HEAD, type="UPerHead", num_classes=3)
    config = write_config(tmp_path / "config.py", data, SENSORS[:1], epochs=1, decode_head=head)
    check_onnx(train(config, tmp_path), (45, 71))
