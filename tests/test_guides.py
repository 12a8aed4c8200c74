"""The guides' configs, commands and programs, run as they are printed."""

import re
import runpy
import shlex
from importlib import import_module, invalidate_caches
from pathlib import Path

import numpy as np
import pytest

from mmseg_ecolaf.failures import Failure, FailureContext
from mmseg_ecolaf.sensors.modality import Modality

from helpers import CONFIGS, ROOT, blocks, ecolaf, random_batch, read_report, save, score, train

# Appended to the config that the first guide writes: one short epoch of a small backbone.
SHORTER = """
model.update(from_scratch=True, backbone=dict(model_name="test_vit", out_indices=[0, 1]))
train_cfg = dict(max_epochs=1, val_interval=1)
custom_hooks = [dict(type="CalibrationHook", steps=2), dict(type="AgreementHook", steps=2)]
"""
RANDOM = np.random.default_rng(0)


def code_blocks(page):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(r"^```(bash|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def follow(page):
    for language, code in code_blocks(page):
        if language == "bash":
            for line in code.splitlines():
                program, *arguments = shlex.split(line)
                assert program == "ecolaf"
                ecolaf(*arguments)
                if arguments[0] == "init":
                    Path("mine.py").write_text(Path("mine.py").read_text() + SHORTER)
        elif name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
            invalidate_caches()
        else:
            exec(code, {})


def picture(channels, dtype=np.uint8):
    return RANDOM.integers(np.iinfo(dtype).max, size=(64, 96, channels), dtype=dtype)


def write_splits(root, files):
    """Two samples a split. ``files`` gives each one's arrays by their path's pattern."""
    for index, split in enumerate(("train", "val", "test")):
        stems = [f"{2 * index + n:04d}" for n in (1, 2)]
        for stem in stems:
            for pattern, array in files(blocks(RANDOM, (64, 96), 3)).items():
                save(root / pattern.format(stem=stem, split=split), array)
        (root / f"{split}.txt").write_text("\n".join(stems))


def test_the_guides_lead_from_folders_to_a_deployed_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write_splits(
        Path("data/mine"),
        lambda label: {
            "rgb/{stem}.jpg": picture(3),
            "thermal/{stem}.png": picture(1),
            "labels/{stem}.png": label,
        },
    )
    for page in (
        "own-data.md",
        "init.md",
        "backbones.md",
        "deployment.md",
        "onnx.md",
        "extending.md",
    ):
        follow(page)
    assert sum(len(code.splitlines()) for _, code in code_blocks("own-data.md")) == 3
    assert list(read_report(Path("work_dirs/mine"))["failures"]["zeroed"]["subsets"]) == [
        "rgb",
        "thermal",
        "rgb+thermal",
    ]
    promised = [
        "work_dirs/check_data/contact_sheet.png", "work_dirs/mine/report.html", "mine.onnx",
        "deployed/0006.png", "results/0006.png", "night/panels/0001.jpg",
        "work_dirs/methods/report.html", "feature_panels/vis_data/vis_image", "featured/0006.png",
    ]  # fmt: skip
    assert [path for path in promised if not Path(path).exists()] == []
    assert list(read_report(Path("work_dirs/rig"))["conditions"]) == ["even", "odd"]
    for method in ("stock", "boldest", "features"):
        assert len(read_report(Path("work_dirs", method))["failures"]["removed"]["subsets"]) == 3


def test_the_extension_examples_are_short_and_use_public_names():
    for _, code in code_blocks("extending.md"):
        assert len(code.splitlines()) < 40
        for module, names in re.findall(r"^from (mmseg_ecolaf\S+) import (.*)", code, re.MULTILINE):
            assert set(names.split(", ")) <= set(import_module(module).__all__)
            assert module.count(".") == 1


def test_the_api_reference_is_current():
    generator = runpy.run_path(str(ROOT / "tools" / "api_reference.py"))
    assert generator["page"]() == generator["PAGE"].read_text(encoding="utf-8")


def test_the_installation_check_prints_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        follow("install.md")
    assert f"## {capsys.readouterr().out}" in (ROOT / "CHANGELOG.md").read_text()


def test_the_documented_failure_blanks_whole_rows():
    follow("evaluation.md")
    frame = random_batch()[0][0]
    blank = Failure.parse("stripes").apply(frame, FailureContext(Modality("s", 5), "")) == 0
    assert blank.any() and (blank == blank[:1, :, :1]).all()


EXAMPLES = {
    "rgb_thermal_mfnet": lambda label: {
        "images/{stem}.png": picture(4),
        "labels/{stem}.png": label,
    },
    "rgbd_16bit": lambda label: {
        "{split}/rgb/{stem}.jpg": picture(3),
        "{split}/depth/{stem}.png": label.astype(np.uint16) * 2000,
        "{split}/labels/{stem}.png": label,
    },
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_configs_train_and_test(tmp_path, monkeypatch, name):
    monkeypatch.setenv("ECOLAF_DATA_ROOT", str(tmp_path))
    write_splits(tmp_path, EXAMPLES[name])
    config = CONFIGS / "examples" / f"{name}.py"
    options = ["model.from_scratch=True", "train_cfg.max_epochs=1", "custom_hooks.0.steps=2"]
    report = score(config, train(config, tmp_path, *options), tmp_path, *options)
    assert report["samples"] == 2 and len(report["failures"]["removed"]["subsets"]) == 3
