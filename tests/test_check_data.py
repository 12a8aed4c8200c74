import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from helpers import ecolaf, refusal, save, write_config


def test_statistics_equal_numpys(paper, capsys):
    ecolaf("check-data", paper.config, "--out", "out")
    printed = capsys.readouterr().out

    def stored(folder):
        return np.array([Image.open(path) for path in (paper.data / folder).glob("train*")])

    mean, std = map(float, re.search(r"nir: mean=\[(.*)\], std=\[(.*)\]", printed).groups())
    assert (mean, std) == pytest.approx(
        (stored("nir").mean() / 255, stored("nir").std() / 255), rel=1e-3
    )
    share = 100 * (stored("labels") == 1).sum() / (stored("labels") != 255).sum()
    assert re.search(rf"box +\| +{share:.2f} ", printed)
    assert "train: 8 samples" in printed and Path("out/contact_sheet.png").is_file()


def test_every_problem_is_listed_at_once(data, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    (root / "rgb/train0.png").write_bytes(b"")
    (root / "nir/train0.png").write_bytes(b"")
    (root / "depth/val1.png").unlink()
    save(root / "labels/train1.png", np.full((40, 56), 9, np.uint8))
    save(root / "nir/test0.png", np.eye(4, 5, dtype=np.uint8))
    for folder in ("rgb", "depth", "nir"):
        shutil.copy(root / folder / "train2.png", root / folder / "test3.png")
    message = refusal("check-data", write_config(tmp_path / "config.py", root))
    expected = [
        "6 found", "rgb/train0.png is truncated", "nir/train0.png is truncated", "label 9",
        "'val1' has no 'depth'", "is 5 x 4", "'train2' of train is the same frame as 'test3'",
    ]  # fmt: skip
    assert [text for text in expected if text not in message] == []


def test_nyuv2_is_rebuilt_from_the_official_files():
    # A wall 4 m ahead. Its left half has the raw class 2, which is a floor, and the rest none.
    with h5py.File("labeled.mat", "w") as file:
        file["images"] = np.broadcast_to(np.uint8([200, 100, 0])[:, None, None], (20, 3, 64, 48))
        file["depths"] = np.full((20, 64, 48), 4, np.float32)
        file["labels"] = np.broadcast_to(2 * (np.arange(64) < 32)[:, None], (20, 64, 48)).astype(
            "u2"
        )
    savemat("splits.mat", dict(trainNdxs=[[1], [20]], testNdxs=np.arange(19, 1, -1)[:, None]))
    savemat("mapping.mat", dict(mapClass=[[40, 2]]))
    command = ("convert-nyuv2", "labeled.mat", "--splits", "splits.mat", "--mapping", "mapping.mat")
    ecolaf(*command, "--out", "out")
    assert Path("out/train.txt").read_text().split() == ["0000", "0019"]
    assert Path("out/val.txt").read_text().split() == [f"{index:04d}" for index in range(1, 16)]
    rgb, depth, normals, labels = (
        np.array(Image.open(next(Path("out", name).glob("0019.*"))))
        for name in ("rgb", "depth", "normals", "labels")
    )
    assert rgb.shape == (144, 192, 3) and rgb[70, 90] == pytest.approx([200, 100, 0], abs=2)
    assert (depth == 102).all() and normals[70, 90] == pytest.approx([128, 128, 255], abs=2)
    assert (labels[:, :96] == 5).all() and (labels[:, 96:] == 0).all()
    assert "not empty" in refusal(*command, "--out", "out")
