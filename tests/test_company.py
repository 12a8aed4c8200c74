"""Experts that are right alone and in company, rare classes, and the baselines to compare with."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from mmseg_ecolaf import belief
from mmseg_ecolaf.apis import SensorInferencer, experiment
from mmseg_ecolaf.models import BalancedLoss, CompanyFusion, Trust

from helpers import (
    ROBUST,
    SENSORS,
    SHARED,
    build_model,
    check_contract,
    confusions,
    ecolaf,
    read_report,
    refusal,
    score,
    write_config,
)

NAMES = ("a", "b", "c", "d")


def company(seed):
    torch.manual_seed(seed)
    rule = CompanyFusion(NAMES, 3)
    rule.shares.add(torch.rand(3))
    return rule, {name: torch.randn(2, 4 * 4, 5, 6) for name in NAMES}


@pytest.mark.parametrize("seed", range(4))
def test_no_trust_is_absence_and_a_lone_sensor_says_what_it_would_alone(seed):
    rule, logits = company(seed)
    weights = torch.rand(2, 4) * torch.tensor([1, 0, 1, 0])
    trust = Trust(weights, NAMES)
    mass = rule(logits, trust).mass
    assert_close(mass, rule({name: logits[name] for name in "ac"}, trust).mass)
    assert_close(mass.sum(1), torch.ones(2, 5, 6))
    lone = Trust(torch.tensor([[0.0, 1, 0, 0]] * 2), NAMES)
    assert_close(rule(logits, lone).mass, rule.alone("b", logits["b"]))


def test_the_terms_follow_trust_pixel_by_pixel():
    left_half = torch.ones(2, 4, 5, 6)
    left_half[:, 1, :, :3] = 0
    rule, logits = company(0)
    everyone, without = (Trust(torch.tensor([[1.0, b, 1, 1]] * 2), NAMES) for b in (1, 0))
    mass = rule(logits, Trust(left_half, NAMES)).mass
    assert_close(mass[..., :3], rule(logits, without).mass[..., :3])
    assert_close(mass[..., 3:], rule(logits, everyone).mass[..., 3:])


def test_the_prior_counts_once_however_many_experts_there_are():
    rule = CompanyFusion(NAMES, 2)
    rule.shares.add(torch.tensor([8.0, 1.0]))
    undecided = {name: torch.zeros(1, 4 * 3, 1, 1) for name in NAMES}
    for names in ("a", "abcd"):
        mass = rule({name: undecided[name] for name in names}, Trust(torch.ones(1, 4), NAMES)).mass
        assert (mass[0, 0] / mass[0, 1]).item() == pytest.approx(8 ** (2 / 3))


def test_the_prior_is_dempsters_rule_where_there_is_no_ignorance():
    torch.manual_seed(0)
    mass, prior = (torch.cat([torch.rand(n, 4).softmax(1), torch.zeros(n, 1)], 1) for n in (5, 1))
    assert_close(
        belief.with_prior(mass, prior[0, :4]), belief.dempster([mass, prior.expand(5, -1)])
    )


def test_a_copy_of_a_sensor_is_not_counted_twice():
    """Both experts see the same logit, which is right as it is. The plain rule doubles it."""
    torch.manual_seed(0)
    seen = 1.5 * torch.randn(1, 1, 64, 64)
    label = torch.bernoulli(seen.sigmoid())[:, 0].long()
    rule, head = CompanyFusion(NAMES[:2], 2), torch.nn.Conv2d(1, 6, 1)
    optimizer, trust = torch.optim.Adam(head.parameters(), 0.1), Trust(torch.ones(1, 2), NAMES[:2])
    for _ in range(150):
        masses = [rule(dict.fromkeys(names, head(seen)), trust).mass for names in ("a", "ab")]
        optimizer.zero_grad()
        sum(belief.dsmp_nll(mass, label) for mass in masses).backward()
        optimizer.step()
    errors = [
        (belief.dsmp(mass)[:, 1:] - seen.sigmoid()).abs().mean()
        for mass in (*masses, belief.dempster(masses[:1] * 2))
    ]
    assert max(errors[:2]) < 0.01 and errors[2] > 0.025


def test_the_balanced_loss_matches_a_worked_example():
    label = torch.tensor([[[0] * 8 + [1] + [255] * 3]])
    probabilities = torch.tensor([0.8, 0.2]).view(1, 2, 1, 1).expand(1, 2, 1, 12)
    # The rare class weighs the cube root of 8 times as much.
    entropy = (8 * 0.22314 + 2 * 1.60944) / (8 + 2)
    dice = 1 - (2 * 6.4 / (7.2 + 8 + 1) + 2 * 0.2 / (1.8 + 1 + 1)) / 2
    assert BalancedLoss(2)(probabilities.log(), label).item() == pytest.approx(entropy + dice, 1e-4)


def test_each_sensors_own_prediction_is_what_it_gives_alone(robust):
    inferencer = SensorInferencer(robust.checkpoint)
    frames = {s["name"]: robust.data / s["name"] / "test0.png" for s in SENSORS}
    together = inferencer(frames)["sensors"]
    for name, frame in frames.items():
        assert (
            inferencer({name: frame})["predictions"] == together[name]["predictions"]
        ).mean() > 0.98


def test_plain_experts_score_as_before_under_the_new_fusion(paper, tmp_path):
    newer = "model.fusion.type=CompanyFusion", "model.decode_head.loss_decode.type=BalancedLoss"
    before, after = (score(paper.config, paper.checkpoint, tmp_path, *o) for o in ((), newer))
    assert confusions(before) == confusions(after)
    resuming = ["--resume", "--cfg-options", f"load_from={paper.checkpoint}", *newer]
    assert "fusion.type=DempsterFusion" in refusal("train", paper.config, *resuming)


@pytest.mark.parametrize("recipe", [ROBUST, SHARED], ids=["separate", "shared"])
@pytest.mark.parametrize("kind", ["EarlyFusion", "LateFusion"])
def test_a_robust_config_becomes_a_baseline_by_its_type_alone(kind, recipe):
    check_contract(build_model(**recipe | dict(type=kind)))


def test_sensor_dropout_zeroes_sensors_but_never_all():
    model = build_model(type="EarlyFusion", sensor_dropout=0.5)
    frames = model._with_dropout(model._split(torch.ones(4000, 5, 1, 1)))
    kept = torch.cat([x[:, :1].flatten(1) for x in frames.pixels.values()], dim=1)
    assert kept.sum(1).min() == 1 and kept.mean().item() == pytest.approx(0.5 + 1 / 24, abs=0.02)


def test_baselines_train_once_and_the_report_marks_what_loses(data, tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(experiment, "_run", lambda words, *_: commands.append(ecolaf(*words)))
    config = write_config(tmp_path / "config.py", data, SENSORS[:2], epochs=1, **SHARED)
    views = "--cfg-options", "train_dataloader.dataset.views=1"
    for _ in range(2):
        ecolaf("baselines", config, "--out", "out", *views)
    assert len(commands) == 2 * 5
    assert list(read_report(Path("out/depth_alone"))["failures"]["zeroed"]["subsets"]) == ["depth"]

    scores = dict(model=(50, 30, 45), rgb_alone=(49,), depth_alone=(31,))
    for name, values in (dict(early_fusion=(0, 0, 46), late_fusion=(0, 0, 0)) | scores).items():
        report = read_report(Path("out", name))
        for entry, value in zip(
            report["failures"]["zeroed"]["subsets"].values(), values, strict=True
        ):
            entry["mIoU"] = value
        Path("out", name, "robustness.json").write_text(json.dumps(report))
    ecolaf("baselines", config, "--out", "out", *views)
    table = Path("out/report.md").read_text().split("## mIoU")[1].splitlines()[4:7]
    assert [row.split("|")[2].strip() for row in table] == ["50.00", "† 30.00", "†‡ 45.00"]
