import os
import socket
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from filelock import FileLock

from helpers import ROBUST, train, write_config, write_folders, write_rooms


@pytest.fixture(autouse=True, scope="session")
def quick_host():
    """The host runs yapf for every log and checkpoint, and collects garbage for every dataset.

    Either takes longer than these runs do.
    """
    with (
        patch("mmengine.config.config.FormatCode", lambda text, **_: (text, False)),
        patch("mmengine.dataset.base_dataset.gc"),
    ):
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Default outputs land in the test's folder, and no setting leaks in from the shell."""
    monkeypatch.chdir(tmp_path)
    for name in ("ECOLAF_DATA_ROOT", "ECOLAF_TRIAL", "ECOLAF_STREAM"):
        monkeypatch.delenv(name, raising=False)


def _made_once(tmp_path_factory, name, make):
    """A folder that ``make`` has filled. The workers share it, so each model trains only once."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(folder.with_suffix(".lock")):
        if not folder.with_suffix(".done").exists():
            folder.mkdir(exist_ok=True)
            make(folder)
            folder.with_suffix(".done").touch()
    return folder


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return _made_once(tmp_path_factory, "shared_data", write_folders)


def _trained(tmp_path_factory, name, data, **model):
    def make(folder):
        train(write_config(folder / "config.py", data, **model), folder / "work_dir")

    folder = _made_once(tmp_path_factory, f"shared_{name}", make)
    return SimpleNamespace(
        config=folder / "config.py",
        checkpoint=Path((folder / "work_dir/last_checkpoint").read_text()),
        folder=folder / "work_dir",
        data=data,
    )


@pytest.fixture(scope="session")
def paper(tmp_path_factory, data):
    return _trained(tmp_path_factory, "paper", data)


@pytest.fixture(scope="session")
def robust(tmp_path_factory, data):
    return _trained(tmp_path_factory, "robust", data, epochs=30, **ROBUST)


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    """The robust recipe, on enough frames to learn how its sensors agree."""
    rooms = _made_once(tmp_path_factory, "shared_rooms", write_rooms)
    return _trained(tmp_path_factory, "rig", rooms, epochs=40, **ROBUST)


@pytest.fixture
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("offline")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
