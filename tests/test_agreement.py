"""Sensors that look fine, but are shifted or show another scene."""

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
from mmseg_ecolaf.failures import Corrupter
from mmseg_ecolaf.models import Request
from mmseg_ecolaf.models.robust.alignment import moved_back, peak
from mmseg_ecolaf.models.robust.blame import blame
from mmseg_ecolaf.models.robust.codes import evidence_by_shift
from mmseg_ecolaf.models.robust.gates import GatedTrust
from mmseg_ecolaf.models.robust.health import HealthGate, SensorGate, health_from
from mmseg_ecolaf.sensors import Modality

from helpers import SENSORS, altered, confusions, ecolaf, save, score, train, write_config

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
    ("sensors", "clashes", "friends", "blamed", "disputed"),
    [
        (3, ["02", "12"], ["01"], [2], 0),  # outvoted, though it is the best
        (2, ["01"], [], [0], 1),
        (3, ["01", "02", "12"], [], [0, 1], 1),
        (3, ["01"], ["02", "12"], [], 0),  # a friend in common
        (3, ["01"], [], [0], 1),  # the third has no opinion
        (4, ["01", "02", "13", "23"], ["03", "12"], [1, 2], 1),
    ],
)
def test_blame_follows_the_majority_or_else_the_best_in_any_order(
    sensors, clashes, friends, blamed, disputed
):
    matrices = torch.zeros(2, 1, sensors, sensors, 1, 1)
    for matrix, pairs in zip(matrices, (clashes, friends), strict=True):
        for i, j in (map(int, pair) for pair in pairs):
            matrix[0, i, j] = matrix[0, j, i] = 1
    for order in map(list, permutations(range(sensors))):
        found = blame(*matrices[:, :, order][:, :, :, order], 1 + torch.tensor(order).float())
        assert sorted(order[i] for i in found[0].flatten().nonzero()[:, 0]) == blamed
        assert found[1].item() == disputed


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
    assert nir["offset"] == pytest.approx((0, 10), abs=1) and nir["reliability"].min() == 1


def test_of_two_sensors_the_first_defines_the_frame_and_offsets_are_in_the_inputs_pixels(rig):
    resize = dict(type="Resize", scale=(96, 72))
    resizing = altered(rig.checkpoint, lambda c: c["meta"]["ecolaf"]["pipeline"].insert(1, resize))
    sample = frames(rig, names=("rgb", "nir"))
    sample["rgb"] = shifted(sample["rgb"], 8, 0)
    result = SensorInferencer(resizing)({n: x.repeat(2, 0).repeat(2, 1) for n, x in sample.items()})
    assert not result["sensors"]["rgb"]["offset"].any()
    assert result["sensors"]["nir"]["offset"] == pytest.approx((-16, 0), abs=2)


def test_two_sensors_that_clash_follow_the_better_and_say_so(rig):
    inferencer, sample = SensorInferencer(rig.checkpoint), frames(rig, names=("rgb", "nir"))
    healthy, alone = inferencer(sample), inferencer(dict(nir=sample["nir"]))
    result = inferencer(sample | frames(rig, "test1", ["rgb"]))
    assert healthy["disputed"].mean() < 0.05 and result["disputed"].mean() > 0.95
    assert (result["predictions"] == alone["predictions"]).mean() > 0.99
    assert result["uncertainty"].min() > 0.49 > alone["uncertainty"].mean()


def test_half_a_foreign_frame_is_distrusted_in_that_half(rig):
    sample = {name: np.hstack([x, x]) for name, x in frames(rig).items()}
    sample["depth"][:, 96:] = frames(rig, "test1")["depth"]
    health = SensorInferencer(rig.checkpoint)(sample)["sensors"]["depth"]["health"]
    assert health[:, :72].mean() > 0.9 and health[:, 120:].mean() < 0.7


def test_a_sensor_without_edges_contradicts_nobody(rig):
    model, sample = SensorInferencer(rig.checkpoint).model, frames(rig)
    pixels = {
        n: torch.tensor(np.atleast_3d(x) / 64 - 2).permute(2, 0, 1)[None].float()
        for n, x in sample.items()
    }
    pair = dict(rgb=pixels["rgb"], depth=0 * pixels["depth"] - 2)
    verdict = model.check.agreement(pair, torch.ones(1, 2), Request().cache)[1]
    assert not any(part.any() for part in verdict)


@pytest.mark.parametrize(("still", "trusted"), [(0.05, True), (0, False)])
def test_a_gate_passes_blank_frames_only_if_the_healthy_sensor_gives_some(still, trusted):
    torch.manual_seed(0)
    sensor = Modality("event", 1)
    gate, corrupt = SensorGate(sensor), Corrupter()
    optimizer = torch.optim.Adam(gate.parameters(), 5e-3)
    for _ in range(250):
        sparse = (torch.rand(8, 1, 32, 32) < 0.05) * (torch.rand(8, 1, 1, 1) >= still).float()
        optimizer.zero_grad()
        gate.loss(*corrupt(sensor, sparse), torch.ones_like(sparse)).backward()
        optimizer.step()
    assert health_from(gate((torch.rand(4, 1, 32, 32) < 0.05).float())).mean() > 0.9
    assert (health_from(gate(torch.zeros(1, 1, 32, 32))).mean() > 0.9) == trusted


def test_a_gate_tells_a_hole_and_a_covered_lens_from_a_dark_patch():
    torch.manual_seed(0)
    sensor = Modality("grey", 1, mean=0.5, std=0.25)
    gate, corrupt = SensorGate(sensor), Corrupter()
    optimizer = torch.optim.Adam(gate.parameters(), 5e-3)

    def with_patch(level):
        scenes = torch.rand(8, 1, 1, 1) + 0.1 * torch.randn(8, 1, 32, 32)
        scenes[..., :16] = (level - 0.5) / 0.25
        return scenes

    for _ in range(400):
        optimizer.zero_grad()
        gate.loss(*corrupt(sensor, with_patch(1 / 255)), torch.ones(8, 1, 32, 32)).backward()
        optimizer.step()
    dark, hole = (health_from(gate(with_patch(level)))[..., 0].mean() for level in (1 / 255, 0))
    capped = (torch.randint(1, 4, (8, 1, 32, 32)) / 255 - 0.5) / 0.25
    assert dark > 0.9 and hole < 0.3 and health_from(gate(capped)).mean() < 0.3


def as_version_2(stored):
    stored["meta"]["ecolaf"].pop("labels")
    stored["meta"]["ecolaf"]["version"] = 2
    weights = stored["state_dict"].items()
    stored["state_dict"] = {k: v for k, v in weights if not ("agreement" in k or "sinking" in k)}


def test_the_gate_of_a_version_2_checkpoint_reads_black_as_it_is(rig):
    gate = SensorInferencer(altered(rig.checkpoint, as_version_2)).model.check.gates["depth"]
    black = torch.full((1, 1, 16, 16), -2.0)
    black[..., 8:] = 0  # no gate lowers a wholly black frame
    assert torch.equal(gate(black), HealthGate.forward(gate, black))
    current = SensorInferencer(rig.checkpoint).model.check.gates["depth"]
    assert not torch.equal(current(black), gate(black))


def test_a_version_2_checkpoint_scores_as_without_agreement_until_it_is_fitted(rig, tmp_path):
    old, sweep = altered(rig.checkpoint, as_version_2), "default_hooks.robustness.failures=frozen"
    without = score(rig.config, old, tmp_path / "a", sweep, "model.health.agreement=False")
    assert confusions(score(rig.config, old, tmp_path / "b", sweep)) == confusions(without)
    options = [f"load_from={old}", "model.freeze_experts=True", "train_cfg.max_epochs=1"]
    fitted = train(rig.config, tmp_path / "c", *options, "optim_wrapper.optimizer.lr=1e-4")
    assert (
        healths(SensorInferencer(fitted)(frames(rig) | frames(rig, "test1", ["nir"])))["nir"] < 0.1
    )


def test_learning_the_agreement_leaves_the_experts_as_they_would_be(rig, tmp_path):
    weights = []
    for agreement in (True, False):
        settings = dict(epochs=1, health=dict(agreement=agreement))
        config = write_config(tmp_path / "config.py", rig.data, SENSORS[:2], **settings)
        Path(config).write_text(
            config.read_text() + "\ncustom_hooks = [dict(type='AgreementHook', steps=20)]"
        )
        weights.append(read_checkpoint(train(config, tmp_path / str(agreement)))["state_dict"])
    assert weights[0]["check.agreement.fitted"].tolist() == [1, 18 * 24]
    assert_close({key: weights[0][key] for key in weights[1]}, dict(weights[1]), atol=0, rtol=0)


def test_a_recording_has_each_sensors_offset_over_time(rig):
    for step in range(3):
        for name, frame in frames(rig, f"test{step}").items():
            save(f"{name}/{step}.0.png", shifted(frame, 0, 8 * (name == "nir" and step == 2)))
    inputs = [f"{name}={name}" for name in NAMES]
    ecolaf("predict", rig.checkpoint, "--input", *inputs, "--out", "out", "--pair-within", 0.1)
    rows = csv.DictReader(Path("out/health.csv").read_text().splitlines())
    assert [float(row["nir_dx"]) for row in rows] == pytest.approx([0, 0, 8], abs=1)


@pytest.mark.parametrize(("cells", "trusted"), [(1, True), (4, False)])
def test_a_gates_doubts_cost_trust_only_once_they_raise_an_alarm(cells, trusted):
    logits = torch.full((1, 1, 4, 4), 9.0)
    logits[0, 0, 0, :cells] = -9
    trust = GatedTrust(torch.ones(1, 1), ("rgb",), dict(rgb=logits), {}, compared=True)
    weights, health = trust.maps(dict(rgb=(4, 4)), lambda planes: planes)
    assert health[0, 0, 0, 0] < 0.01 and bool((weights == 1).all()) == trusted


@pytest.mark.parametrize(
    ("depth_logit", "compared", "expected"),
    [(9.0, True, 0.45 * 0.5**4), (-9.0, True, 0.45), (9.0, False, 0.45)],
)
def test_a_middling_repair_counts_little_beside_a_healthy_sensor(depth_logit, compared, expected):
    logits = dict(rgb=torch.full((1, 1, 2, 2), -9.0), depth=torch.full((1, 1, 2, 2), depth_logit))
    recovered = dict(rgb=torch.full((1, 1, 1, 1), 0.45), depth=torch.zeros(1, 1, 1, 1))
    trust = GatedTrust(torch.ones(1, 2), tuple(logits), logits, recovered, compared)
    weights, _ = trust.maps(dict.fromkeys(logits, (2, 2)), lambda planes: planes)
    assert weights[0, 0].mean().item() == pytest.approx(expected)
