"""The check: sensors that are damaged, shifted, swapped, or show another scene."""

import csv
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.signal import correlate2d
from torch.testing import assert_close

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.models import GateCheck
from mmseg_ecolaf.models.check.alignment import moved_back, peak
from mmseg_ecolaf.models.check.base import Comparison, Findings
from mmseg_ecolaf.models.check.codes import evidence_by_shift
from mmseg_ecolaf.models.check.devices import find_devices
from mmseg_ecolaf.models.check.vote import vote
from mmseg_ecolaf.models.fusion.trust import TrustRule
from mmseg_ecolaf.models.utils.cache import Cache
from mmseg_ecolaf.results import ALARM, is_disputed
from mmseg_ecolaf.sensors import Frames

from helpers import (
    ROBUST,
    SENSORS,
    add_derived_sensor,
    altered,
    ecolaf,
    real_data,
    save,
    score,
    train,
    write_config,
    write_rooms,
)

NAMES = ("rgb", "depth", "nir")


def frames(rig, stem="test0", names=NAMES):
    return {name: np.array(Image.open(rig.data / name / f"{stem}.png")) for name in names}


def shifted(frame, down, right):
    rows, columns = (np.arange(n) for n in frame.shape[:2])
    return frame[(rows - down).clip(0, rows[-1])][:, (columns - right).clip(0, columns[-1])]


def healths(result):
    return {name: own["health"].mean() for name, own in result["sensors"].items()}


def test_evidence_by_shift_is_a_cross_correlation():
    first, second = torch.randn(2, 1, 2, 9, 11, generator=torch.Generator().manual_seed(0))
    first[:, 1] = 0  # the last channel is the codes' length
    sums = correlate2d(second[0, 0], first[0, 0])[6:11, 8:13]
    overlaps = correlate2d(np.ones((9, 11)), np.ones((9, 11)))[6:11, 8:13]
    np.testing.assert_allclose(evidence_by_shift(first, second, 2)[0], sums / overlaps, atol=1e-5)


def test_a_sharp_peak_is_found_between_its_cells():
    rows, columns = torch.meshgrid(*[torch.arange(-4.0, 5)] * 2, indexing="ij")
    found, _ = peak(-(rows - 1.3).abs() - 2 * (columns + 2.4).abs())
    assert_close(found, torch.tensor([1.3, -2.4]))


def test_moving_back_undoes_a_shift_wherever_the_frame_was_kept():
    frame = torch.randn(12, 16, generator=torch.Generator().manual_seed(0))
    moved = torch.tensor(shifted(frame.numpy(), 2, -3))[None, None]
    assert torch.equal(moved_back(moved, torch.tensor([[2.0, -3]]))[0, 0, :10, 3:], frame[:10, 3:])


@pytest.mark.parametrize(
    ("sensors", "clashes", "agree", "one_device", "outvoted", "disputes"),
    [
        (3, ["02", "12"], ["01"], [], [2], []),
        (3, ["02", "12"], ["01"], ["01"], [], ["02", "12"]),  # one vote against one
        (3, ["02"], ["01"], ["01"], [], ["02", "12"]),  # a device disputes as a whole
        (3, ["01", "02"], ["12"], ["01"], [0], []),  # its own device contradicts it too
        (2, ["01"], [], [], [], ["01"]),
        (3, ["01"], ["02", "12"], [], [], []),  # the third agrees with both
        (3, ["01"], [], [], [], ["01"]),  # the third has no opinion
        (4, ["02", "03", "12", "13"], ["01", "23"], ["01"], [0, 1], []),
    ],
)
def test_each_device_has_one_vote_in_any_order(
    sensors, clashes, agree, one_device, outvoted, disputes
):
    matrices = torch.zeros(4, sensors, sensors)
    for matrix, pairs in zip(matrices, (clashes, agree, one_device, disputes), strict=True):
        for i, j in (map(int, pair) for pair in pairs):
            matrix[i, j] = matrix[j, i] = 1
    for order in map(list, permutations(range(sensors))):
        ordered = matrices[:, order][:, :, order]
        losers, ties = vote(*ordered[:2, None, ..., None, None], ordered[2] + torch.eye(sensors))
        assert sorted(order[i] for i in losers.flatten().nonzero()[:, 0]) == outvoted
        assert torch.equal(ties[0, ..., 0, 0], ordered[3])


def test_real_depth_and_its_normals_are_one_device_and_colour_is_another():
    root = real_data("nyuv2")
    stems = (root / "train.txt").read_text().split()[::40]

    def read(path):
        return torch.tensor(np.atleast_3d(Image.open(root / path))).permute(2, 0, 1)[None] / 64

    files = ("rgb/{}.jpg", "depth/{}.png", "normals/{}.jpg")
    devices = find_devices([[read(file.format(stem)) for stem in stems] for file in files])
    assert devices.tolist() == [[1, 0, 0], [0, 1, 1], [0, 1, 1]]


def test_a_device_that_freezes_does_not_outvote_a_better_sensor(tmp_path, capsys):
    root = write_rooms(tmp_path / "rooms")
    sensors = [SENSORS[1], add_derived_sensor(root), SENSORS[2]]
    config = write_config(tmp_path / "config.py", root, sensors, epochs=15, **ROBUST)
    sweep = (
        "default_hooks.robustness.failures=[removed,frozen]",
        "default_hooks.robustness.subsets=nir",
    )
    failures = score(config, train(config, tmp_path, "custom_hooks.1.steps=400"), tmp_path, *sweep)[
        "failures"
    ]
    removed, frozen = (entry["subsets"]["nir"] for entry in failures.values())
    assert frozen["mIoU"] > 0.95 * removed["mIoU"] and frozen["disputes"] == 100
    assert "depth and slopes seem to come from one device" in capsys.readouterr().out


def test_three_separate_sensors_keep_three_votes(rig):
    assert torch.equal(SensorInferencer(rig.checkpoint).model.check.agreement.devices, torch.eye(3))


def test_a_frozen_sensor_costs_what_removal_does_and_a_shifted_one_far_less(rig, tmp_path):
    sweep = "default_hooks.robustness.failures=[removed,frozen,misaligned]"
    failures = score(rig.config, rig.checkpoint, tmp_path, sweep)["failures"]
    removed, frozen, misaligned = (entry["subsets"] for entry in failures.values())
    assert removed["rgb+depth+nir"]["alarms"] < 10
    for survivors in ("rgb+depth", "rgb+nir", "depth+nir"):
        assert frozen[survivors]["mIoU"] > 0.93 * removed[survivors]["mIoU"]
        assert misaligned[survivors]["offset_error"] <= 1.5 and frozen[survivors]["alarms"] == 100
    assert misaligned["rgb+depth"]["mIoU"] > 0.85 * removed["rgb+depth+nir"]["mIoU"]
    assert "Median error of the offset" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", NAMES)
def test_the_shifted_one_of_three_is_moved_back_and_reported(rig, name):
    sample = frames(rig)
    result = SensorInferencer(rig.checkpoint)(sample | {name: shifted(sample[name], 9, -6)})
    for other, own in result["sensors"].items():
        assert own["offset"] == pytest.approx((9, -6) if other == name else (0, 0), abs=1)
    assert all(level > 0.9 for other, level in healths(result).items() if other != name)


def test_the_black_strip_of_a_shift_leaves_with_it(rig):
    sample = frames(rig)
    sample["nir"] = shifted(sample["nir"], 0, 10)
    sample["nir"][:, :10] = 0
    nir = SensorInferencer(rig.checkpoint)(sample)["sensors"]["nir"]
    assert nir["offset"] == pytest.approx((0, 10), abs=1) and nir["reliability"].min() > 0.95


def test_of_two_sensors_the_first_defines_the_frame_and_offsets_are_in_the_inputs_pixels(rig):
    resize = dict(type="Resize", scale=(96, 72))
    resizing = altered(rig.checkpoint, lambda c: c["meta"]["ecolaf"]["pipeline"].insert(1, resize))
    sample = frames(rig, names=("rgb", "nir"))
    sample["rgb"] = np.roll(sample["rgb"], 8, 0)  # it leaves no empty margin
    result = SensorInferencer(resizing)({n: x.repeat(2, 0).repeat(2, 1) for n, x in sample.items()})
    assert not result["sensors"]["rgb"]["offset"].any()
    assert result["sensors"]["nir"]["offset"] == pytest.approx((-16, 0), abs=2)


def test_of_two_sensors_the_one_that_gained_an_empty_margin_is_moved_back(rig):
    sample = frames(rig, names=("rgb", "nir"))
    result = SensorInferencer(rig.checkpoint)(sample | dict(rgb=shifted(sample["rgb"], 8, 0)))
    assert result["sensors"]["rgb"]["offset"] == pytest.approx((8, 0), abs=1)
    assert not result["sensors"]["nir"]["offset"].any()


def test_two_sensors_that_clash_follow_the_better_and_say_so(rig):
    inferencer, sample = SensorInferencer(rig.checkpoint), frames(rig, names=("rgb", "nir"))
    healthy, alone = inferencer(sample), inferencer(dict(nir=sample["nir"]))
    result = inferencer(sample | frames(rig, "test1", ["rgb"]))
    assert min(healths(result).values()) > ALARM  # neither is known to be at fault
    assert healthy["disputed"].mean() < 0.05 and result["disputed"].mean() > 0.95
    assert (result["predictions"] == alone["predictions"]).mean() > 0.99
    assert result["uncertainty"].min() > 0.49 > alone["uncertainty"].mean()


def test_two_sensors_that_clash_but_show_one_scene_are_both_heard():
    """The second expert's picture is the first's moved by a cell, and then another one."""
    torch.manual_seed(0)
    first, other = torch.nn.functional.interpolate(9 * torch.randn(2, 5, 4, 4), (24, 24)).split(1)
    ones, disputes = (
        torch.ones(1, 2, 24, 24),
        (1 - torch.eye(2)).view(1, 2, 2, 1, 1).expand(-1, -1, -1, 24, 24),
    )
    findings = Findings(
        ones, ones, ones[..., :1, :1], Comparison(-disputes, 0 * ones, disputes, None)
    )
    rule = TrustRule("ab").eval()
    for second, trust in ((first.roll(1, 3), 1), (other, 0)):
        found = rule(findings, ones[..., :1, :1], dict(a=first, b=second)).mean((0, 2, 3))
        assert found.tolist() == pytest.approx([1, trust], abs=1e-3)


def test_half_a_foreign_frame_is_distrusted_in_that_half(rig):
    sample = {name: np.hstack([x, x]) for name, x in frames(rig).items()}
    sample["depth"][:, 96:] = frames(rig, "test1")["depth"]
    health = SensorInferencer(rig.checkpoint)(sample)["sensors"]["depth"]["health"]
    assert health[:, :72].mean() > 0.9 and health[:, 120:].mean() < 0.8


def test_a_dead_sensor_contradicts_nobody(rig):
    sample = frames(rig, names=("rgb", "nir"))
    result = SensorInferencer(rig.checkpoint)(sample | dict(nir=0 * sample["nir"]))
    assert not is_disputed(result) and healths(result)["nir"] < 0.1 < ALARM < healths(result)["rgb"]


def as_frames(**pixels):
    return Frames.of(pixels, dict.fromkeys(pixels, (True,)))


def fitted_check(scene, count, **sensors):
    """``scene`` draws a healthy batch of one. No runner and no label takes part."""
    torch.manual_seed(0)
    modalities = [dict(name=name, channels=1, **units) for name, units in sensors.items()]
    check = GateCheck(modalities, agreement=False).eval()
    check.fit((as_frames(**scene()) for _ in range(count)), steps=400)
    return lambda **pixels: check(as_frames(**pixels), Cache())[1].findings.health[0]


@pytest.mark.parametrize(("still", "trusted"), [(0.05, True), (0, False)])
def test_a_gate_passes_blank_frames_only_if_the_healthy_sensor_gives_some(still, trusted):
    def scene(still=still):
        return dict(event=(torch.rand(1, 1, 32, 32) < 0.05) * (torch.rand(()) >= still).float())

    health = fitted_check(scene, 100, event={})
    assert health(**scene(0)).mean() > ALARM
    assert (health(event=torch.zeros(1, 1, 32, 32)).mean() > ALARM) == trusted


def test_a_gate_tells_a_hole_and_a_covered_lens_from_a_dark_patch():
    def scene(level=1 / 255):
        grey = torch.rand(()) + 0.1 * torch.randn(1, 1, 32, 32)
        grey[..., :16] = (level - 0.5) / 0.25
        return dict(grey=grey)

    health = fitted_check(scene, 60, grey=dict(mean=0.5, std=0.25))
    capped = (torch.randint(1, 4, (1, 1, 32, 32)) / 255 - 0.5) / 0.25
    assert health(**scene())[..., 0].mean() > ALARM
    assert health(**scene(0))[..., 0].mean() < 0.3 and health(grey=capped).mean() < 0.3


def test_two_bands_in_each_others_place_raise_an_alarm():
    """Soil is the same in both. Plants are dark in red and bright in infrared."""

    def scene():
        field = torch.nn.functional.interpolate(torch.randn(1, 1, 8, 8), (64, 64), mode="bicubic")
        plants, soil = (field > 0.8).float(), 0.3 * torch.randn(()) + 0.2 * torch.randn(field.shape)
        return dict(red=soil - plants, nir=soil + plants)

    units = dict(mean=0.5, std=0.2)
    health = fitted_check(scene, 60, red=units, nir=units)
    for bands in (scene() for _ in range(10)):
        assert health(**bands).mean((1, 2)).min() > ALARM
        assert not health(red=bands["nir"], nir=bands["red"]).any()
        assert health(red=bands["red"], nir=0 * bands["nir"])[0].mean() > ALARM


def test_only_its_own_fit_changes_the_check(rig):
    first, last = (read_checkpoint(path) for path in sorted(rig.folder.glob("epoch_*.pth")))
    keys = [key for key in last["state_dict"] if key.startswith("check.")]
    assert len(keys) > 30 and first["meta"]["epoch"] < last["meta"]["epoch"]
    assert all(torch.equal(first["state_dict"][key], last["state_dict"][key]) for key in keys)


def test_a_recording_has_each_sensors_offset_over_time(rig):
    for step in range(3):
        for name, frame in frames(rig, f"test{step}").items():
            save(f"{name}/{step}.0.png", shifted(frame, 0, 8 * (name == "nir" and step == 2)))
    inputs = [f"{name}={name}" for name in NAMES]
    ecolaf("predict", rig.checkpoint, "--input", *inputs, "--out", "out", "--pair-within", 0.1)
    rows = csv.DictReader(Path("out/health.csv").read_text().splitlines())
    assert [float(row["nir_dx"]) for row in rows] == pytest.approx([0, 0, 8], abs=1)
