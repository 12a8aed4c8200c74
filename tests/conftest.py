import socket
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from helpers import ROBUST, train, write_config, write_folders, write_rooms


@pytest.fixture(autouse=True, scope="session")
def unformatted_configs():
    """The host runs yapf on the config for every log and checkpoint, which outlasts these runs."""
    with patch("mmengine.config.config.FormatCode", lambda text, **_: (text, False)):
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Default outputs land in the test's folder, and no setting leaks in from the shell."""
    monkeypatch.chdir(tmp_path)
    for name in ("ECOLAF_DATA_ROOT", "ECOLAF_TRIAL", "ECOLAF_STREAM"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("data"))


def _trained(tmp_path_factory, data, **model):
    folder = tmp_path_factory.mktemp("run")
    config = write_config(folder / "config.py", data, **model)
    return SimpleNamespace(
        config=config,
        checkpoint=train(config, folder / "work_dir"),
        folder=folder / "work_dir",
        data=data,
    )


@pytest.fixture(scope="session")
def paper(tmp_path_factory, data):
    return _trained(tmp_path_factory, data)


@pytest.fixture(scope="session")
def robust(tmp_path_factory, data):
    return _trained(tmp_path_factory, data, epochs=30, **ROBUST)


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    """The robust recipe, on enough frames to learn how its sensors agree."""
    return _trained(
        tmp_path_factory, write_rooms(tmp_path_factory.mktemp("rooms")), epochs=40, **ROBUST
    )


@pytest.fixture
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("offline")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
