"""One learnt rule of trust, the damaged views that it learns from, and the calibrator."""

from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchmetrics.functional.classification import multiclass_calibration_error

from mmseg_ecolaf import belief
from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.failures import Corrupter
from mmseg_ecolaf.models import Calibrator, Fused, ReadOut, SeparateExperts
from mmseg_ecolaf.models.check.base import Findings
from mmseg_ecolaf.models.experts.shared_backbone import SharedBackbone
from mmseg_ecolaf.models.fusion.trust import TrustRule
from mmseg_ecolaf.sensors import Frames, Modalities

from helpers import ROBUST, SENSORS, SHARED, random_batch, refusal, score, train, write_config


@pytest.mark.parametrize("seed", range(4))
def test_weakened_parts_combine_to_the_whole_by_dempsters_rule(seed):
    torch.manual_seed(seed)
    mass, trust = torch.randn(2, 5, 7).double().softmax(1), torch.rand(2, 1, 7).double()
    assert_close(belief.dempster([belief.weaken(mass, t) for t in (trust, 1 - trust)]), mass)
    assert_close(belief.weaken(mass, 0 * trust), belief.vacuous_like(mass))
    assert torch.autograd.gradcheck(belief.weaken, (mass.requires_grad_(), trust.requires_grad_()))


def test_slightly_less_trust_leaves_a_sure_expert_ahead_where_a_discount_would_not():
    masses = [torch.tensor([[0.9999, 0, 0.0001]]), torch.tensor([[0, 0.99, 0.01]])]
    options = dict(discount=False, trust=torch.tensor([[0.95, 1]]))
    assert belief.fuse(masses, **options).mass.argmax() == 1
    # Odds of 10,000 to the power 0.95, less 1, against odds of 99.
    expected = torch.tensor([[6308.6, 99, 1]]) / 6408.6
    assert_close(belief.fuse(masses, gradual=True, **options).mass, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_whatever_it_learnt_an_intact_sensor_has_full_trust_and_an_absent_one_none(seed):
    torch.manual_seed(seed)
    rule, intact = TrustRule("abc"), torch.rand(2, 3, 4, 5)
    for parameter in rule.parameters():
        torch.nn.init.normal_(parameter)
    intact[:, 0], present = 1, torch.tensor([1.0, 1, 0]).view(1, 3, 1, 1)
    logits = {name: torch.randn(2, 6, 8, 10) for name in "ab"}
    trust = rule(Findings(intact, intact, torch.rand(2, 3, 1, 1)), present, logits)
    assert (trust[:, 0] == 1).all() and (trust[:, 2] == 0).all()
    assert ((trust[:, 1] > 0) & (trust[:, 1] <= 1)).all()


def test_a_damaged_sensor_is_used_as_far_as_it_helps(rig, tmp_path):
    curves = "default_hooks.robustness.curves=[noise,blur,region,covered,motion_blur]"
    points = score(rig.config, rig.checkpoint, tmp_path, curves)["curves"]
    best = [point for point in points if point["sensor"] == "nir"]
    assert len(best) == 15 and all(point["score"] > point["removed"] - 1 for point in best)
    assert np.mean([point["score"] - point["removed"] for point in best]) > 8
    assert np.mean([point["score"] - point["blind"] for point in best]) > 0


def test_a_dirty_lens_raises_an_alarm_and_still_labels_what_it_sees(rig):
    sample = {s["name"]: np.array(Image.open(rig.data / s["name"] / "test0.png")) for s in SENSORS}
    sample["nir"][:, :32] = 0
    nir = SensorInferencer(rig.checkpoint)(sample)["sensors"]["nir"]
    assert nir["health"].mean() < 0.8
    assert nir["reliability"][:, :24].mean() < 0.3 < 0.6 < nir["reliability"][:, 48:].mean()


@pytest.mark.parametrize("trouble", ["absent", "frozen", "dead"])
def test_an_expert_that_cannot_matter_does_not_run(rig, monkeypatch, trouble):
    calls, features = [], SeparateExperts.features
    monkeypatch.setattr(SeparateExperts, "features", lambda m, x: calls.extend(x) or features(m, x))
    sample = {s["name"]: rig.data / s["name"] / "test0.png" for s in SENSORS}
    frames = dict(frozen=rig.data / "depth/test1.png", dead=np.zeros((72, 96), np.uint8))
    result = SensorInferencer(rig.checkpoint)(sample | dict(depth=frames.get(trouble)))
    assert calls == ["rgb", "nir"]
    assert trouble == "absent" or (result["sensors"]["depth"]["predictions"] == 255).all()


def test_a_view_always_suffers_the_same_damage_and_other_samples_never_do():
    (inputs, samples), sensors = random_batch(count=8), Modalities(SENSORS)
    frames = Frames.split(inputs, samples, sensors)

    def damaged():
        return Corrupter(prob=1).damaged_views(frames, samples, sensors).stacked()

    assert not torch.equal(damaged(), damaged())
    for index, sample in enumerate(samples):
        sample.set_metainfo(dict(sample_id="frame", view=index))
    assert torch.equal(damaged(), damaged()) and (damaged() != inputs).flatten(1).any(1).all()


def test_the_cache_holds_the_damaged_views_before_the_first_step(data, tmp_path, monkeypatch):
    frames, compute = Counter(), SharedBackbone._compute

    def counted(self, pixels):
        frames[torch.is_grad_enabled()] += len(pixels.get("rgb", ())) * self.training
        return compute(self, pixels)

    monkeypatch.setattr(SharedBackbone, "_compute", counted)
    config = write_config(tmp_path / "config.py", data, SENSORS[:2], epochs=3, **SHARED)
    train(config, tmp_path, "train_dataloader.dataset.views=2")
    assert frames[True] == 0 and 2 * 8 < frames[False] <= 2 * 2 * 8


@pytest.fixture(scope="module")
def gated(tmp_path_factory, data):
    """Two sensors, where conflict cannot pick the culprit; gates are added to finished experts."""
    folder = tmp_path_factory.mktemp("gated")
    config = write_config(folder / "paper.py", data, SENSORS[:2], epochs=20)
    before = train(config, folder / "paper")
    with_gates = write_config(folder / "gated.py", data, SENSORS[:2], epochs=60, **ROBUST)
    options = [
        f"load_from={before}",
        "model.freeze_experts=True",
        "default_hooks.checkpoint.interval=60",
    ]
    return config, before, with_gates, train(with_gates, folder / "gated", *options)


def test_gates_fit_to_a_checkpoint_without_changing_its_experts(gated):
    before, after = (read_checkpoint(gated[i])["state_dict"] for i in (1, 3))
    for key, weights in before.items():  # the last layers gain corrections, which stay at zero
        own, *corrections = after[key].split(len(weights)) if weights.ndim else [after[key]]
        assert torch.equal(own, weights) and not any(part.any() for part in corrections)
    assert "checkpoint has none" in refusal("test", gated[2], gated[1])


def test_an_unannounced_failure_scores_as_removal_does(gated, tmp_path):
    sweep = "default_hooks.robustness.failures=[removed,black,noise,region]"
    paper, robust = (score(*pair, tmp_path, sweep)["failures"] for pair in (gated[:2], gated[2:]))
    assert paper["black"]["mean"] < 0.9 * paper["removed"]["mean"]
    for failure in ("black", "noise", "region"):
        assert robust[failure]["mean"] > 0.95 * robust["removed"]["mean"]
        assert robust[failure]["health_auroc"] > 0.9


def test_ignorance_is_high_where_no_sensor_is_healthy(gated, data):
    inferencer = SensorInferencer(gated[3])
    dead = inferencer(
        {s["name"]: 0.002 * torch.rand(40, 56, s["channels"]).numpy() for s in SENSORS[:2]}
    )
    live = inferencer({name: data / name / "test0.png" for name in ("rgb", "depth")})
    assert dead["ignorance"].mean() > 0.8 and dead["uncertainty"].mean() > 0.8
    assert live["uncertainty"].mean() < 0.4
    assert (
        dead["sensors"]["rgb"]["health"].mean()
        < 0.1
        < 0.8
        < live["sensors"]["rgb"]["health"].mean()
    )


def test_the_calibrator_makes_an_overconfident_fusion_honest():
    """Labels are drawn from known probabilities, and the fusion reports their cubes."""
    torch.manual_seed(0)
    logits = 1.5 * torch.randn(64, 4, 16, 16)
    label = torch.distributions.Categorical(logits=logits.permute(0, 2, 3, 1)).sample()[:, None]
    mass = torch.cat([(3 * logits).softmax(1), torch.zeros_like(logits[:, :1])], dim=1)
    trust = torch.ones(64, 2, 16, 16)
    calibrator, clues = (
        Calibrator(2, 1e-3),
        Calibrator.clues(Fused(mass, 0 * trust, trust, trust, None)),
    )
    calibrator.fit([t[:48] for t in (mass, clues, label)], 200)
    fused = Fused(mass[48:], 0 * trust[48:], trust[48:], trust[48:], None)
    errors = [
        multiclass_calibration_error(maps["probabilities"], label[48:, 0], 4)
        for maps in (stage(fused, lambda x: x, True) for stage in (ReadOut(2, 1e-3), calibrator))
    ]
    assert errors[0] > 0.15 and errors[1] < 0.03
    wrong = (logits[48:].argmax(1) != label[48:, 0]).float().mean().item()
    assert calibrator.final_mass(fused)[:, -1].mean().item() == pytest.approx(wrong, abs=0.03)


def test_padding_is_no_damage_in_training(rig):
    model, (inputs, samples) = SensorInferencer(rig.checkpoint).model.train(), random_batch()
    inputs[..., 16:] = 0
    samples[0].set_metainfo(dict(padding_size=(0, 32, 0, 0)))
    intact = model._training_trust(model._split(inputs), samples).findings.intact[..., 3:]
    assert intact[0].min() == 1 and intact[1].mean() < 0.1
