import math
from pathlib import Path

import numpy as np
import pytest

from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.io import hha as transform
from mmseg_ecolaf.io.decode import decode
from mmseg_ecolaf.io.geometry import HHASettings, fill_holes, hha
from mmseg_ecolaf.io.hha import read_location

from helpers import PLAIN, build_dataset, real_data, save

FOCAL, HEIGHT, WALL = 200, 1.2, 3.0


def room(pitch, roll=0):
    """Depth, height and which pixels are floor, for a camera 1.2 m up and 3 m from a wall."""
    pitch, roll = math.radians(pitch), math.radians(roll)
    v, u = (np.indices((240, 320)) - np.array([119.5, 159.5])[:, None, None]) / FOCAL
    v = v * math.cos(roll) + u * math.sin(roll)
    down, ahead = v * math.cos(pitch) + math.sin(pitch), math.cos(pitch) - v * math.sin(pitch)
    to_floor = HEIGHT / down.clip(1e-9)
    depth = np.minimum(to_floor, WALL / ahead)
    return depth, HEIGHT - depth * down, depth == to_floor


@pytest.mark.parametrize(("pitch", "roll"), [(10, 0), (25, 0), (30, 12)])
def test_a_floor_and_a_wall_get_their_analytic_values(pitch, roll):
    depth, height, floor = room(pitch, roll)
    encoded = hha(depth, HHASettings(FOCAL, unit=1)).astype(float)
    expected = np.dstack([255 * 0.5 / depth, 100 * height, np.where(floor, 0, 127.5)])
    error = np.abs(encoded - expected)
    for surface in (floor, ~floor):  # all but the crease between them
        assert (np.percentile(error[surface], 75, axis=0) <= 1).all()


def test_a_crop_is_placed_by_its_origin():
    depth, settings = room(25)[0], HHASettings(FOCAL, centre=(159.5, 119.5), unit=1)
    whole, crop = hha(depth, settings, (0, 0)), hha(depth[40:200, 200:], settings, (200, 40))
    assert np.abs(crop[10:-10, 10:-10].astype(int) - whole[50:190, 210:-10]).max() <= 1


def test_too_little_to_see_falls_back_to_the_stated_pose():
    patch = np.full((8, 8), 2.0)
    encoded = hha(patch, HHASettings(FOCAL, unit=1, tilt=30, camera_height=1.5))
    # 2 m along a ray that dips by 30 degrees is 1 m down; the patch leans back by as much.
    assert encoded[4, 4] == pytest.approx([255 * 0.5 / 2, 50, 255 * 60 / 180], abs=1)


def test_holes_take_the_nearest_reading_and_spikes_vanish():
    clean = np.float32([[1] * 10 + [2] * 10] * 12)
    broken = clean.copy()
    broken[:, 7:13], broken[5, 3] = 0, 9
    np.testing.assert_array_equal(fill_holes(broken), clean)


def test_a_real_crop_agrees_with_its_whole_frame():
    root = real_data("washington")
    settings = HHASettings(570.3, (319, 239), tilt=45)
    whole = hha(decode(root / "uncropped/apple_1_1_1_depth.png").pixels[..., 0], settings, (0, 0))
    stem = root / "rgbd-dataset/apple/apple_1/apple_1_1_1"
    x, y = read_location(Path(f"{stem}_loc.txt"))
    crop = hha(decode(f"{stem}_depthcrop.png").pixels[..., 0], settings, (x, y))
    difference = crop.astype(int) - whole[y : y + crop.shape[0], x : x + crop.shape[1]]
    assert np.median(np.abs(difference[..., 0])) == 0 and np.median(np.abs(difference[..., 2])) < 8


def test_a_segmentation_dataset_encodes_each_frame_once(tmp_path, monkeypatch):
    millimetres = (1000 * room(20)[0]).astype(np.uint16)
    for stem, depth in (
        ("a", millimetres),
        ("b", millimetres * 0),
        ("c", np.uint8(millimetres // 256)),
    ):
        save(tmp_path / f"depth/{stem}.png", depth)
        save(tmp_path / f"labels/{stem}.png", np.zeros(depth.shape, np.uint8))
    pipeline = [dict(type="EncodeHHA", focal=FOCAL), *PLAIN]
    dataset = build_dataset(tmp_path, [dict(name="depth", channels=3)], pipeline=pipeline)
    expected = hha(millimetres, HHASettings(FOCAL))
    np.testing.assert_array_equal(dataset[0]["inputs"].permute(1, 2, 0), expected)
    (entry,) = Path("work_dirs/hha_cache").rglob("*.png")
    entry.write_bytes(entry.read_bytes()[:99])
    np.testing.assert_array_equal(dataset[0]["inputs"].permute(1, 2, 0), expected)
    monkeypatch.setattr(transform, "hha", None)
    np.testing.assert_array_equal(dataset[0]["inputs"].permute(1, 2, 0), expected)
    assert dataset[1]["data_samples"].missing_modalities == ["depth"]
    with pytest.raises(InputError, match=r"c\.png is 8-bit"):
        dataset[2]
