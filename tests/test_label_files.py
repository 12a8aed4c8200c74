"""Masks as labelling tools save them are read rightly, or refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmseg_ecolaf.cli import init
from mmseg_ecolaf.config_files import load_config

from mmseg.registry import DATASETS

from helpers import ecolaf, refusal, save

INIT = ("init", "data", "--sensors", "grey=images/*.png", "--labels", "masks/*.png")
# Rows of the background, a car and the road: a half, an eighth and the rest.
LABEL = np.uint8([0] * 16 + [1] * 4 + [2] * 12)[:, None].repeat(32, 1)
COLOURS = np.uint8([[0, 0, 0], [250, 50, 83], [51, 221, 255]])
NAMED = {"road": [51, 221, 255], "red car": [250, 50, 83], "ground": [0, 0, 0]}
ROWS = [f"{name},{r},{g},{b}" for name, (r, g, b) in NAMED.items()]
CVAT = "# label:color_rgb:parts:actions\n" + "".join(f"{r.replace(',', ':', 1)}::\n" for r in ROWS)


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr(init, "training_seconds", lambda *_: 600)


def write(mask_of):
    for number in range(12):
        noise = np.random.default_rng(number).integers(256, size=(32, 32), dtype=np.uint8)
        save(f"data/images/{number}.png", noise)
        Path("data/masks").mkdir(exist_ok=True)
        mask = mask_of(number)
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(
            f"data/masks/{number}.png"
        )


def names_read(number=0):
    """The class of each row of a mask."""
    config = load_config("mine.py")
    label = DATASETS.build(config.train_dataloader.dataset).read_label(f"data/masks/{number}.png")
    return list(dict.fromkeys(config.classes[k] for k in label[:, 0]))


def with_palette(label, colours):
    image = Image.fromarray(label)
    image.putpalette(np.uint8(colours).tobytes())
    return image


@pytest.mark.parametrize(
    ("name", "text", "coloured"),
    [
        ("labelmap.txt", CVAT, True),
        ("label_colors.txt", "0 0 0 ground\r\n250 50 83 red car\r\n51 221 255 road\r\n", True),
        ("class_dict.csv", "\ufeffname,r,g,b\n" + "\n".join(ROWS), True),
        ("obj_class_to_machine_color.json", json.dumps(NAMED), True),
        ("masks/_classes.csv", "Pixel Value, Class\n0, ground\n2, road\n1, red car", False),
        ("class_names.txt", "__ignore__\nground\nred car\nroad\nsky\n", False),
    ],
)  # fmt: skip
def test_the_tools_file_of_names_is_heeded_and_printed(name, text, coloured, capsys):
    write(lambda _: COLOURS[LABEL] if coloured else LABEL)
    Path("data", name).write_text(text, encoding="utf-8")
    ecolaf(*INIT)
    assert names_read() == ["ground", "red car", "road"]
    assert f"{'#fa3253' if coloured else 1}  red car   12.50%" in capsys.readouterr().out


def test_names_in_another_order_keep_their_colours_and_unknown_colours_stop_it():
    write(lambda _: COLOURS[LABEL])
    Path("data/labelmap.txt").write_text("ground:0,0,0::\ncar:250,50,83::\nroad:51,221,255::")
    ecolaf(*INIT, "--classes", "car", "--classes", "ground", "road")
    assert names_read() == ["ground", "car", "road"] and load_config("mine.py").classes[0] == "car"
    Path("data/labelmap.txt").write_text("ground:0,0,0::\ncar:250,50,83::")
    assert "#33ddff, which" in refusal(*INIT, "--out", "other.py")


def test_a_palette_mask_is_named_by_its_colours_and_a_list_of_samples_names_nothing():
    write(lambda _: with_palette(LABEL, COLOURS))
    Path("data/labelmap.txt").write_text(CVAT)
    Path("data/labels.txt").write_text("0.png\n1.png\n2.png")
    ecolaf(*INIT)
    assert names_read() == ["ground", "red car", "road"]


def test_a_list_of_names_without_the_background_starts_at_one():
    write(lambda _: LABEL)
    Path("data/classes.txt").write_text("car\nroad")
    ecolaf(*INIT)
    assert names_read() == ["background", "car", "road"]


@pytest.mark.parametrize(("greys", "palette"), [([0, 128, 255], None), ([0, 1, 2], COLOURS)])
def test_grey_masks_among_palette_ones_give_the_same_classes(greys, palette):
    colours = np.uint8(greys)[:, None].repeat(3, 1) if palette is None else palette
    write(lambda n: with_palette(LABEL, colours) if n % 2 else np.uint8(greys)[LABEL])
    ecolaf(*INIT, "--classes", "a", "b", "c")
    assert names_read(0) == names_read(1) == ["a", "b", "c"]


def black_on_glass(_):
    return np.dstack([0 * COLOURS[LABEL], 255 * (LABEL == 1).astype(np.uint8)])


@pytest.mark.parametrize(
    ("mask_of", "words"),
    [
        (black_on_glass, "transparent pixels"),
        (lambda n: (LABEL == 1) * np.uint8(255 if n % 2 else 1), "no mask has both"),
        (
            lambda n: (np.arange(32, dtype=np.uint8) % (2 + n % 4))[:, None].repeat(32, 1),
            "own objects",
        ),
        (lambda n: with_palette(LABEL, COLOURS[[0, 1, 0]]) if n % 2 else 100 * LABEL, "in one way"),
    ],
)
def test_masks_that_could_be_read_in_two_ways_are_refused(mask_of, words):
    write(mask_of)
    assert words in refusal(*INIT)


def test_transparency_is_read_if_it_is_named_or_if_the_colours_tell_it():
    write(black_on_glass)
    ecolaf(*INIT[:-1], "masks/*.png[3]")
    assert names_read() == ["background", "foreground"]
    Path("mine.py").unlink()
    write(lambda _: np.dstack([COLOURS[LABEL], 128 * (LABEL > 0).astype(np.uint8)]))
    ecolaf(*INIT)
    assert names_read() == ["#000000", "#fa3253", "#33ddff"]


def test_masks_whose_files_of_names_differ_are_refused():
    for number, name in enumerate(["car", "road"] * 3):
        save(f"data/{number}/img.png", LABEL), save(f"data/{number}/label.png", LABEL.clip(0, 1))
        Path(f"data/{number}/label_names.txt").write_text(f"_background_\n{name}")
    patterns = "--sensors", "grey=*/img.png", "--labels", "*/label.png"
    assert "numbers its own classes" in refusal("init", "data", *patterns)


@pytest.mark.parametrize("option", ["--labels", "--ignore", "--out"])
def test_a_second_use_of_an_option_does_not_replace_the_first(option):
    assert f"{option} is given twice" in refusal(*INIT, option, "a", option, "b")
