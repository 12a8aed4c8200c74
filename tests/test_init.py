"""`ecolaf init` decides what the data settles, and asks about the rest."""

import re
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from mmseg_ecolaf.cli import init
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.datasets.transforms.loading import LoadRandomCrop
from mmseg_ecolaf.planning.recipe import decide_recipe

from mmseg.registry import DATASETS

from helpers import SMALL_VIT, build_dataset, ecolaf, read_report, real_data, refusal, save

SMALL = ["--cfg-options", *SMALL_VIT, "model.from_scratch=True"]
SHORT_FITS = """
custom_hooks = [dict(type="AgreementHook", steps=20), dict(type="CalibrationHook", steps=4)]
"""
PLAIN = ("init", "data", "--sensors", "grey=images/*.png", "--labels", "masks/*.png")


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """The guide's test builds the real model for the estimate."""
    monkeypatch.setattr(init, "training_seconds", lambda *_: 600)


def picture(seed, channels=1, shape=(32, 48)):
    coarse = np.random.default_rng(seed).uniform(40, 215, (4, 6, channels))
    return cv2.resize(coarse, shape[::-1]).astype(np.uint8)


def stripes(values, widths=None):
    row = np.repeat(values, widths or [48 // len(values)] * len(values), axis=0)
    return np.broadcast_to(row, (32, *row.shape)).copy()


def write(stems=None, mask=None):
    for number, stem in enumerate(stems or [f"{n:03d}" for n in range(12)]):
        save(f"data/images/{stem}.png", picture(number))
        save(f"data/masks/{stem}.png", stripes(np.uint8([0, 1])) if mask is None else mask)


def splits(name="mine"):
    return {s: Path(f"{name}_files/{s}.txt").read_text().split() for s in ("train", "val", "test")}


def dataset(split="test"):
    return DATASETS.build(load_config("mine.py")[f"{split}_dataloader"].dataset)


def labels_read():
    return dataset()[0]["data_samples"].gt_sem_seg.data[0, 0].tolist()


def write_patients(count=8):
    """Slices in a folder for each patient. A sixth have a tumour, which is 2% of all pixels."""
    for patient in range(count):
        for number in range(6):
            mask = np.zeros((32, 48), np.uint8)
            mask[8:20, 10 + patient : 26 + patient] = 255 * (number == 3)
            stem = Path(f"data/TCGA_{patient}/TCGA_{patient}_{number}")
            stem.parent.mkdir(parents=True, exist_ok=True)
            bands = picture([patient, number], 3) // 2 + mask[..., None] // 2
            tifffile.imwrite(f"{stem}.tif", bands)
            tifffile.imwrite(f"{stem}_mask.tif", mask)
    return ("init", "data", "--labels", "*_mask.tif", "--sensors", "t1=*.tif[0]")


def test_mri_in_nested_folders_trains_tests_and_predicts_with_no_edit(capsys):
    ecolaf(*write_patients(), "flair=*.tif[1]", "--epochs", 2)
    patients = [{stem.split("/")[0] for stem in own} for own in splits().values()]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 8
    config, training = load_config("mine.py"), dataset("train")
    assert config.classes == ["background", "foreground"] and config.crop == (32, 48)
    tumours = [training.get_data_info(n)["sample_id"].endswith("_3") for n in range(len(training))]
    assert 0.28 < np.mean(tumours) < 0.4
    flair = np.array([tifffile.imread(f"data/{stem}.tif")[..., 1] for stem in splits()["train"]])
    assert config.modalities[1]["mean"] == pytest.approx([flair.mean() / 255], rel=1e-3)

    Path("mine.py").write_text(Path("mine.py").read_text() + SHORT_FITS)
    capsys.readouterr()
    ecolaf("train", "mine.py", *SMALL)
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) < 10 and "mIoU" in printed and "mine/model.pth" in printed
    assert "System environment" in next(Path("work_dirs/mine").glob("*/*.log")).read_text()
    ecolaf("test", "mine.py", *SMALL)
    assert "Mean Dice (%) without 'background'" in capsys.readouterr().out
    report = read_report(Path("work_dirs/mine"))
    assert report["samples"] == 6 and report["checkpoint"] == "model.pth"
    predict = ("predict", "work_dirs/mine/model.pth", "--labels", "values", "--no-panels")
    ecolaf(*predict, "--input", "t1=data/TCGA_0", "flair=data/TCGA_0", "--out", "out")
    assert len(found := [np.array(Image.open(p)) for p in Path("out").glob("*.png")]) == 6
    assert set(np.unique(found)) <= {0, 255}

    ecolaf(
        *write_patients(), "flair=*.tif[1]", "t2=*.tif[2]", "--from", predict[1], "--out", "more.py"
    )
    more = load_config("more.py")
    assert (
        more.model.freeze_experts == ["t1", "flair"]
        and splits("more")["train"] == splits()["train"]
    )
    Path("more.py").write_text(Path("more.py").read_text() + SHORT_FITS)
    ecolaf("train", "more.py", *SMALL, "train_cfg.max_epochs=1")
    assert "reused the networks of t1, flair; started afresh for t2" in capsys.readouterr().out


def test_aerial_tiles_with_colour_masks_get_crops_windows_and_their_own_palette():
    colours = np.uint8([[255, 255, 255], [0, 0, 255], [0, 255, 0]])
    for split, count in (("train", 6), ("test", 2)):
        for number in range(count):
            heights = picture([count, number], 1, (700, 640)).astype(np.float32) + 200
            heights[:9] = -9999
            Path(f"data/{split}/top").mkdir(parents=True, exist_ok=True)
            bands = picture([count, number], 4, (700, 640)).astype(np.uint16) * 8
            tifffile.imwrite(
                f"data/{split}/top/top_{number}.tif",
                bands,
                photometric="minisblack",
                planarconfig="contig",
            )
            tifffile.imwrite(f"data/{split}/dsm_{number}.TIF", heights)
            save(
                f"data/{split}/gt/label_{number}.png",
                cv2.resize(stripes(colours), (640, 700), interpolation=0),
            )
    sensors = ["optical=*/top/top_*.tif", "dsm=*/dsm_*.tif"]
    ecolaf("init", "data", "--sensors", *sensors, "--labels", "*/gt/label_*.png")
    config = load_config("mine.py")
    assert splits()["test"] == ["test/0", "test/1"] and config.model.test_cfg.mode == "slide"
    assert [(s["channels"], s.get("nodata")) for s in config.modalities] == [(4, None), (1, -9999)]
    assert config.dataset.metainfo.palette == [(0, 0, 255), (0, 255, 0), (255, 255, 255)]
    assert labels_read()[::250] == [2, 0, 1]
    batch = dataset("train")[0]["inputs"]
    assert batch.shape == (5, 448, 448) and 200 < batch[4].min() < batch[4].max() < 420


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (np.uint8([0, 255]), [], [0, 1]),
        (np.uint8([0, 1, 255]), [], [0, 1, 255]),
        (np.uint8([0, 1, 2, 4]), [], [0, 1, 2, 3]),
        (np.uint8([0, 1, 2, 4]), ["--classes", "other=0", "tumour=1..2,4"], [0, 1, 1, 1]),
        (np.uint8([0, 128, 255]), ["--ignore", "none"], [0, 1, 2]),
        (np.int16([-1, 0, 1]), [], [255, 0, 1]),
        (np.int16([-1, 1]), [], [0, 1]),
        (np.int16([-2, -1, 1]), ["--classes", "dry=-2,-1", "wet=1"], [0, 0, 1]),
    ],
)
def test_label_values_become_classes(values, options, expected):
    write()
    for path in Path("data/masks").iterdir():
        tifffile.imwrite(path.with_suffix(".tif"), stripes(values))
    ecolaf(*PLAIN[:-1], "masks/*.tif", *options)
    assert labels_read()[:: 48 // len(values)] == expected


def test_palette_files_that_each_have_their_own_numbers_are_read_by_colour():
    write()
    for number, path in enumerate(sorted(Path("data/masks").iterdir())):
        order = [number % 2, 1 - number % 2]
        image = Image.fromarray(stripes(np.uint8(order)), "P")
        image.putpalette(np.uint8([[0, 0, 0], [200, 0, 0]])[order].tobytes())
        image.save(path)
    ecolaf(*PLAIN)
    own = dataset("train")
    assert {own.read_label(f"data/masks/{stem}.png")[0, 0] for stem in splits()["train"]} == {0}


@pytest.mark.parametrize(
    ("stems", "group"),
    [
        ([f"case{p}_slice{n}" for p in range(7) for n in range(4)], r"case\d"),
        (
            [
                f"{kind}/{kind}{p}/{n}"
                for kind in ("ill", "well")
                for p in range(3)
                for n in range(3)
            ],
            r"\w+/\w+",
        ),
    ],
)
def test_no_patient_is_in_two_splits(stems, group):
    write(stems)
    ecolaf(*PLAIN)
    groups = [{re.match(group, stem)[0] for stem in own} for own in splits().values()]
    assert (
        len(dataset()) == len(splits()["test"])
        and all(groups)
        and sum(map(len, groups)) == len(set.union(*groups))
    )


def test_a_drive_is_split_in_runs_of_frames_in_the_order_of_time():
    write([f"frame{n}" for n in range(60)])
    ecolaf(*PLAIN)
    numbers = [int(stem[5:]) for stem in splits()["test"]]
    assert len(numbers) == 10 and sum(np.diff(numbers) != 1) == 1


def test_lists_as_people_save_them_are_used_and_their_val_becomes_the_test():
    write()
    Path("data/splits").mkdir()
    Path("data/splits/train.txt").write_text(
        "\r\n".join(f"{n:03d}.png" for n in range(9)), "utf-8-sig"
    )
    Path("data/splits/val.txt").write_text("009\n\n010\n")
    ecolaf(*PLAIN)
    assert splits()["test"] == ["009", "010"] and len(splits()["train"] + splits()["val"]) == 9


def two_drives():
    write([f"{drive}/{n}" for drive in "ab" for n in range(9)])


def overlapping_lists():
    write()
    Path("data/train.txt").write_text("000\n001\n002")
    Path("data/test.txt").write_text("002")


def tagged_zero():
    write()
    for path in Path("data/masks").iterdir():
        tag = [(42113, "s", 0, "0")]
        tifffile.imwrite(path.with_suffix(".tif"), stripes(np.uint8([0, 1])), extratags=tag)


def blended():
    write(mask=np.uint8([0] * 1000 + [255] * 488 + [*range(3, 243, 5)]).reshape(32, 48))


@pytest.mark.parametrize(
    ("prepare", "option", "settles"),
    [
        (two_drives, "--split-by", ["runs"]),
        (lambda: write([f"{p}_{n}" for p in "ab" for n in range(9)]), "--split-by", ["runs"]),
        (overlapping_lists, "--split-by", ["runs"]),
        (lambda: (write(), Path("data/images/003.png").unlink()), "--skip-incomplete", []),
        (lambda: write(mask=stripes(np.uint8([0, 128, 255]))), "--ignore", ["255"]),
        (blended, "--classes", ["background=0..127", "tumour=128..255"]),
    ],
)
def test_ambiguous_data_stops_and_names_the_option_that_settles_it(prepare, option, settles):
    prepare()
    assert option in refusal(*PLAIN) and not Path("mine.py").exists()
    ecolaf(*PLAIN, option, *settles)
    assert len(dataset("train")) > 4


def test_a_nodata_tag_of_zero_is_ambiguous():
    tagged_zero()
    assert "--ignore none" in refusal(*PLAIN[:-1], "masks/*.tif")


def test_a_wrong_pattern_or_a_fourth_channel_is_explained():
    write()
    assert "likes of" in refusal(*PLAIN[:-1], "labels/*.png")
    assert "Quote it" in refusal(*PLAIN[:-1], "masks/000.png")
    for number in range(12):
        save(f"data/images/{number:03d}.png", picture(number, 4))
    assert "images/*.png[0, 1, 2]" in refusal(*PLAIN)


def test_users_text_stays_text_and_their_config_is_never_replaced():
    write()
    names = ['a"b\\', "{{$HOME:x}} 道路"]
    ecolaf(*PLAIN, "--classes", *names)
    assert load_config("mine.py").classes == names and "exists" in refusal(*PLAIN)


@pytest.mark.parametrize(
    ("name", "sensors", "classes"),
    [
        ("nyuv2", ["rgb=rgb/*.jpg", "depth=depth/*.png"], 13),
        ("mfnet", ["rgb=images/*.png[0,1,2]", "thermal=images/*.png[3]"], 9),
    ],
)
def test_zero_is_no_label_in_nyuv2_and_the_background_in_mfnet(name, sensors, classes):
    ecolaf("init", real_data(name), "--sensors", *sensors, "--labels", "labels/*.png")
    assert len(load_config("mine.py").classes) == classes


@pytest.mark.parametrize("seed", range(20))
def test_a_recipe_never_crops_more_than_the_frame_or_runs_a_cpu_for_days(seed):
    random = np.random.default_rng(seed)
    shape, frames = tuple(map(int, 2 ** random.uniform(5, 13, 2))), int(2 ** random.uniform(2, 12))
    recipe = decide_recipe(Counter([shape]), frames, 3, on_gpu=False)
    assert all(np.less_equal(recipe.crop, shape)) and recipe.slides == (recipe.crop != shape)
    assert recipe.epochs * frames * np.prod(recipe.crop) * 3 < 5e9


def test_focused_crops_hold_a_rare_class_that_plain_ones_miss():
    mask = np.zeros((32, 48), np.uint8)
    mask[30, 2] = 1
    write(["0"], mask)
    sensors, labels = [dict(name="images", channels=1)], dict(folder="masks")
    entry = build_dataset("data", sensors, "ab", labels=labels).get_data_info(0)
    np.random.seed(0)
    hits = [
        sum(LoadRandomCrop((8, 8), focus=f)(dict(entry))["gt_seg_map"].any() for _ in range(20))
        for f in (0, 1)
    ]
    assert hits[0] < 3 and hits[1] == 20


def test_a_gpu_gets_new_crops_in_every_epoch():
    shapes = Counter([(480, 640)])
    assert [decide_recipe(shapes, 500, 2, on_gpu).views for on_gpu in (False, True)] == [1, None]
