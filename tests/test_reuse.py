"""Building on a checkpoint that has other classes or other sensors."""

from pathlib import Path

import pytest
import torch

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.compat.checkpoints import read_checkpoint

from helpers import CLASSES, HEAD, ROBUST, SENSORS, refusal, train, write_config

STILL = "optim_wrapper.optimizer.lr=0"


def started(robust, tmp_path, sensors, classes=CLASSES, *options, **model):
    config = write_config(tmp_path / "new.py", robust.data, sensors, classes, 1, **ROBUST | model)
    path = train(config, tmp_path / "new", f"load_from={robust.checkpoint}", *options)
    return config, path


def last_layer(path, sensor, classes):
    weights = read_checkpoint(path)["state_dict"][
        f"experts.{sensor}.decode_head.head.conv_seg.weight"
    ]
    return weights.unflatten(0, (-1, classes + 1))


def test_known_classes_and_sensors_keep_their_outputs_under_any_order(robust, tmp_path, capsys):
    classes = ["wall", "floor", "chair", "lamp"]
    config, path = started(robust, tmp_path, [SENSORS[2], SENSORS[0]], classes, STILL)
    before, after = last_layer(robust.checkpoint, "rgb", 3), last_layer(path, "rgb", 4)
    # Its own term and the one for `nir`; wall, floor and Ω.
    assert torch.equal(after[:, [0, 1, 4]], before[[0, 2]][:, [2, 0, 3]])
    said = capsys.readouterr().out
    assert "networks of nir, rgb; left out depth; reused the outputs of 2 of 4 classes" in said
    assert "has the sensors" in refusal("test", config, robust.checkpoint)


def test_a_new_sensor_trains_while_the_others_stay_as_they_were(robust, tmp_path):
    added = dict(SENSORS[1], name="lidar", folder="depth")
    sensors, frozen = [SENSORS[0], added], dict(freeze_experts=["rgb"])
    _, path = started(robust, tmp_path, sensors, CLASSES, "train_cfg.max_epochs=4", **frozen)
    before, after = (read_checkpoint(own)["state_dict"] for own in (robust.checkpoint, path))
    kept = [k for k in after if ".rgb." in k and "conv_seg" not in k and "agreement" not in k]
    assert len(kept) > 80 and all(torch.equal(before[key], after[key]) for key in kept)
    results = [
        SensorInferencer(own)(dict(rgb=robust.data / "rgb/test0.png"))
        for own in (robust.checkpoint, path)
    ]
    assert (results[0]["predictions"] == results[1]["predictions"]).mean() > 0.98
    assert last_layer(path, "lidar", 3)[0].std() > 0.02  # it starts at 0.01


@pytest.mark.parametrize(
    ("classes", "model", "message"),
    [
        (["a", "b", "c"], dict(freeze_experts=["rgb"]), "would stay untrained"),
        (
            ["a", "b", "c"],
            dict(decode_head=dict(HEAD, channels=4, num_classes=3)),
            "other classes, channels or layers",
        ),
    ],
)
def test_what_cannot_be_reused_is_refused(robust, tmp_path, classes, model, message):
    config = write_config(tmp_path / "new.py", robust.data, SENSORS, classes, 1, **ROBUST | model)
    assert message in refusal("train", config, "--cfg-options", f"load_from={robust.checkpoint}")


def test_training_ends_with_the_weights_alone_under_a_fixed_name(paper):
    final, last = (read_checkpoint(path) for path in (paper.folder / "model.pth", paper.checkpoint))
    assert set(final) == {"meta", "state_dict"}
    torch.testing.assert_close(final["state_dict"], last["state_dict"])
    assert "Train first" in refusal("test", paper.config, "--work-dir", "elsewhere")


@pytest.mark.parametrize(("minutes", "saved"), [(0, [2, 3]), (10, [3])])
def test_checkpoints_are_saved_by_elapsed_time(data, tmp_path, minutes, saved):
    config = write_config(tmp_path / "config.py", data, SENSORS[:1], epochs=3)
    train(
        config,
        tmp_path,
        "default_hooks.checkpoint.interval=-1",
        f"default_hooks.checkpoint.minutes={minutes}",
    )
    assert sorted(int(path.stem[6:]) for path in Path().glob("epoch_*.pth")) == saved


def test_passes_that_fit_a_device_add_up_to_the_same_step(data, tmp_path):
    norm = dict(type="GN", num_groups=1)  # batch norm would see each pass by itself
    backbone = dict(type="ResNet", depth=18, base_channels=8, stem_channels=8, norm_cfg=norm)
    head = dict(HEAD, num_classes=3, norm_cfg=norm)
    config = write_config(
        tmp_path / "config.py", data, SENSORS[:1], epochs=1, backbone=backbone, decode_head=head
    )
    options = [
        "param_scheduler=None",
        "optim_wrapper.optimizer.type=SGD",
        "train_dataloader.dataset.pipeline.2.prob=0.0",
    ]
    whole, parts = (
        read_checkpoint(
            train(
                config,
                tmp_path / str(n),
                *options,
                f"train_dataloader.batch_sampler.per_device={n}",
            )
        )
        for n in (4, 3)
    )
    assert (whole["meta"]["iter"], parts["meta"]["iter"]) == (2, 4)
    torch.testing.assert_close(whole["state_dict"], parts["state_dict"], atol=1e-4, rtol=0)
