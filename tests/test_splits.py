"""No frame, copy or group lands in two splits, and no test scores what was trained on."""

import io
import json
import shutil
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from mmseg_ecolaf.apis import experiment
from mmseg_ecolaf.cli import init
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.datasets.copies import Copies, sketch
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.planning.given_splits import role_of
from mmseg_ecolaf.planning.splits import decide_splits

from helpers import (
    SENSORS,
    SHARED,
    ecolaf,
    read_report,
    real_data,
    refusal,
    save,
    score,
    train,
    write_config,
    write_folders,
)

INIT = ("init", "data", "--sensors", "rgb=rgb/*.png", "--labels", "labels/*.png")


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr(init, "training_seconds", lambda *_: 600)


def scene(seed):
    field = cv2.resize(np.random.default_rng(seed).random((9, 9)), (48, 48), interpolation=2)
    return (60 + 120 * field).astype(np.uint8)[..., None], (field > 0.5).astype(np.uint8)[..., None]


def write(stems):
    for number, stem in enumerate(stems):
        for folder, pixels in zip(("rgb", "labels"), scene(number), strict=True):
            save(f"data/{folder}/{stem}.png", pixels)


def splits(folder="mine_files"):
    return {s: Path(folder, f"{s}.txt").read_text().split() for s in ("train", "val", "test")}


def retouched(picture, random):
    """Resized, in other light, and saved as a JPEG."""
    lit = (
        (picture[..., 0] * random.uniform(0.7, 1.2) + random.uniform(0, 20))
        .clip(0, 255)
        .astype(np.uint8)
    )
    Image.fromarray(cv2.resize(lit, (64, 64))).save(file := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(file))[..., None]


NAMINGS = [
    lambda group, frame, copy, random: f"{frame:03d}{'_aug' * copy}",
    lambda group, frame, copy, random: f"{'aug' * copy}{frame}",
    lambda group, frame, copy, random: f"{random.integers(2**40):x}",
    lambda group, frame, copy, random: f"version{copy}/{frame}",
    lambda group, frame, copy, random: f"patient{group}/{frame}{'b' * copy}",
    lambda group, frame, copy, random: f"patient{group}{'b' * copy}/{frame}",
    lambda group, frame, copy, random: f"patient{group}_slice{frame}{'b' * copy}",
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("naming", range(len(NAMINGS)))
def test_no_frame_copy_or_group_lands_in_two_splits(naming, seed):
    random, origins, pictures, labels = np.random.default_rng([naming, seed]), {}, {}, {}
    frames, groups = random.integers(30, 90), random.integers(5, 10)
    for frame in range(frames):
        for copy in range(random.integers(2, 5) if seed else 2):
            stem = NAMINGS[naming](frame % groups, frame, copy, random)
            turns, step = random.integers(4) * bool(copy), random.choice([1, -1]) if copy else 1
            picture, label = (np.rot90(x, turns)[:, ::step] for x in scene([seed, frame]))
            origins[stem] = frame % groups if "patient" in stem else frame
            pictures[stem] = sketch(retouched(picture, random) if copy else picture)
            labels[stem] = sketch(label)
    counts = dict.fromkeys(origins, np.ones(2))
    found = decide_splits({"train": sorted(origins)}, counts, Copies(pictures, labels.get)).stems
    for first, second in combinations(found.values(), 2):
        assert {origins[stem] for stem in first}.isdisjoint(origins[stem] for stem in second)
    assert sorted(stem for own in found.values() for stem in own) == sorted(origins)
    assert all(found.values()) and len(found["train"]) > len(origins) / 2


def test_real_frames_are_copies_of_their_mirror_images_and_of_no_others():
    root, pictures = real_data("nyuv2"), {}
    for path in sorted((root / "rgb").iterdir())[::3]:
        pictures[path.stem] = sketch(pixels := np.asarray(Image.open(path)))
        pictures[f"{path.stem}m"] = sketch(retouched(pixels[:, ::-1, 1:], np.random.default_rng(0)))
    originals = [name for name in pictures if "m" not in name]
    pairs = Copies(pictures, lambda _: np.zeros((16, 16))).pairs(originals, pictures)
    assert all(second == f"{first}m" for first, second in pairs)
    assert len(pairs) > 0.95 * len(originals)


def test_a_fixed_cameras_frames_are_told_apart_by_their_labels():
    picture, labels = sketch(scene(0)[0]), {str(n): sketch(scene(n)[1]) for n in range(20)}
    assert Copies(dict.fromkeys(labels, picture), labels.get).pairs(labels, labels) == []


def test_a_copy_of_a_listed_test_frame_does_not_train(capsys):
    write(f"{n:02d}" for n in range(30))
    for folder, pixels in zip(("rgb", "labels"), scene(29), strict=True):
        save(f"data/{folder}/03.png", pixels[::-1].copy())
    Path("data/test.txt").write_text("28\n29")
    ecolaf(*INIT)
    assert splits()["test"] == ["28", "29"] and "03" not in splits()["train"] + splits()["val"]
    printed = capsys.readouterr().out
    assert "'03' is of '29'" in printed and "only 2 frames" in printed


def test_frames_that_are_all_one_stop_it_until_told():
    for number in range(30):
        save(f"data/rgb/{number}.png", scene(0)[0]), save(f"data/labels/{number}.png", scene(0)[1])
    assert "--keep-copies" in refusal(*INIT)
    ecolaf(*INIT, "--keep-copies")
    assert sum(map(len, splits().values())) == 30


def test_the_words_of_a_split_are_found_in_any_spelling():
    names = "train2017 Training_Set imagesTr VAL valid-01 devSet imagesTs test_night hold valley"
    roles = ["train"] * 3 + ["val"] * 3 + ["test"] * 2 + [None] * 2
    assert [role_of(name) for name in names.split()] == roles


@pytest.mark.parametrize("form", ["{}2017/{}", "site/{}_images/{}", "{}_{}", "{}/test_track/{}"])
def test_splits_in_the_names_of_folders_and_files_are_used(form):
    sizes = dict(train=8, val=20, test=3)
    write(form.format(role, n) for role, size in sizes.items() for n in range(size))
    ecolaf(*INIT)
    assert all(
        stem.removeprefix("site/").startswith(role)
        for role, own in splits().items()
        for stem in own
    )


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("test.txt", "", "{}"),
        ("Test_List.TXT", "", "rgb/{0}.png labels/{0}.png"),
        ("meta/ImageSets/testing.lst", "", "C:\\work\\data\\rgb\\{}.png"),
        ("val_files.csv", "image,mask\r\n,\r\n", '"rgb/{0}.png","labels/{0}.png"'),
    ],
)
def test_a_list_of_held_out_frames_is_used_in_any_form(name, header, line):
    write(f"{n:02d}" for n in range(24))
    Path("data", name).parent.mkdir(parents=True, exist_ok=True)
    Path("data", name).write_text(header + "\r\n".join(map(line.format, (20, 21, 23))), "utf-8-sig")
    ecolaf(*INIT)
    assert splits()["test"] == ["20", "21", "23"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file,split\n00.png,train\n01.png,test"),
        ("train_test_split.txt", "00.png 1\n01.png 0"),
        ("splits.json", json.dumps(dict(train=["00"], val=["01"]))),
        ("annotations/instances_val2017.json", json.dumps([dict(file_name="01.png", id=12)])),
    ],
)
def test_a_split_that_is_not_understood_stops_it(name, text):
    write(f"{n:02d}" for n in range(24))
    Path("data", name).parent.mkdir(exist_ok=True)
    Path("data", name).write_text(text)
    assert Path(name).name in refusal(*INIT)
    ecolaf(*INIT, "--split-by", "runs")


def test_the_largest_of_three_drives_trains():
    write(f"{drive}/{n}" for drive, size in dict(a=5, b=30, c=5).items() for n in range(size))
    ecolaf(*INIT)
    assert len(splits()["train"]) == 30


def test_a_renamed_config_keeps_its_lists():
    write(f"{n:02d}" for n in range(20))
    ecolaf(*INIT)
    before = splits()
    Path("mine.py").rename("first.py")
    write(f"{n:02d}" for n in range(40))
    ecolaf(*INIT)
    assert splits() == before != splits("mine_files_2")
    assert "mine_files_2" in load_config("mine.py").test_dataloader.dataset.ann_file


def test_init_from_holds_out_only_new_frames_and_inherits_the_settings(tmp_path):
    root = write_folders(Path("data"), SENSORS[:2], (12, 8, 8))
    settings = dict(experts=dict(type="SharedExperts", input_size=0.8), health=None, expert_loss=3)
    config = write_config(tmp_path / "c.py", root, SENSORS[:2], epochs=1, **SHARED | settings)
    checkpoint = train(config, tmp_path / "run")
    for path in [*root.glob("*.txt")]:
        path.unlink()
    for folder in ("rgb", "depth", "labels"):  # under other names, with the sensors in other order
        for number, path in enumerate(sorted((root / folder).iterdir())):
            path.rename(path.with_stem(f"{number:02d}"))
    sensors = ["--sensors", "depth=depth/*.png", "rgb=rgb/*.png", "--labels", "labels/*.png"]
    ecolaf("init", "data", *sensors, "--from", checkpoint)
    assert {f"{n:02d}" for n in range(8, 20)} <= set(splits()["train"])
    new = load_config("mine.py")
    assert new.classes == ["floor", "box", "wall"] and new.model.expert_loss == 3
    assert new.model.backbone.model_name == "test_vit" and new.modalities[1]["std"] == 0.25
    assert new.model.experts.input_size == dict(depth=0.8, rgb=0.8)
    Path("data/test.txt").write_text("00\n08")
    assert "'08' is in the test" in refusal(
        "init", "data", *sensors, "--from", checkpoint, "--out", "b.py"
    )


def test_a_test_refuses_a_training_frame_under_another_name(paper, tmp_path):
    root = shutil.copytree(paper.data, tmp_path / "data")
    shutil.copy(root / "nir/train2.png", root / "nir/test1.png")
    config = write_config(tmp_path / "config.py", root)
    assert "trained on 1 of the test frames, such as 'test1'" in refusal(
        "test", config, paper.checkpoint
    )
    allowed = "default_hooks.setup_check.allow_trained=True"
    assert score(config, paper.checkpoint, tmp_path, allowed)["samples"] == 5


def test_an_experiment_is_tested_again_if_its_labels_change_and_refused_if_training_does(
    tmp_path, monkeypatch
):
    calls = []
    monkeypatch.setattr(
        experiment, "_run", lambda words, *_: (calls.append(words[0]), ecolaf(*words))
    )
    root = write_folders(Path("data"), SENSORS[:1])
    config, run = write_config(Path("config.py"), root, SENSORS[:1], epochs=1), tmp_path / "run"
    for _ in range(2):
        experiment.train_and_test(config, run)
    before = read_report(run)["failures"]
    save(root / "labels/test0.png", np.ones((40, 56), np.uint8))
    experiment.train_and_test(config, run)
    assert calls.count("test") == 2 and read_report(run)["failures"] != before
    save(root / "labels/train0.png", np.ones((40, 56), np.uint8))
    with pytest.raises(InputError, match="other training frames"):
        experiment.train_and_test(config, run)
