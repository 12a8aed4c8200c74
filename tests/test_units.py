"""Frames in other units or encodings than those of training."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.io.decode import decode
from mmseg_ecolaf.io.sensors import read_sensor, read_sensors
from mmseg_ecolaf.sensors.modality import Modalities
from mmseg_ecolaf.sensors.units import Units

from mmseg.apis import inference_model, init_model

from helpers import altered, build_dataset, real_data, refusal, save, write_config

RANDOM = np.random.default_rng(0)
RAMP = np.linspace(0.1, 0.9, 48 * 64).reshape(64, 48).T.copy()
EIGHT = (RAMP * 255).astype(np.uint8)
COLOUR = np.dstack([EIGHT, EIGHT[::-1], EIGHT[:, ::-1]])
NOISE = RANDOM.random(RAMP.shape)
MILLIMETRES = (RAMP * 5000).astype(np.uint16)


def trained_on(frames, **settings):
    """A function that reads a frame as a model trained on ``frames`` would."""
    sensors = Modalities([{"name": "s", "channels": 1, **settings}])
    profiles = [read_sensor(sensors[0], frame, {}).profiles[0][1] for frame in frames]
    units = {"s": Units.of(profiles, sensors[0])}
    return lambda frame: read_sensors(sensors, {"s": frame}, units)[0]["s"]


@pytest.mark.parametrize(
    ("training", "settings", "frame"),
    [
        (EIGHT, {}, EIGHT.astype(np.float32)),
        (EIGHT, {}, MILLIMETRES),
        (EIGHT, {}, EIGHT.astype(np.uint16)),
        (EIGHT, {}, RAMP * 5),
        (EIGHT, {}, (RAMP - 0.5) / 0.25),
        (EIGHT, dict(kind="depth"), (RAMP * 60000).astype(np.uint16)),
        (MILLIMETRES, {}, EIGHT),
        (MILLIMETRES, dict(scale=1000, nodata=0, mean=2.5), RAMP * 5 * (NOISE > 0.3)),
        (RAMP * 255, {}, RAMP),
        (RAMP * 255, {}, EIGHT),
        (RAMP * 5, {}, RAMP * 5000),
        (RAMP * 5, {}, np.where(NOISE > 0.001, RAMP * 5, -9999)),
    ],
)
def test_a_frame_in_other_units_is_refused(training, settings, frame):
    with pytest.raises(InputError, match=r"The 's' frame holds .* training frames of 's' hold"):
        trained_on([training], **settings)(frame)
    assert trained_on([training], any_range=True, **settings)(frame).shape == (48, 64, 1)


@pytest.mark.parametrize(
    ("training", "settings", "frame"),
    [
        (EIGHT, dict(kind="depth"), EIGHT.astype(np.uint16) * 257),
        (EIGHT, {}, (EIGHT // 50).astype(np.uint16) * 257),
        (EIGHT, {}, (RAMP * 65535).astype(np.uint16)),
        (EIGHT, {}, EIGHT // 100),
        (EIGHT, {}, RAMP),
        (EIGHT, {}, 0.002 * NOISE),
        (EIGHT, {}, np.full((48, 64), 255.0)),
        (EIGHT, {}, (NOISE * 20).astype(np.uint16)),
        (EIGHT.astype(np.uint16) * 257, {}, EIGHT),
        (MILLIMETRES, {}, (NOISE * 65535).astype(np.uint16)),
        (MILLIMETRES, dict(scale=1000), MILLIMETRES * 0),
        (MILLIMETRES, dict(scale=1000), RAMP * 12000),
        (RAMP * (NOISE > 0.99), {}, RAMP * (NOISE > 0.9)),
    ],
)
def test_copies_dark_scenes_and_dead_sensors_are_read(training, settings, frame):
    assert trained_on([training], **settings)(frame).shape == (48, 64, 1)


def test_real_depth_passes_and_the_same_frames_in_millimetres_do_not():
    frames = [decode(path).pixels for path in sorted(real_data("nyuv2").glob("depth/*"))[::5]]
    metres = trained_on([frame / 25.5 for frame in frames[::4]])
    pictures = trained_on(frames[::4], kind="depth")
    for frame in frames:
        assert metres(frame / 25.5).shape == pictures(frame).shape
        with pytest.raises(InputError, match="training frames"):
            pictures((frame * (10000 / 255)).astype(np.uint16))


def test_every_way_to_predict_knows_the_training_units(paper, tmp_path):
    floats = np.array(Image.open(paper.data / "rgb/test0.png"), np.float32)
    with pytest.raises(InputError, match="hold uint8 values from 0 to 255"):
        SensorInferencer(paper.checkpoint)(dict(rgb=floats))
    with pytest.raises(InputError, match="hold uint8"):
        inference_model(
            init_model(str(paper.config), str(paper.checkpoint), "cpu"), dict(rgb=floats)
        )
    root = shutil.copytree(paper.data, tmp_path / "data")
    (root / "rgb/test0.png").unlink()
    save(root / "rgb/test0.npy", floats)
    elsewhere = f"test_dataloader.dataset.data_root={root}"
    assert "test0.npy holds" in refusal(
        "test", paper.config, paper.checkpoint, "--cfg-options", elsewhere
    )


def test_check_data_and_training_find_mixed_units_absurd_values_and_blanks(data, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    frame = np.array(Image.open(root / "nir/train0.png"))
    save(root / "depth/train1.png", frame.astype(np.uint16) * 39)
    config = write_config(tmp_path / "config.py", root)
    assert "depth/train1.png holds uint16" in refusal("train", config)
    save(root / "nir/val0.png", frame * 0)
    (root / "nir/test0.png").unlink()
    save(root / "nir/test0.npy", np.where(frame > 250, -3.4e38, frame / 255))
    message = refusal("check-data", config)
    expected = ["3 found", "train1.png holds uint16", "val0.png is blank", "absurd value"]
    assert [text for text in expected if text not in message] == []


def test_a_small_sensor_is_enlarged_when_it_comes_alone():
    sensors = Modalities([dict(name="rgb", channels=3), dict(name="s", channels=1, enlarge=True)])
    sizes = dict(rgb=(192, 256), s=(48, 64))
    units = {name: Units(("uint8",), (0, 1), (1, 1, 1), size) for name, size in sizes.items()}
    large = EIGHT.repeat(4, 0).repeat(4, 1)
    for frame in (EIGHT, large):
        np.testing.assert_array_equal(
            read_sensors(sensors, dict(s=frame), units)[0]["s"][..., 0], large
        )


def read(path, channels=1, **settings):
    sensors = Modalities([{"name": "s", "channels": channels, **settings}])
    return read_sensors(sensors, dict(s=path), {})[0]["s"].squeeze()


def tagged(path, array, nodata):
    Path(path).parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, array, extratags=[(42113, "s", 0, nodata)])
    return path


@pytest.mark.parametrize("nodata", ["-3.4e+38", "-3.40282346638529e+38", "-9999", "nan"])
def test_holes_that_a_raster_tags_read_as_the_mean(nodata):
    raster = np.where(NOISE > 0.1, RAMP, float(nodata)).astype(np.float32)
    expected = np.where(NOISE > 0.1, RAMP, 0.4)
    np.testing.assert_allclose(read(tagged("a.tif", raster, nodata), mean=0.4), expected, atol=1e-6)


def test_labels_honour_the_tag_and_refuse_lossy_files(tmp_path):
    def labels(**settings):
        dataset = build_dataset(tmp_path, [dict(name="s", channels=1)], labels=settings)
        return dataset[0]["data_samples"].gt_sem_seg.data[0].numpy()

    save("s/a.png", EIGHT)
    label = (RAMP * 3).astype(np.uint8)
    tagged("labels/a.tif", np.where(NOISE > 0.1, label, 99), "99")
    np.testing.assert_array_equal(labels(), np.where(NOISE > 0.1, label, 255))
    tagged("labels/a.tif", label, "0")
    with pytest.raises(InputError, match="tags 0 as no data"):
        labels()
    np.testing.assert_array_equal(labels(values=[0, 1, 2]), label)
    Image.fromarray(label).save("labels/a.webp", lossless=True)
    np.testing.assert_array_equal(labels(suffix=".webp"), label)
    for name, settings in (("a.jpg", {}), ("a.webp", {}), ("a.tif", dict(compression="jpeg"))):
        Image.fromarray(label).save(f"labels/{name}", **settings)
        with pytest.raises(InputError, match="compressed with loss"):
            labels(suffix=name[1:])


def test_other_encodings_give_the_same_pixels():
    tifffile.imwrite("white.tif", 255 - EIGHT, photometric="miniswhite")
    with tifffile.TiffWriter("pyramid.tif") as file:
        file.write(EIGHT)
        file.write(EIGHT[::5, ::5], subfiletype=1)
    for path in ("white.tif", "pyramid.tif", save("a.pgm", EIGHT)):
        np.testing.assert_array_equal(read(path), EIGHT)
    np.testing.assert_array_equal(read(save("deep.pgm", MILLIMETRES)), MILLIMETRES)
    Image.fromarray(COLOUR).save("a.webp", lossless=True)
    np.testing.assert_array_equal(read("a.webp", 3), COLOUR)


@pytest.mark.parametrize(
    ("name", "mode", "others", "message"),
    [
        ("a.tif", "CMYK", [], "colour model CMYK"),
        ("a.tif", "LAB", [], "colour model CIELAB"),
        ("a.tif", "YCbCr", [], "colour model YCBCR"),
        ("a.tif", "RGB", [255 - COLOUR], "several pictures"),
        ("a.tif", "L", [EIGHT[:9]], "several pictures"),
        ("a.tif", "L", [EIGHT] * 3, "has 4 channels"),
        ("a.png", "RGB", [255 - COLOUR], "several pictures"),
        ("a.webp", "RGB", [255 - COLOUR], "several pictures"),
    ],
)
def test_no_colour_model_or_page_is_passed_over(name, mode, others, message):
    pages = dict(save_all=True, append_images=[*map(Image.fromarray, others)]) if others else {}
    Image.fromarray(COLOUR).convert(mode).save(name, **pages)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, 3)


def test_pictures_tensors_and_none_are_frames_too(paper):
    inferencer, picture = (
        SensorInferencer(paper.checkpoint),
        Image.open(paper.data / "rgb/val0.png"),
    )
    expected = inferencer(dict(rgb=np.array(picture)))["probabilities"]
    tensor = torch.from_numpy(np.array(picture))
    for frame in (picture, picture.convert("CMYK"), tensor, tensor.permute(2, 0, 1) / 255):
        result = inferencer(dict(rgb=frame, depth=None))
        np.testing.assert_allclose(result["probabilities"], expected, atol=1e-4)
    with pytest.raises(InputError, match="is a bytes"):
        inferencer(dict(rgb=b"pixels"))


def test_predict_names_every_picture_without_a_result_and_skips_masks(paper, capsys):
    def masked(stored):
        stored["meta"]["ecolaf"]["label_suffixes"] = ["_mask.png"]

    Path("in").mkdir()
    for name in ("a.png", "a_mask.png", "b.webp", "c.gif"):
        Image.fromarray(COLOUR).save(f"in/{name}")
    command = ("predict", altered(paper.checkpoint, masked), "--input", "rgb=in", "--out", "out")
    assert "c.gif is in a format that is not read" in refusal(*command)
    assert sorted(path.name for path in Path("out").glob("*.png")) == ["a.png", "b.png"]
    assert "a_mask.png" in capsys.readouterr().out
