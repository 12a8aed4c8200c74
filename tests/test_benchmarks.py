"""The field's benchmarks, on generated files in the layouts of their downloads."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from helpers import CONFIGS, SMALL_VIT, blocks, ecolaf, save, score, train

RANDOM = np.random.default_rng(0)


def picture(channels):
    return RANDOM.integers(256, size=(48, 64, channels), dtype=np.uint8)


def labels(classes):
    return blocks(RANDOM, (48, 64), classes)


def mfnet(root):
    lists = dict(train=["00001D", "00002N"], val=["00003D"], test=["00004D", "00005N"])
    for split, stems in lists.items():
        for stem in stems:
            save(root / f"images/{stem}.png", picture(4))
            save(root / f"labels/{stem}.png", labels(9))
        flipped = [f"{stem}_flip" for stem in stems if split == "train"]
        (root / f"{split}.txt").write_text("\n".join(stems + flipped))


def in_split_folders(root, files):
    for split, count in (("train", 16), ("test", 2)):
        for number in range(count):
            for folder, array in files(number).items():
                save(root / split / folder / f"{number}_bag_rect_rgb_frame.png", array)


def pst900(root):
    def files(_):
        return dict(rgb=picture(3), thermal=picture(1), labels=labels(5))

    in_split_folders(root / "PST900_RGBT_Dataset", files)


def fmb(root):
    in_split_folders(
        root, lambda n: dict(Visible=picture(3), Infrared=picture(1 + n % 2 * 2), Label=labels(13))
    )


def nyuv2_40(root):
    with h5py.File("labeled.mat", "w") as file:
        file["images"] = [picture(3).T for _ in range(18)]
        file["depths"] = [picture(1)[..., 0].T / np.float32(50) + 1 for _ in range(18)]
        file["labels"] = [labels(41).T for _ in range(18)]
    savemat("splits.mat", dict(trainNdxs=np.arange(1, 17)[:, None], testNdxs=[[17], [18]]))
    savemat("mapping.mat", dict(mapClass=[np.arange(1, 41)]))
    ecolaf(
        "convert-nyuv2",
        "labeled.mat",
        "--splits",
        "splits.mat",
        "--mapping",
        "mapping.mat",
        "--full",
        "--out",
        root,
    )


@pytest.mark.parametrize(("write", "classes"), [(mfnet, 9), (pst900, 5), (fmb, 14), (nyuv2_40, 40)])
def test_a_benchmark_trains_and_is_scored_by_its_rule(
    tmp_path, monkeypatch, capsys, write, classes
):
    monkeypatch.setenv("ECOLAF_DATA_ROOT", str(tmp_path / "data"))
    write(tmp_path / "data")
    options = [
        *SMALL_VIT, "model.from_scratch=True", "model.calibrate=False", "train_cfg.max_epochs=1",
        "model.data_preprocessor.size=(48,48)",
        "train_dataloader.dataset.pipeline.0.crop_size=(48,48)",
        *(f"{split}_dataloader.num_workers=0" for split in ("train", "val", "test")),
    ]  # fmt: skip
    config = CONFIGS / "benchmarks" / f"ecolaf_dinov2_{write.__name__}.py"
    report = score(config, train(config, tmp_path, *options), tmp_path, *options)
    scores = list(report["failures"]["zeroed"]["subsets"].values())[-1]
    confusion = np.array(scores["confusion"])
    counted = confusion.sum(1) > 0 if write is fmb else np.ones(classes, bool)
    unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    expected = 100 * (confusion.diagonal() / unions.clip(1))[counted].mean()
    assert report["samples"] == 2 and scores["mIoU"] == pytest.approx(expected)
    assert f"mIoU {expected:.2f}" in capsys.readouterr().out.partition("Test:")[2]
    assert list(report["conditions"]) == (["day", "night"] if write is mfnet else [])
