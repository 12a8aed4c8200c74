"""What the machine lacks ends a command with a message, and a run's work is not lost."""

import errno
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from mmseg_ecolaf.cli.messages import message_for
from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.inference.onnx import open_session

from helpers import CONFIGS, refusal, train, write_config


def message_of(function):
    with pytest.raises(Exception) as caught:
        function()
    return message_for(caught.value)


class FullDisk:
    def write(self, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    def flush(self):
        pass


def test_a_full_disk_exhausted_memory_and_odd_names_have_messages_and_our_faults_none():
    assert "Free some space" in message_of(lambda: torch.save(torch.ones(9), FullDisk()))
    assert "Memory ran out" in message_of(lambda: torch.empty(2**58))
    assert "Memory ran out" in message_of(lambda: np.empty(2**58))
    assert "another path" in message_of(lambda: Path("a" * 999).mkdir())
    assert "not UTF-8" in message_of(lambda: Path("list.txt").write_text("stra\udcdfe", "utf-8"))
    assert message_of(lambda: torch.ones(2) @ torch.ones(3)) is None


@pytest.mark.parametrize("start", ["model.pth", "epoch_6.pth"])
def test_resume_continues_the_run_and_not_the_checkpoint_that_it_started_from(
    paper, tmp_path, start
):
    config, run = write_config(tmp_path / "config.py", paper.data, epochs=1), tmp_path / "run"
    origin = f"load_from={paper.folder / start}"
    train(config, run, origin)
    resumed = train(config, run, origin, "train_cfg.max_epochs=2", flags=["--resume"])
    assert resumed.name == "epoch_2.pth" and not (run / "earlier_runs").exists()
    for path in run.glob("*.pth"):  # as if it was killed before it first saved
        path.unlink()
    again = read_checkpoint(train(config, run, origin, flags=["--resume"]))
    assert again["meta"]["epoch"] == 1


def test_no_two_configs_share_a_work_dir():
    paths = [path for path in CONFIGS.rglob("*.py") if "_base_" not in path.parts]
    twins = [path for path in paths if sum(own.stem == path.stem for own in paths) > 1]
    folders = [load_config(path).get("work_dir", f"work_dirs/{path.stem}") for path in twins]
    assert len(set(folders)) == len(folders) > 0


def write_onnx(ir_version=8, opset=18):
    x, y = (onnx.helper.make_tensor_value_info(name, 1, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y])
    versions = dict(ir_version=ir_version, opset_imports=[onnx.helper.make_opsetid("", opset)])
    onnx.save(onnx.helper.make_model(graph, **versions), "a.onnx")
    return "a.onnx"


@pytest.mark.parametrize("versions", [dict(ir_version=99), dict(opset=99)])
def test_a_file_that_is_too_new_names_the_runtimes_version(versions):
    with pytest.raises(InputError, match=f"newer version .* {re.escape(onnxruntime.__version__)}"):
        open_session(write_onnx(**versions))


def test_cuda_that_cannot_start_is_not_replaced_by_the_cpu_in_silence(monkeypatch):
    built_with = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: built_with)
    with pytest.raises(InputError, match="could not start on 'cuda'"):
        open_session(write_onnx(), "cuda")
    assert open_session(write_onnx()).get_providers() == built_with[1:]


def test_cuda_graphs_are_refused_where_gradients_add_up(data):
    config = write_config(Path("config.py"), data, compiled="graphs")
    halves = "train_dataloader.batch_sampler.per_device=2"
    assert "gradients of 2 passes" in refusal("train", config, "--cfg-options", halves)
