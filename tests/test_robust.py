from random import Random

import pytest
import torch
from torch.testing import assert_close
from torchmetrics.functional.classification import multiclass_calibration_error

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.engine.hooks.calibration import fit_calibrator
from mmseg_ecolaf.failures import Corrupter
from mmseg_ecolaf.models import Calibrator, Fused, ReadOut
from mmseg_ecolaf.models.robust.repair import Repairer
from mmseg_ecolaf.sensors.modality import Modalities

from helpers import ROBUST, SENSORS, build_model, random_batch, refusal, score, train, write_config


def test_corrupted_frames_never_reach_batch_norm():
    models = [build_model(**ROBUST | dict(health=None)), build_model(**ROBUST)]
    for model in models:
        model(*random_batch(count=8), mode="loss")
    statistics = [
        {k: v for k, v in m.experts.state_dict().items() if "running" in k} for m in models
    ]
    assert len(statistics[0]) > 60
    assert_close(*statistics)


@pytest.mark.parametrize("shape", [(32, 48), (45, 71)])
def test_a_repair_leaves_healthy_frames_alone_whatever_shares_their_batch(shape):
    torch.manual_seed(0)
    repairer, frames = Repairer(2, 4), torch.randn(2, 2, *shape)
    health = torch.ones(2, 1, shape[0] // 8, shape[1] // 8)
    health[1, :, :2] = 0
    mended, share = repairer(frames, health)
    assert torch.equal(mended[0], frames[0]) and share[0] == 0
    assert torch.equal(mended[1, :, -8:], frames[1, :, -8:])
    assert (mended[1, :, :8] != frames[1, :, :8]).all()
    for index in (slice(1), slice(1, 2)):
        assert_close(repairer(frames[index], health[index]), (mended[index], share[index]))


def test_a_repairer_recovers_a_noisy_scene_and_rates_noise_alone_low():
    def scenes():
        return torch.nn.functional.interpolate(torch.randn(8, 1, 3, 3), (32, 32), mode="bicubic")

    torch.manual_seed(0)
    repairer, corrupt, sensor = (
        Repairer(1, 8),
        Corrupter(["zeroed", "noise"], prob=1),
        Modalities(SENSORS)[2],
    )
    optimizer = torch.optim.Adam(repairer.parameters(), 5e-3)
    for _ in range(1000):
        frames = scenes()
        optimizer.zero_grad()
        repairer.loss(frames, *corrupt(sensor, frames), torch.ones_like(frames)).backward()
        optimizer.step()
    frames, noise, failed = scenes(), torch.randn(8, 1, 32, 32), torch.zeros(8, 1, 4, 4)
    mended, share = repairer(frames + noise, failed)
    assert (mended - frames).square().mean() < 0.2 * noise.square().mean()
    assert repairer(noise, failed)[1].mean() < 0.5 < share.mean()


@pytest.fixture(scope="module")
def gated(tmp_path_factory, data):
    """Two sensors, where conflict cannot pick the culprit; gates are added to finished experts."""
    folder = tmp_path_factory.mktemp("gated")
    config = write_config(folder / "paper.py", data, SENSORS[:2], epochs=20)
    before = train(config, folder / "paper")
    with_gates = write_config(folder / "gated.py", data, SENSORS[:2], epochs=100, **ROBUST)
    options = [
        f"load_from={before}",
        "model.freeze_experts=True",
        "default_hooks.checkpoint.interval=100",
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


def test_ignorance_is_near_one_where_no_sensor_is_healthy(gated, data):
    inferencer = SensorInferencer(gated[3])
    dead = inferencer(
        {s["name"]: 0.002 * torch.rand(40, 56, s["channels"]).numpy() for s in SENSORS[:2]}
    )
    live = inferencer({name: data / name / "test0.png" for name in ("rgb", "depth")})
    assert dead["ignorance"].mean() > 0.9 and dead["uncertainty"].mean() > 0.9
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
    calibrator = Calibrator(2, 1e-3)
    fit_calibrator(calibrator, [t[:48] for t in (mass, 0 * trust, trust, label)], Random(0), 200)
    fused = Fused(mass[48:], 0 * trust[48:], trust[48:], trust[48:], None)
    errors = [
        multiclass_calibration_error(maps["probabilities"], label[48:, 0], 4)
        for maps in (stage(fused, lambda x: x, True) for stage in (ReadOut(2, 1e-3), calibrator))
    ]
    assert errors[0] > 0.15 and errors[1] < 0.03
    wrong = (logits[48:].argmax(1) != label[48:, 0]).float().mean().item()
    assert calibrator.final_mass(fused)[:, -1].mean().item() == pytest.approx(wrong, abs=0.03)
