import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.apis.synthetic import write_scenes
from mmseg_ecolaf.compat import read_checkpoint
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.launch import load_config

import mmseg

from helpers import (
    CONFIGS,
    ROBUST,
    ROOT,
    SHRUNK,
    confusions,
    read_report,
    refusal,
    score,
    train,
    write_config,
    write_deliver,
)

PAPER = [f"{model}_{dataset}" for model in SHRUNK for dataset in ("mcubes", "deliver")]


@pytest.mark.parametrize("variant", ["", "_no_discount", "_robust"])
@pytest.mark.parametrize("name", PAPER)
def test_paper_configs_train_validate_save_and_test(tmp_path, monkeypatch, name, variant):
    monkeypatch.setenv("ECOLAF_DATA_ROOT", str(tmp_path / "data"))
    architecture, dataset = name.split("_")
    options = [
        *SHRUNK[architecture], "model.from_scratch=True", "model.data_preprocessor.size=(64,64)",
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
    options += ["custom_hooks.0.steps=2"] if variant == "_robust" else []
    config = CONFIGS / f"ecolaf_{name}{variant}.py"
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
    assert sorted(path.name for path in Path("killed").glob("epoch*")) == ["epoch_2.pth"]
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


@pytest.mark.parametrize("recipe", [{}, ROBUST], ids=["paper", "robust"])
def test_two_ranks_train_resume_and_score_as_one_process(data, tmp_path, recipe):
    config = write_config(tmp_path / "config.py", data, epochs=4, **recipe)
    on_two_ranks("train", config, options=["--cfg-options", "train_cfg.max_epochs=2"])
    assert "resumed epoch: 2" in on_two_ranks("train", config, options=["--resume"])
    sweep = "default_hooks.robustness.failures=[zeroed,removed,noise,frozen]"
    on_two_ranks("test", config, "ranks/epoch_4.pth", options=["--cfg-options", sweep])
    shared, alone = read_report(Path("ranks")), score(config, "ranks/epoch_4.pth", tmp_path, sweep)
    assert shared["samples"] == 5 and confusions(shared) == confusions(alone)


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


def altered(checkpoint, change):
    stored = read_checkpoint(checkpoint)
    change(stored["meta"])
    torch.save(stored, "altered.pth")
    return "altered.pth"


def test_a_checkpoint_cannot_run_code(paper):
    pickled = altered(paper.checkpoint, lambda meta: meta.update(extra=Payload()))
    assert "would run code" in refusal("test", paper.config, pickled)

    text = "open('ran', 'w')"
    scripted = altered(paper.checkpoint, lambda meta: meta.update(config=text, cfg=text))
    SensorInferencer(scripted)
    train(
        paper.config,
        Path("resumed"),
        f"load_from={scripted}",
        "train_cfg.max_epochs=7",
        flags=["--resume"],
    )

    for name in ("io.open", "mmpretrain.HuggingFaceClassifier"):
        part = dict(type=name, file="ran", mode="w")
        named = altered(
            paper.checkpoint, lambda meta, part=part: meta["ecolaf"]["model"].update(neck=part)
        )
        with pytest.raises(InputError, match="not registered or not safe"):
            SensorInferencer(named)
    assert not Path("ran").exists()


def test_a_checkpoint_for_other_class_names_or_a_newer_format_is_refused(paper):
    swapped = "test_dataloader.dataset.metainfo.classes=[box,floor,wall]"
    assert "made for the classes" in refusal(
        "test", paper.config, paper.checkpoint, "--cfg-options", swapped
    )
    newer = altered(paper.checkpoint, lambda meta: meta["ecolaf"].update(version=2))
    assert "Upgrade" in refusal("test", paper.config, newer)
    Path("cut.pth").write_bytes(paper.checkpoint.read_bytes()[:999])
    assert "cut.pth is damaged" in refusal("test", paper.config, "cut.pth")


@pytest.mark.parametrize("name", ["segmentor_v1", "classifier_v1"])
def test_a_version_1_checkpoint_opens_whole(name):
    stored = json.loads((ROOT / "tests" / "stored" / f"{name}.json").read_text())
    weights = {key: torch.ones(shape) / 8 for key, shape in stored["shapes"].items()}
    torch.save({"meta": {"ecolaf": stored["ecolaf"]}, "state_dict": weights}, "old.pth")
    inferencer = SensorInferencer("old.pth", "cpu")
    loaded = inferencer.model.state_dict()
    torch.testing.assert_close({k: v for k, v in loaded.items() if "num_batches" not in k}, weights)
    result = inferencer({"rgb": torch.rand(32, 32, 3).numpy()})
    assert result["probabilities"].sum(0) == pytest.approx(1, abs=1e-5)
