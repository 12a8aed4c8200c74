"""Readings with holes, or of other units, places, resolutions or formats."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.cli import init
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.io.sensors import read_sensors
from mmseg_ecolaf.sensors import Modalities

from mmseg.registry import DATASETS

from helpers import build_dataset, ecolaf, refusal, save

LABEL = np.uint8([0, 1])[None].repeat(24, 1).repeat(36, 0)


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr(init, "training_seconds", lambda *_: 600)


def field(seed, shape=LABEL.shape):
    return cv2.resize(np.random.default_rng(seed).random((6, 8)), shape[::-1])


def geotiff(path, pixels, east=5e5, pixel=10, system=32633, more=(), **options):
    keys = (1, 1, 0, 1, 3072, 0, 1, system)
    tags = [(33550, "d", 3, (pixel, pixel, 0)), (33922, "d", 6, (0, 0, 0, east, 4e6, 0))]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, extratags=[*tags, (34735, "H", 8, keys), *more], **options)
    return path


def run_init(*sensors):
    for number in range(12):
        save(f"data/labels/{number}.png", LABEL)
    ecolaf("init", "data", "--sensors", *sensors, "--labels", "labels/*.png")
    config = load_config("mine.py")
    inputs = DATASETS.build(config.val_dataloader.dataset)[0]["inputs"].numpy()
    return config.modalities, inputs


@pytest.mark.parametrize(
    ("name", "marks"),
    [("depth", [65535, 0]), ("tof", [65535, 0]), ("tof", [65535]), ("tof", [9999])],
)
def test_marks_for_no_reading_become_holes_and_leave_the_scale_alone(name, marks):
    for number in range(12):
        depth = (2000 + 1000 * field(number)).astype(np.uint16)
        depth[: len(marks), :20] = np.array(marks)[:, None]
        save(f"data/range/{number}.png", depth)
    (sensor,), inputs = run_init(f"{name}=range/*.png")
    assert 2800 <= sensor["scale"] <= 3000
    assert inputs[0, : len(marks), :20] == pytest.approx(2500, abs=50)


def test_bands_of_three_resolutions_are_enlarged_to_the_labels():
    for number in range(12):
        for band, step in dict(b2=1, b5=2, b9=6).items():
            pixels = (3000 * field(number, (36 // step, 48 // step))).astype(np.uint16)
            geotiff(f"data/{band}/{number}.tif", pixels, pixel=10 * step)
    sensors, inputs = run_init("optical=b5/*.tif", "optical=b2/*.tif", "vapour=b9/*.tif")
    assert inputs.shape == (3, 36, 48) and all(sensor["enlarge"] for sensor in sensors)
    assert (
        np.ptp(inputs[2, :6, :6])
        == np.ptp(inputs[0, :2, :2])
        == 0
        < np.ptp(inputs[1, 10:12, 10:12])
    )


def test_raw_thermal_is_refused_by_a_model_of_pictures_and_a_16_bit_picture_is_not(paper):
    inferencer, picture = (
        SensorInferencer(paper.checkpoint),
        np.array(Image.open(paper.data / "nir/test0.png")),
    )
    with pytest.raises(InputError, match="uint16 values from 29"):
        inferencer(dict(nir=29000 + 8 * picture.astype(np.uint16)))
    labels = [inferencer(dict(nir=x))["predictions"] for x in (picture, 250 * picture.astype("u2"))]
    assert (labels[0] == labels[1]).mean() > 0.95


def masked_in(kind, pixels, valid):
    if kind == "tag":
        return geotiff("a.tif", pixels * valid[..., None], more=[(42113, "s", 0, "0")])
    if kind == "alpha":
        return geotiff("a.tif", np.dstack([pixels, 255 * valid.astype(np.uint8)]))
    geotiff("a.tif", pixels, metadata=None)
    if kind == "beside":
        tifffile.imwrite("a.tif.msk", 255 * valid.astype(np.uint8))
    else:
        tifffile.imwrite(
            "a.tif", valid, append=True, photometric="mask", subfiletype=4, metadata=None
        )
    return "a.tif"


@pytest.mark.parametrize("kind", ["tag", "alpha", "beside", "inside"])
def test_where_no_sensor_has_data_the_output_has_none(paper, kind):
    pixels, valid = (
        np.array(Image.open(paper.data / "rgb/test0.png")).clip(1),
        np.tri(40, 56, 9, bool),
    )
    path = masked_in(kind, pixels, valid)
    ecolaf("predict", paper.checkpoint, "--input", f"rgb={path}", "--out", "out")
    with tifffile.TiffFile("out/a.tif") as file:
        assert ((file.asarray() == 255) == ~valid).all() and file.pages.first.nodata == 255
    inferencer = SensorInferencer(paper.checkpoint)
    assert (inferencer(dict(rgb=path))["uncertainty"][~valid] == 1).all()
    assert inferencer(dict(rgb=path, nir=paper.data / "nir/test0.png"))["predictions"].max() < 3


def test_a_coordinate_systems_name_keeps_its_bytes(paper):
    name = "Réseau géodésique|".encode("latin-1")
    geotiff(
        "a.tif", np.array(Image.open(paper.data / "rgb/test0.png")), more=[(34737, "s", 0, name)]
    )
    ecolaf("predict", paper.checkpoint, "--input", "rgb=a.tif", "--out", "out")
    assert name in Path("out/a.tif").read_bytes()


@pytest.mark.parametrize("folder", ["b", "labels"])
@pytest.mark.parametrize("other", [dict(east=5e5 + 20), dict(pixel=20), dict(system=32634)])
def test_rasters_and_labels_of_different_places_are_refused(folder, other):
    for name in ("a", "b", "labels"):
        geotiff(f"data/{name}/0.tif", LABEL, east=5e5 + 5 * (name == "a"))
    dataset = build_dataset("data", [dict(name=name, channels=1) for name in "ab"])
    assert dataset[0]["inputs"].shape == (2, 36, 48)
    geotiff(f"data/{folder}/0.tif", LABEL, **other)
    with pytest.raises(InputError, match=rf"{folder}/0.tif covers .* must show one place"):
        dataset[0]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_lone_photo_is_turned_as_pillow_turns_it(orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray((255 * field(0)).astype(np.uint8)).save("a.png", exif=exif)
    sensors = Modalities([dict(name=name, channels=1) for name in "ab"])
    for given in ("a.png", Image.open("a.png")):
        pixels = read_sensors(sensors, dict(a=given), {})[0]["a"][..., 0]
        np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(Image.open("a.png")))
    with pytest.raises(InputError, match="EXIF rotation"):
        read_sensors(sensors, dict(a="a.png", b=LABEL), {})


@pytest.mark.parametrize("ending", [".nii.gz", ".mat", ".pcd"])
def test_a_format_that_is_not_read_is_named(paper, ending):
    save("data/labels/0.png", LABEL)
    Path("data/rgb").mkdir(), Path(f"data/rgb/0{ending}").write_bytes(b"0")
    said = f"0{ending} is in a format that is not read"
    for pattern in (f"rgb/*{ending}", "rgb/*"):
        assert said in refusal("init", "data", "--sensors", f"a={pattern}", "--labels", "labels/*")
    assert said in refusal("predict", paper.checkpoint, "--input", "rgb=data/rgb", "--out", "out")
    with pytest.raises(InputError, match=said):
        build_dataset("data", [dict(name="rgb", channels=3)])


@pytest.mark.parametrize("name", [os.fsdecode(b"stra\xdfe"), "two\nlines"])
def test_a_name_that_no_list_can_hold_is_refused(name):
    for folder in ("rgb", "labels"):
        save(f"data/{folder}/{name}.png", LABEL)
    assert "Rename" in refusal("init", "data", "--sensors", "a=rgb/*", "--labels", "labels/*")
