import numpy as np
import pytest
import tifffile
import torch
from mmengine.registry import init_default_scope
from PIL import Image

from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.datasets.synthetic import write_scenes
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.io.decode import decode
from mmseg_ecolaf.sensors.normalize import SensorNormalizer

from mmseg.registry import DATASETS

from helpers import CONFIGS, PLAIN, build_dataset, real_data, save, write_deliver, write_folders

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(256, size=(6, 8), dtype=np.uint8)
COLOUR = RANDOM.integers(256, size=(6, 8, 3), dtype=np.uint8)
LABEL = RANDOM.integers(3, size=(6, 8), dtype=np.uint8)
OPAQUE = np.full((6, 8), 255, np.uint8)


def shipped(name, root, monkeypatch, split="test", **changes):
    monkeypatch.setenv("ECOLAF_DATA_ROOT", str(root))
    init_default_scope("mmseg")
    return DATASETS.build({**load_config(CONFIGS / name)[f"{split}_dataloader"].dataset, **changes})


def loaded(dataset, index=0):
    """A sample's normalised pixels (H, W, C), and its labels."""
    item = dataset[index]
    pixels = SensorNormalizer(dataset.modalities)(item["inputs"]).permute(1, 2, 0)
    return pixels.numpy(), item["data_samples"].gt_sem_seg.data[0].numpy()


def one_sensor(root, channels, label=LABEL, classes="abc", labels=None, **sensor):
    if label is not None:
        save(root / "labels/a.png", label)
    sensors = [dict(name="s", channels=channels, **sensor)]
    return loaded(build_dataset(root, sensors, list(classes), labels=labels))


@pytest.mark.parametrize("inner", ["", "multimodal_dataset"])
def test_mcubes_scores_columns_196_to_1219(tmp_path, monkeypatch, inner):
    root = tmp_path / inner
    write_scenes(root, {"test": 1}, (8, 1224))
    name, kept = "ecolaf_segformer_mcubes.py", np.s_[:, 196:1220]
    pixels, label = loaded(shipped(name, tmp_path, monkeypatch))
    rgb = decode(root / "polL_color/test_0000.png").pixels[kept] / 65535
    expected = np.dstack(
        [
            (rgb - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
            *(
                np.load(root / f"polL_{f}/test_0000.npy")[kept]
                for f in ("aolp_sin", "aolp_cos", "dolp")
            ),
            np.array(Image.open(root / "NIR_warped/test_0000.png"))[kept] / 65535,
        ]
    )
    np.testing.assert_allclose(pixels, expected, atol=1e-5)
    np.testing.assert_array_equal(label, np.array(Image.open(root / "GT/test_0000.png"))[kept])
    void = np.array(Image.open(root / "NIR_warped_mask/test_0000.png"))[kept] > 0
    masked = loaded(shipped(name, tmp_path, monkeypatch, nir_mask=True))[1]
    np.testing.assert_array_equal(masked, np.where(void, 255, label))


def test_deliver_reads_the_red_channel_and_parses_conditions(tmp_path, monkeypatch):
    root = write_deliver(tmp_path / "rain_train_img")
    dataset = shipped("ecolaf_segformer_deliver.py", root, monkeypatch, "train", pipeline=PLAIN)
    assert [dataset.get_data_info(i)["conditions"] for i in (0, 1)] == [
        ["rain", "motionblur"],
        ["sun"],
    ]
    pixels, label = loaded(dataset, 1)

    def stored(folder, tag):
        return np.array(
            Image.open(root / folder / f"sun/train/MAP_1_point1/000050_{tag}_front.png")
        )

    red = stored("semantic", "semantic")[..., 0].astype(int)
    np.testing.assert_array_equal(label, np.where(red == 0, 255, red - 1))
    event = stored("event", "event").repeat(2, 0).repeat(2, 1)
    expected = np.dstack([stored("hha", "depth"), event, *[stored("lidar", "lidar")] * 3])
    np.testing.assert_allclose(pixels[..., 3:], expected / 255, atol=1e-6)
    scored = shipped("ecolaf_segformer_deliver.py", root, monkeypatch)[0]
    assert scored["inputs"].shape[1:] == scored["data_samples"].ori_shape == (1024, 1024)


def test_real_nyuv2_has_the_official_split_sizes(monkeypatch):
    root = real_data("nyuv2")
    splits = {
        s: shipped("ecolaf_tiny_nyuv2_robust.py", root, monkeypatch, s)
        for s in ("train", "val", "test")
    }
    stems = {s: {d.get_data_info(i)["sample_id"] for i in range(len(d))} for s, d in splits.items()}
    assert (len(stems["train"] | stems["val"]), len(stems["test"])) == (795, 330)
    assert len(set.union(*stems.values())) == sum(map(len, stems.values()))


@pytest.mark.parametrize("seed", range(6))
def test_augmentation_keeps_sensors_aligned_and_colours_only_rgb(tmp_path, seed):
    label = (
        np.random.default_rng(seed)
        .integers(3, size=(4, 5), dtype=np.uint8)
        .repeat(20, 0)
        .repeat(20, 1)
    )
    save(tmp_path / "labels/a.png", label)
    save(tmp_path / "rgb/a.png", np.dstack([60 + 60 * label] * 3))
    save(tmp_path / "bands/a.npy", np.dstack([label] * 6).astype(np.float32))
    pipeline = [
        dict(type="LoadRandomCrop", crop_size=(48, 48), ratio_range=(0.5, 2)),
        dict(type="RandomColorJitter", prob=1),
        dict(type="RandomColorBlur", prob=1),
        dict(type="RandomFlip", prob=0.5),
        dict(type="PackSensors"),
    ]
    sensors = [dict(name="rgb", channels=3), dict(name="bands", channels=6)]
    np.random.seed(seed)
    pixels, label = loaded(build_dataset(tmp_path, sensors, pipeline=pipeline))
    assert np.ptp(pixels[..., 3:], axis=2).max() < 1e-3
    assert (pixels[..., 3] == label).mean() > 0.75
    assert (pixels[..., 3].round() == label).mean() > 0.9
    assert np.median(np.abs(pixels[..., 0] * 255 - (60 + 60 * label))) > 0.5


def test_a_mirror_changes_the_declared_signs(tmp_path):
    save(tmp_path / "labels/a.png", LABEL)
    save(tmp_path / "n/a.png", COLOUR)
    sensors = [dict(name="n", channels=3, mirror_x=[0], mirror_origin=0.5)]
    dataset = build_dataset(
        tmp_path, sensors, pipeline=[*PLAIN[:2], dict(type="RandomFlip", prob=1.0), PLAIN[2]]
    )
    pixels = SensorNormalizer(dataset.modalities)(dataset[0]["inputs"], (-1,)).permute(1, 2, 0)
    expected = COLOUR[:, ::-1] / 255 * [-1, 1, 1] + [1, 0, 0]
    np.testing.assert_allclose(pixels, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("a.PNG", GREY),
        ("a.png", np.dstack([GREY] * 3)),
        ("a.png", np.dstack([GREY] * 3 + [OPAQUE])),
        ("a.png", GREY.astype(np.uint16) * 257),
        ("a.tif", GREY.astype(np.uint16) * 257),
        ("a.bmp", GREY),
        ("a.npy", GREY),
        ("a.npy", GREY[..., None] / 255),
        ("a.npy", np.asfortranarray(GREY / 255).astype(">f4")),
    ],
)
def test_grey_reads_the_same_however_it_was_saved(tmp_path, name, array):
    save(tmp_path / "s" / name, array)
    for stray in (".DS_Store", "._a.png", "Thumbs.db"):
        (tmp_path / "s" / stray).write_bytes(b"\0")
    np.testing.assert_allclose(one_sensor(tmp_path, 1)[0][..., 0], GREY / 255, atol=1e-6)


@pytest.mark.parametrize("array", [np.dstack([COLOUR, GREY]), COLOUR.astype(np.uint16) * 257])
def test_colour_reads_the_same_with_alpha_or_16_bits(tmp_path, array):
    root = tmp_path / "données de l'été"
    save(root / "s/a.png", array)
    np.testing.assert_allclose(one_sensor(root, 3)[0], COLOUR / 255, atol=1e-6)


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_bands_of_a_shared_tiff_keep_every_bit(tmp_path, planar):
    cube = RANDOM.integers(65536, size=(6, 8, 7), dtype=np.uint16)
    (tmp_path / "cube").mkdir()
    stored = cube if planar == "contig" else cube.transpose(2, 0, 1)
    tifffile.imwrite(
        tmp_path / "cube/a.tiff",
        stored,
        photometric="minisblack",
        planarconfig=planar,
        compression="lzw",
    )
    save(tmp_path / "labels/a.png", LABEL)
    sensors = [
        dict(name="x", channels=2, folder="cube", bands=[6, 0], scale=1),
        dict(name="y", channels=1, folder="cube", bands=[3], scale=1),
    ]
    np.testing.assert_array_equal(loaded(build_dataset(tmp_path, sensors))[0], cube[..., [6, 0, 3]])


@pytest.mark.parametrize(
    ("hole", "dtype", "name"), [(0, np.uint16, "a.png"), ("nan", np.float32, "a.npy")]
)
def test_holes_read_as_the_mean(tmp_path, hole, dtype, name):
    depth = np.full((6, 8), 3001, dtype)
    depth[0] = float(hole)
    save(tmp_path / "s" / name, depth)
    pixels, _ = one_sensor(tmp_path, 1, scale=1000, nodata=hole, mean=2.0)
    np.testing.assert_allclose(pixels[:2, 0, 0], [0, 1.001], atol=1e-6)


def test_labels_may_be_palettes_masks_or_colours(tmp_path):
    save(tmp_path / "s/a.png", GREY)
    colours = [(9, 0, 200), (0, 255, 0), (128, 64, 1)]
    painted = np.array(colours, np.uint8)[LABEL]
    assert (one_sensor(tmp_path, 1, painted, labels=dict(values=colours))[1] == LABEL).all()
    mask = (LABEL == 1).astype(np.uint8)
    assert (one_sensor(tmp_path, 1, mask * 255, "ab", dict(values=[0, 255]))[1] == mask).all()
    palette = Image.fromarray(LABEL)
    palette.putpalette(np.ravel(colours).tolist())
    palette.save(tmp_path / "labels/a.png")
    assert (one_sensor(tmp_path, 1, None)[1] == LABEL).all()
    with pytest.raises(InputError, match=r"a\.png is a colour mask"):
        one_sensor(tmp_path, 1, painted)
    with pytest.raises(InputError, match="second class or unlabelled"):
        one_sensor(tmp_path, 1, mask * 255, "ab")
    with pytest.raises(InputError, match=r"a\.png has the label 7, which is out of range"):
        one_sensor(tmp_path, 1, LABEL * 0 + 7)


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftest1\r\ntest0\r\n",
        "\n test1 \n\n\ntest0\t",
        "test1.png\n./test0.PNG\n",
        "test1\rtest0",
    ],
)
def test_split_lists_read_the_same_however_they_were_saved(tmp_path, data, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    dataset = build_dataset(data, ann_file=str(tmp_path / "list.txt"))
    assert [dataset.get_data_info(i)["sample_id"] for i in range(len(dataset))] == [
        "test1",
        "test0",
    ]


def test_nested_folders_and_suffixes_match_by_stem(tmp_path):
    for stem in ("day/a", "night/a"):
        for suffix, array in (("", COLOUR), ("_t", GREY), ("_gt", LABEL)):
            save(tmp_path / f"all/{stem}{suffix}.png", array)
    sensors = [
        dict(name="rgb", channels=3, folder="all"),
        dict(name="t", channels=1, folder="all", suffix="_t"),
    ]
    dataset = build_dataset(tmp_path, sensors, labels=dict(folder="all", suffix="_gt"))
    assert [dataset.get_data_info(i)["sample_id"] for i in range(len(dataset))] == [
        "day/a",
        "night/a",
    ]
    np.testing.assert_allclose(loaded(dataset, 1)[0], np.dstack([COLOUR, GREY]) / 255, atol=1e-6)


def test_only_a_sensor_declared_optional_may_be_absent(tmp_path):
    sensors = [dict(name="rgb", channels=3), dict(name="nir", channels=1)]
    write_folders(tmp_path, sensors, (2, 0, 0))
    (tmp_path / "nir/train1.png").unlink()
    with pytest.raises(InputError, match=r"'train1' has no 'nir' file(.|\n)*check-data"):
        build_dataset(tmp_path, sensors)
    dataset = build_dataset(tmp_path, [sensors[0], dict(sensors[1], optional=True)])
    assert [dataset[i]["data_samples"].missing_modalities for i in (0, 1)] == [[], ["nir"]]


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


def truncated(path):
    path.write_bytes(save(path, GREY).read_bytes()[:-40])


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(GREY).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.png", truncated, "truncated"),
        ("a.jpg", truncated, "truncated"),
        ("a.npy", truncated, "truncated"),
        ("a.png", lambda path: path.touch(), "truncated"),
        ("a.png", lambda path: save(path, GREY[:4]), "is 8 x 4"),
        ("a.png", lambda path: save(path, COLOUR), "3 channels"),
        ("a.npy", lambda path: save(path, GREY * np.nan), "NaN"),
        ("a.npy", lambda path: save(path, GREY.astype(int)), "`scale`"),
        ("a.npy", lambda path: save(path, np.array([Payload()])), "no plain .npy"),
        ("a.jpg", rotated, "EXIF rotation"),
        ("a.png", rotated, "EXIF rotation"),
        ("a.png", lambda path: Image.new("1", (13000, 12000)).save(path), "over the limit"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, write, message):
    (tmp_path / "s").mkdir()
    write(tmp_path / "s" / name)
    with pytest.raises(InputError, match=message) as error:
        one_sensor(tmp_path, 1)
    assert str(tmp_path / "s" / name) in str(error.value)
    assert not (tmp_path / "ran").exists()


def test_a_wrong_root_says_what_was_expected(tmp_path):
    with pytest.raises(InputError, match=r"not a folder.*ECOLAF_DATA_ROOT"):
        build_dataset(tmp_path / "nowhere")
    with pytest.raises(InputError, match="rgb/<stem>"):
        build_dataset(tmp_path)


def test_pixels_keep_their_narrow_type_until_the_device(data):
    assert build_dataset(data)[0]["inputs"].dtype == torch.uint8


def test_scored_labels_are_resized_as_pytorchs_nearest_does(tmp_path):
    save(tmp_path / "labels/a.png", LABEL)
    save(tmp_path / "s/a.png", GREY)
    pipeline = [PLAIN[0], dict(type="LoadLabels", size=(4, 5)), PLAIN[2]]
    label = loaded(build_dataset(tmp_path, [dict(name="s", channels=1)], pipeline=pipeline))[1]
    np.testing.assert_array_equal(label, LABEL[[0, 1, 3, 4]][:, [0, 1, 3, 4, 6]])


def test_subfolders_and_patterns_give_conditions(tmp_path):
    for stem in ("site/day/0", "site/night/0", "site/night/1"):
        folder, number = stem.rsplit("/", 1)
        for name in (f"ir_{number}.PNG", f"ir_{number}_mask.png"):
            save(tmp_path / folder / name, np.eye(8, dtype=np.uint8))
    sensors, labels = (
        [dict(name="ir", channels=1, pattern="*/ir_*.png")],
        dict(pattern="*/ir_*_mask.png"),
    )
    dataset = build_dataset(tmp_path, sensors, labels=labels, conditions="subfolders")
    found = [dataset.get_data_info(n)["conditions"] for n in range(len(dataset))]
    assert found == [["site/day"], ["site/night"], ["site/night"]]
