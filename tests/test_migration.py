"""Checkpoints that earlier releases trained, opened by every route.

`stored/checkpoint_v*.pth` are the robust recipe on `write_rooms`, as trained by the release of each
format version. `stored/outputs_v*.npz` has what that release made of the test frames. Only version
3 keeps its optimiser, to save space.
"""

import json
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.checkpoints.migration import migrate
from mmseg_ecolaf.compat.checkpoints import read_checkpoint

from mmseg.apis import inference_model, init_model

from helpers import (
    ROBUST,
    ROOT,
    SENSORS,
    altered,
    refusal,
    score,
    train,
    write_config,
    write_rooms,
)

STORED = ROOT / "tests" / "stored"
BRIEF_CHECK = "custom_hooks.1.steps=10"


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    return write_rooms(tmp_path_factory.mktemp("rooms"))


def stored_run(version, rooms):
    return SimpleNamespace(
        version=version,
        checkpoint=STORED / f"checkpoint_v{version}.pth",
        outputs=np.load(STORED / f"outputs_v{version}.npz"),
        config=write_config(Path("config.py"), rooms, epochs=40, **ROBUST),
        frames=[
            {s["name"]: rooms / s["name"] / f"test{n}.png" for s in SENSORS} for n in range(12)
        ],
    )


@pytest.fixture(params=[1, 2, 3, 4])
def old(request, rooms):
    return stored_run(request.param, rooms)


def share_of_old_labels(old, checkpoint):
    labels = [result["predictions"] for result in SensorInferencer(checkpoint)(old.frames)]
    return (np.stack(labels) == old.outputs["labels"]).mean()


def test_migration_leaves_its_input_alone_and_is_done_after_one_pass(old):
    stored = read_checkpoint(old.checkpoint)
    before = deepcopy(stored)
    once = migrate(stored, "old")
    twice = migrate(once, "old")
    assert stored["meta"] == before["meta"] and once["meta"] == twice["meta"]
    assert_close(stored["state_dict"], before["state_dict"], atol=0, rtol=0)
    assert_close(once["state_dict"], twice["state_dict"], atol=0, rtol=0)
    assert_close(migrate(stored["state_dict"], "weights alone"), once["state_dict"], atol=0, rtol=0)


def test_another_projects_weights_keep_their_names():
    weights = {"heads.head.weight": torch.ones(2), "gates.bias": torch.ones(1)}
    assert list(migrate(weights, "theirs")) == list(weights)


def test_healthy_frames_keep_their_labels_in_both_inferencers(old):
    assert share_of_old_labels(old, old.checkpoint) >= 0.99
    model = init_model(str(old.config), str(old.checkpoint), "cpu")
    labels = inference_model(model, old.frames[0]).pred_sem_seg.data[0].numpy()
    assert (labels == old.outputs["labels"][0]).mean() >= 0.99


def test_without_its_checks_it_gives_the_maps_that_its_release_gave(old):
    def plain(stored):
        stored["meta"]["ecolaf"]["model"].update(health=None, calibrate=False)

    result = SensorInferencer(altered(old.checkpoint, plain))(old.frames[0])
    for name in ("probabilities", "ignorance", "uncertainty"):
        np.testing.assert_allclose(result[name][..., ::6, ::6], old.outputs[name], atol=1e-4)


def test_no_failure_scores_a_point_below_what_it_did(old, tmp_path):
    before = dict(zip(old.outputs["cases"], old.outputs["scores"], strict=True))
    failures = ",".join(dict.fromkeys(case.partition("/")[0] for case in before))
    sweep = f"default_hooks.robustness.failures=[{failures}]", "test_dataloader.batch_size=12"
    now = {
        f"{label}/{subset}": scores["mIoU"]
        for label, entry in score(old.config, old.checkpoint, tmp_path, *sweep)["failures"].items()
        for subset, scores in entry["subsets"].items()
    }
    for case in before if old.version < 3 else ():
        # Their repairers smoothed noise, which nothing does now. It must still beat removal.
        if case.startswith(("noise", "salt_pepper")):
            before[case] = before[f"removed/{case.partition('/')[2]}"]
    assert {case: (x, now[case]) for case, x in before.items() if now[case] < x - 1} == {}


def test_adding_a_sensor_keeps_what_loading_alone_keeps(old, rooms, tmp_path):
    sensors = [*SENSORS, dict(SENSORS[1], name="lidar", folder="depth")]
    frozen = dict(freeze_experts=["rgb", "depth", "nir"])
    config = write_config(tmp_path / "more.py", rooms, sensors, epochs=1, **ROBUST | frozen)
    more = SensorInferencer(train(config, tmp_path / "more", f"load_from={old.checkpoint}")).model
    assert more.fusion.discount == (old.version == 1)
    assert more.check.gates["rgb"].hole_depth == (16 if old.version >= 3 else 0)
    assert more.check.gates["lidar"].hole_depth == 16


def test_a_run_resumes_with_its_experts_momentum(rooms, tmp_path):
    old = stored_run(3, rooms)
    options = [f"load_from={old.checkpoint}", "train_cfg.max_epochs=41", BRIEF_CHECK]
    resumed = read_checkpoint(train(old.config, tmp_path / "run", *options, flags=["--resume"]))
    steps = [int(state["step"]) for state in resumed["optimizer"]["state"].values()]
    assert (steps[0], steps[-1]) == (410, 10) and resumed["state_dict"]["check.fitted"] == 1


def test_one_command_refits_it_and_keeps_its_labels(rooms, tmp_path):
    old = stored_run(2, rooms)
    options = [
        f"load_from={old.checkpoint}",
        "model.freeze_experts=True",
        "train_cfg.max_epochs=10",
    ]
    refitted = train(old.config, tmp_path / "run", *options, "custom_hooks.1.steps=200")
    sweep = "default_hooks.robustness.failures=[removed,blur:0.15,misaligned]"
    failures = score(old.config, refitted, tmp_path, sweep)["failures"]
    removed, blurred, shifted = (entry["subsets"]["rgb+depth"] for entry in failures.values())
    assert blurred["mIoU"] > removed["mIoU"] + 5 and shifted["offset_error"] <= 1.5
    assert share_of_old_labels(old, refitted) >= 0.99


def test_a_config_that_asks_for_repairs_is_told_what_to_change(rooms):
    old, option = stored_run(3, rooms), "model.health.repair_channels=8"
    assert "has no setting ['repair_channels']" in refusal(
        "test", old.config, old.checkpoint, "--cfg-options", option
    )


def test_a_version_1_classifier_gives_the_maps_that_its_release_gave():
    stored = json.loads((STORED / "classifier_v1.json").read_text())
    expected = json.loads((STORED / "maps_v1.json").read_text())
    for case, maps in zip(version_1_maps(stored), expected, strict=True):
        assert case.keys() == maps.keys()
        for key, values in maps.items():
            np.testing.assert_allclose(case[key], values, atol=1e-5, err_msg=key)


def version_1_maps(stored):
    """Some values of every map, for seeded weights and frames. Release 0.1.0 ran this function."""
    random = np.random.RandomState(0)

    def draw(key, shape):
        values = random.randn(*shape) / max(np.prod(shape[1:]), 1) ** 0.5
        positive = key.endswith("running_var") or (len(shape) == 1 and key.endswith("weight"))
        scaled = 1 + np.tanh(values) / 4 if positive else values / (4 if len(shape) == 1 else 1)
        return torch.tensor(scaled, dtype=torch.float32)

    weights = {key: draw(key, shape) for key, shape in stored["shapes"].items()}
    torch.save({"meta": {"ecolaf": stored["ecolaf"]}, "state_dict": weights}, "old.pth")
    inferencer = SensorInferencer("old.pth", "cpu")
    frames = {
        sensor.name: random.randint(256, size=(40, 56, sensor.channels)).astype(np.uint8)
        for sensor in inferencer.model.modalities
    }
    frames["depth"] = random.randint(600, 700, size=(40, 56)).astype(np.uint16)
    for given in (frames, dict(rgb=frames["rgb"])):
        result = inferencer(given)
        for sensor, own in result.pop("sensors").items():
            result |= {f"{sensor}.{key}": value for key, value in own.items()}
        yield {key: value.ravel()[:: value.size // 6 + 1].tolist() for key, value in result.items()}
