import os
import re
import socket
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import torch
from mmengine.config import Config

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.datasets.synthetic import write_scenes

import mmseg

from helpers import (
    CONFIGS,
    ROBUST,
    ROOT,
    SHRUNK,
    SMALL_VIT,
    confusions,
    ecolaf,
    read_report,
    score,
    train,
    write_config,
    write_deliver,
)

PAPER = [f"{model}_{dataset}" for model in SHRUNK for dataset in ("mcubes", "deliver")]


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        *product(PAPER, ["", "_robust"]),
        ("dinov2_mcubes", ""),
        ("dinov2_deliver", ""),
    ],
)
def test_paper_configs_train_validate_save_and_test(tmp_path, monkeypatch, name, variant):
    monkeypatch.setenv("ECOLAF_DATA_ROOT", str(tmp_path / "data"))
    architecture, dataset = name.split("_")
    options = [
        *SHRUNK.get(architecture, SMALL_VIT), "model.from_scratch=True",
        "model.data_preprocessor.size=(64,64)",
        "train_dataloader.dataset.pipeline.0.crop_size=(64,64)", "train_dataloader.batch_size=2",
        "train_cfg.max_epochs=1", "train_cfg.val_interval=1",
        *(f"{split}_dataloader.num_workers=0" for split in ("train", "val", "test")),
    ]  # fmt: skip
    if dataset == "mcubes":
        write_scenes(tmp_path / "data", dict(train=2, val=1, test=1), (64, 77))
    else:
        write_deliver(tmp_path / "data")
        for split in ("val", "test"):
            steps = f"{split}_dataloader.dataset.pipeline"
            options += [f"{steps}.1.scale=(64,64)", f"{steps}.2.size=(64,64)"]
    config = Config.fromfile(CONFIGS / f"ecolaf_{name}{variant}.py")
    config.custom_hooks = [
        dict(type=kind, steps=2) for kind in ("CalibrationHook", "AgreementHook")
    ]
    config.dump(config := "config.py")
    train(config, tmp_path, *options)
    report = score(config, tmp_path / "best_mIoU_epoch_1.pth", tmp_path, *options)
    assert [len(entry["subsets"]) for entry in report["failures"].values()] == [15, 15]
    assert (report["split"], report["absent_classes"]) == ("test", "count as 0")
    assert list(report["conditions"]) == (
        ["rain", "sun", "motionblur"] if dataset == "deliver" else []
    )


@pytest.mark.parametrize("name", PAPER)
def test_paper_configs_have_the_papers_settings(name):
    config = load_config(CONFIGS / f"ecolaf_{name}.py")
    optimizer = config.optim_wrapper.optimizer
    assert (optimizer.type, optimizer.lr) == (
        ("AdamW", 6e-5) if "segformer" in name else ("SGD", 0.05)
    )
    length = (config.train_cfg.max_epochs, config.train_dataloader.batch_size)
    assert length == ((500, 8) if "mcubes" in name else (200, 16))
    ablated = load_config(CONFIGS / f"ecolaf_{name}_no_discount.py").to_dict()
    assert ablated["model"].pop("fusion") == dict(discount=False) and ablated == config.to_dict()


def test_the_hosts_own_script_repeats_the_logged_score(paper, tmp_path):
    script = Path(mmseg.__file__).parent / ".mim" / "tools" / "test.py"
    on_val = ["--cfg-options", "test_dataloader.dataset.ann_file=val.txt"]
    run = subprocess.run(
        [sys.executable, script, paper.config, paper.checkpoint, *on_val],
        capture_output=True,
        text=True,
    )
    logged = next(paper.folder.glob("*/*.log")).read_text()
    assert re.findall(r" mIoU: [\d.]+", run.stdout) == re.findall(r" mIoU: [\d.]+", logged) != []


KILLER = """
import os, pathlib, sys
from mmseg_ecolaf.cli import main

write, written = pathlib.Path.write_bytes, []

def die_in_the_third(path, data):
    written.append(path)
    write(path, data[: len(data) // 2] if len(written) == 3 else data)
    if len(written) == 3:
        os.kill(os.getpid(), 9)

pathlib.Path.write_bytes = die_in_the_third
main(sys.argv[1:])
"""


def test_a_run_killed_while_saving_resumes_to_the_same_weights(data, tmp_path):
    config = write_config(tmp_path / "config.py", data, epochs=4)
    no_flips = "train_dataloader.dataset.pipeline.2.prob=0.0"
    command = [sys.executable, "-c", KILLER, "train", config, "--work-dir", "killed"]
    assert (
        subprocess.run([*command, "--cfg-options", no_flips], capture_output=True).returncode == -9
    )
    assert sorted(path.name for path in Path("killed").glob("epoch*")) == [
        "epoch_1.pth",
        "epoch_2.pth",
    ]
    resumed = train(config, tmp_path / "killed", no_flips, flags=["--resume"])
    straight = train(config, tmp_path / "straight", no_flips)
    torch.testing.assert_close(
        *(read_checkpoint(path)["state_dict"] for path in (resumed, straight))
    )


def on_two_ranks(tool, *arguments, options):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    environment = dict(os.environ, PYTHON=sys.executable, PORT=port, CUDA_VISIBLE_DEVICES="")
    command = [ROOT / "tools" / f"dist_{tool}.sh", *arguments, "2", "--work-dir", "ranks", *options]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    return run.stdout


def test_two_ranks_train_resume_draw_and_score_as_one_process(data, tmp_path):
    config = write_config(tmp_path / "config.py", data, epochs=4, **ROBUST)
    first = [
        "train_cfg.max_epochs=2",
        "auto_scale_lr.enable=True",
        "auto_scale_lr.base_batch_size=8",
    ]
    logged = on_two_ranks("train", config, options=["--cfg-options", *first])
    assert "Scaling the original LR by 0.5" in logged  # the batch of 4 is both ranks' total
    assert "resumed epoch: 2" in on_two_ranks("train", config, options=["--resume"])
    sweep = "default_hooks.robustness.failures=[zeroed,removed,noise,frozen]"
    options = ["--show-dir", "shown", "--cfg-options", sweep]
    on_two_ranks("test", config, "ranks/epoch_4.pth", options=options)
    shared, alone = read_report(Path("ranks")), score(config, "ranks/epoch_4.pth", tmp_path, sweep)
    assert shared["samples"] == 5 and confusions(shared) == confusions(alone)
    assert len(list(Path("shown/vis_data/vis_image").glob("*.png"))) == 5


def test_the_hosts_analysis_scripts_run(robust, capsys):
    ecolaf("get-flops", robust.config, "--shape", 64)
    count = sum(p.numel() for p in SensorInferencer(robust.checkpoint).model.parameters())
    assert f"Params: {count / 1e3:g}K" in capsys.readouterr().out
    ecolaf("browse-dataset", robust.config, "--output-dir", "browsed", "--not-show")
    assert len(list(Path("browsed").iterdir())) == 8


@pytest.mark.parametrize(("drop_last", "steps"), [(True, 2), (False, 3)])
def test_a_config_without_a_test_split_trains_with_drop_last(data, tmp_path, drop_last, steps):
    config = write_config(tmp_path / "config.py", data, epochs=1)
    options = [f"test_{part}=None" for part in ("dataloader", "evaluator", "cfg")]
    options += [f"train_dataloader.drop_last={drop_last}", "train_dataloader.batch_size=3"]
    checkpoint = train(config, tmp_path, *options)
    assert read_checkpoint(checkpoint)["meta"]["iter"] == steps
    assert SensorInferencer(checkpoint)(dict(rgb=data / "rgb/test0.png"))["predictions"].any()


def test_concatenated_splits_are_checked_trained_and_scored(data, tmp_path, capsys):
    config = load_config(write_config(tmp_path / "config.py", data, epochs=1))
    for loader in (config.train_dataloader, config.test_dataloader):
        folds = [dict(loader.dataset, folds=dict(count=2, keep=[k])) for k in range(2)]
        loader.dataset = dict(type="ConcatDataset", datasets=folds)
    config.dump("joined.py")
    ecolaf("check-data", "joined.py")
    assert "test: 5 samples" in capsys.readouterr().out
    checkpoint = train("joined.py", tmp_path)
    joined = score("joined.py", checkpoint, tmp_path, flags=["--show-dir", "shown"])
    assert confusions(joined) == confusions(score(tmp_path / "config.py", checkpoint, tmp_path))
    assert len(list(Path("shown").rglob("*.png"))) == 5
