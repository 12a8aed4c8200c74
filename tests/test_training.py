"""Training keeps every run's work, and never judges itself on frames that it has seen."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from mmengine.runner import Runner

from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.datasets.splitter import keep_folds
from mmseg_ecolaf.errors import InputError

from helpers import (
    ROBUST,
    SENSORS,
    build_dataset,
    ecolaf,
    read_report,
    refusal,
    score,
    train,
    write_config,
)

BEST = "default_hooks.checkpoint.save_best=mIoU"


@pytest.fixture
def config(data, tmp_path):
    return write_config(tmp_path / "config.py", data, SENSORS[:2], epochs=2)


def contents(folder, pattern="*.pth"):
    return {path.name: path.read_bytes() for path in Path(folder).glob(pattern)}


def refused(config, *options):
    return refusal("train", config, "--work-dir", "refused", "--cfg-options", *options)


def test_a_second_run_keeps_the_first_whole_and_apart(config, tmp_path):
    run = tmp_path / "run"
    score(config, train(config, run, BEST), run)
    first = contents(run) | contents(run, "*.json")
    train(
        config, run, "randomness.seed=1", "train_cfg.max_epochs=1", f"load_from={run}/epoch_2.pth"
    )
    (earlier,) = (run / "earlier_runs").iterdir()
    assert contents(earlier) | contents(earlier, "*.json") == first and len(first) == 5
    assert (
        sorted(contents(run)) == ["epoch_1.pth", "model.pth"]
        and not (run / "robustness.json").exists()
    )


def test_two_runs_cannot_train_in_one_folder_at_once(config):
    with FileLock("refused/.training.lock"):
        assert "Another run is training" in refused(config, BEST)


def test_resuming_a_copy_leaves_the_original_alone(config, tmp_path):
    train(config, tmp_path / "run", BEST)
    before, copy = contents("run"), shutil.copytree(tmp_path / "run", tmp_path / "copy")
    train(config, copy, BEST, "train_cfg.max_epochs=8", flags=["--resume"])
    assert contents("run") == before
    assert [name for name in contents(copy) if "best" in name] != ["best_mIoU_epoch_2.pth"]


def test_a_full_disk_costs_neither_the_best_nor_the_last_checkpoint(config, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, data):
        if list(path.parent.glob("best*")) and list(path.parent.glob("epoch_2.pth")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    options = ["train_cfg.val_interval=1", "train_cfg.max_epochs=6"]
    assert "Free some space" in refused(config, BEST, *options)
    assert {"best_mIoU_epoch_1.pth", "epoch_2.pth"} <= set(contents("refused"))


def test_one_subset_does_not_replace_the_table(paper, tmp_path):
    whole = score(paper.config, paper.checkpoint, tmp_path)
    score(paper.config, paper.checkpoint, tmp_path, "model.test_cfg.drop_modalities=rgb")
    assert read_report(tmp_path) == whole


def test_predict_replaces_only_its_own_files_and_leaves_none_stale(paper):
    predict = ("predict", paper.checkpoint, "--input", f"rgb={paper.data}/rgb/test0.png", "--out")
    ecolaf(*predict, "out", "--arrays")
    ecolaf(*predict, "out", "--no-panels")
    assert [path.name for path in Path("out").rglob("test0.*")] == ["test0.png"]
    truth = shutil.copy(paper.data / "labels/test0.png", "out/test0.png")
    assert "not a result" in refusal(*predict, "out")
    assert "not a result" in refusal("test", paper.config, paper.checkpoint, "--out", "out")
    assert Path(truth).read_bytes() == (paper.data / "labels/test0.png").read_bytes()


def rate(checkpoint):
    return read_checkpoint(checkpoint)["optimizer"]["param_groups"][0]["lr"]


def test_resuming_for_longer_follows_the_longer_schedule(config, tmp_path):
    train(config, tmp_path)
    train(config, tmp_path, "train_cfg.max_epochs=4", flags=["--resume"])
    # A linear decay from 0.02 that reaches 0 in the last of 8 steps, after 6 of them.
    assert rate("epoch_3.pth") == pytest.approx(0.02 * (1 - 6 / 7))


def test_a_diverging_run_stops_before_it_saves(config):
    assert "diverged" in refused(config, "optim_wrapper.optimizer.lr=1e30")
    for path in Path("refused").glob("*.pth"):
        assert all(t.isfinite().all() for t in read_checkpoint(path)["state_dict"].values())


def test_fused_sgd_survives_an_overflow_in_its_first_step(config, tmp_path):
    settings = load_config(config, [f"work_dir={tmp_path}", "train_cfg.max_epochs=0"])
    settings.optim_wrapper.optimizer = dict(type="SGD", lr=0.01, momentum=0.9, fused=True)
    settings.param_scheduler, settings.visualizer.name = None, "fused"
    runner = Runner.from_cfg(settings)
    weight = runner.train().experts["rgb"].backbone.conv1.weight
    before, scaler = weight.detach().clone(), torch.amp.GradScaler("cpu")
    torch.use_deterministic_algorithms(True)  # fills uninitialised memory with NaN
    try:
        for factor in (torch.inf, 1.0):
            weight.grad = None
            scaler.scale(weight.sum() * factor).backward()
            scaler.step(runner.optim_wrapper.optimizer)
            scaler.update()
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(weight, before - 0.01)


def test_an_iteration_based_run_saves_only_calibrated_checkpoints(data, tmp_path):
    settings = load_config(write_config(tmp_path / "config.py", data, SENSORS[:2], **ROBUST))
    settings.custom_hooks, settings.param_scheduler = [], [dict(type="PolyLR", by_epoch=False)]
    settings.train_cfg = dict(type="IterBasedTrainLoop", max_iters=3, val_interval=3)
    settings.train_dataloader.sampler = dict(type="InfiniteSampler")
    settings.default_hooks.checkpoint.update(by_epoch=False, interval=2)
    settings.dump("iterations.py")
    train("iterations.py", tmp_path)
    for name in ("iter_2.pth", "iter_3.pth"):
        weights = read_checkpoint(name)["state_dict"]
        assert weights["read_out.judge.weight"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([BEST, "val_dataloader.dataset.ann_file=''"], "picked on 'train0', which the training"),
        ([BEST, "val_dataloader.dataset.ann_file=test.txt"], "which the test split also holds"),
        (["model.calibrate=True", "val_dataloader.dataset.ann_file=train.txt"], "calibrator"),
        (["model.freeze_experts=True", "model.health.channels=4"], "untrained"),
        (["val_dataloader.dataset.modalities.1.std=2"], "validation dataset has std=(2,)"),
        (
            [f"train_dataloader.dataset.modalities.1.{o}" for o in ("optional=True", "folder=x")],
            "No sample of the training split has a file for 'depth'",
        ),
    ],
)
def test_leaks_and_settings_that_disagree_stop_training(config, options, message):
    assert message in refused(config, *options)


def test_frames_that_the_starting_checkpoint_trained_on_calibrate_nothing(paper, tmp_path):
    copy = shutil.copytree(paper.data, tmp_path / "copy")
    config = write_config(tmp_path / "config.py", copy, **ROBUST)
    swapped = [
        "train_dataloader.dataset.ann_file=val.txt",
        "val_dataloader.dataset.ann_file=train.txt",
    ]
    assert "starting checkpoint was trained on" in refused(
        config, f"load_from={paper.checkpoint}", *swapped
    )


@pytest.mark.parametrize("seed", range(5))
def test_folds_part_the_list_and_keep_every_patient_whole(seed):
    sizes = torch.randint(1, 30, (7, 2), generator=torch.Generator().manual_seed(seed)).tolist()
    stems = [
        f"scans/p{patient}/visit{visit}/{index}"
        for patient, visits in enumerate(sizes)
        for visit, size in enumerate(visits)
        for index in range(size)
    ]
    folds = [keep_folds(stems, dict(count=3, keep=[k])) for k in range(3)]
    assert sorted(stem for fold in folds for stem in fold) == sorted(stems)
    assert [len({stem.split("/")[1] for stem in fold}) for fold in folds] == [3, 2, 2]
    with pytest.raises(InputError, match="cannot fill 10 folds"):
        keep_folds(stems, dict(count=10, keep=[0]))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (dict(type="PhotoMetricDistortion"), "Use RandomColorJitter"),
        (dict(type="Pad", size=(64, 64)), "pads by itself"),
        (
            dict(type="RandomApply", transforms=[dict(type="RandomRotate", prob=1, degree=9)]),
            "Rota",
        ),
        (dict(type="Resize", scale=(9, 9), interpolation="area"), "over 4 channels"),
        (dict(type="RandomFlip", prob=0.5, direction="vertical"), "second RandomFlip"),
    ],
)
def test_stock_transforms_that_damage_sensors_are_refused(data, step, message):
    sensors = [dict(SENSORS[0], mirror_x=[0]), *SENSORS[1:]]
    pipeline = [dict(type="LoadSensors"), dict(type="RandomFlip", prob=0.5), step]
    with pytest.raises(InputError, match=message):
        build_dataset(data, sensors, pipeline=pipeline)
