from collections import Counter

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner
from PIL import Image
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from torchmetrics.functional.classification import multiclass_calibration_error

from mmseg_ecolaf.apis import SensorInferencer, load_model
from mmseg_ecolaf.compat.precision import half_is_fast
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.evaluation import SensorIoUMetric, sweep
from mmseg_ecolaf.evaluation.plan import plan
from mmseg_ecolaf.evaluation.tally import confusion_matrix, mean_iou
from mmseg_ecolaf.failures import Failure, FailureContext, Scenario, register_failure
from mmseg_ecolaf.models import SeparateExperts
from mmseg_ecolaf.models.utils.cache import AnswerCache
from mmseg_ecolaf.sensors.modality import Modalities, Modality

from mmseg.evaluation import IoUMetric

from helpers import build_dataset, confusions, read_report, refusal, score, train, write_config

NAMES = ["rgb", "depth", "nir"]
SLIDE = [
    "model.test_cfg.mode=slide",
    "model.test_cfg.crop_size=(32,32)",
    "model.test_cfg.stride=(24,24)",
]
MODES = {"whole": ([], []), "slide": (SLIDE, []), "tta": ([], ["--tta"])}
EVERY_FAILURE = (
    "zeroed,removed,black,saturated,noise,salt_pepper,blur,region,misaligned,frozen,rmm,nm,"
    "holes,lagging"
)


def sweeping(failures):
    return f"default_hooks.robustness.failures=[{failures}]"


@pytest.mark.parametrize("mode", MODES)
def test_each_subset_equals_a_separate_run(paper, tmp_path, mode):
    options, flags = MODES[mode]
    run = (paper.config, paper.checkpoint, tmp_path, *options, "test_dataloader.dataset.indices=2")
    swept = confusions(score(*run, sweeping("zeroed,removed,noise"), flags=flags))
    assert len(swept) == 21 and len(set(map(str, swept.values()))) > 10
    for (failure, subset), expected in swept.items():
        dropped = [name for name in NAMES if name not in subset.split("+")]
        if subset in ("depth", "rgb+nir") or (dropped and (failure, mode) == ("zeroed", "whole")):
            drop = f"model.test_cfg.drop_modalities=[{','.join(dropped)}]"
            alone = score(*run, drop, f"model.test_cfg.failure={failure}", flags=flags)
            assert confusions(alone) == {(failure, subset): expected}


def test_batch_size_changes_no_score_under_any_failure(robust, tmp_path):
    run = (robust.config, robust.checkpoint, tmp_path, sweeping(EVERY_FAILURE))
    single, batched = score(*run), score(*run, "test_dataloader.batch_size=3")
    assert confusions(single) == confusions(batched)
    assert list(single["failures"]["nm"]["subsets"]) == ["none"]
    assert confusions(score(*run, "model.test_cfg.failure_seed=1")) != confusions(single)


@pytest.mark.parametrize("recipe", ["paper", "robust"])
def test_each_expert_runs_once_for_each_distinct_input(recipe, request, tmp_path, monkeypatch):
    run, calls, features = request.getfixturevalue(recipe), Counter(), SeparateExperts.features
    monkeypatch.setattr(
        SeparateExperts, "features", lambda m, x: calls.update([*x]) or features(m, x)
    )
    score(run.config, run.checkpoint, tmp_path, sweeping("zeroed,removed,noise"))
    # Live, noisy and zeroed; but the robust recipe runs no expert on a blank frame.
    assert calls == dict.fromkeys(NAMES, 5 + 5 + (recipe == "paper"))


def test_the_sweep_needs_no_runner_and_leaves_the_model_as_it_was(robust, tmp_path):
    model, dataset = (
        load_model(robust.checkpoint)[0],
        build_dataset(robust.data, ann_file="test.txt"),
    )
    loader = torch.utils.data.DataLoader(dataset, 2, collate_fn=pseudo_collate)
    before = dict(vars(model)), dict(model.test_cfg)
    swept = confusions(dict(failures=sweep(model, loader, ["zeroed", "frozen"])))
    expected = confusions(
        score(robust.config, robust.checkpoint, tmp_path, sweeping("zeroed,frozen"))
    )
    assert list(swept) == list(expected) and before == (vars(model), model.test_cfg)
    np.testing.assert_allclose([*swept.values()], [*expected.values()], atol=2)  # batch norm folds


@pytest.mark.parametrize("seed", range(3))
def test_the_cache_never_serves_another_frames_answer(seed):
    def total(pixels):
        calls.extend(pixels)
        return {name: frames.sum((1, 2, 3)) for name, frames in pixels.items()}

    torch.manual_seed(seed)
    cache, calls = AnswerCache(), []
    for step in range(40):  # Freed tensors come back at the same address, and differ in one pixel.
        frames = torch.zeros(2, 1, 16, 16)
        frames[1, 0, 3, 5] = float(torch.randint(4, ()))
        assert torch.equal(cache.by_sensor(total, {"s": frames})["s"], frames.sum((1, 2, 3)))
        if step == 19:
            cache.next_batch()
    assert len(calls) <= 8


def test_half_precision_tests_and_predicts_nearly_the_same(robust, tmp_path):
    run = (robust.config, robust.checkpoint, tmp_path, "test_dataloader.dataset.indices=1")
    full, half = (score(*run, f"test_cfg.fp16={on}")["failures"]["zeroed"] for on in (False, True))
    assert half["mean"] == pytest.approx(full["mean"], abs=1)
    assert (half != full) == half_is_fast("cpu")
    frames = {name: robust.data / name / "test0.png" for name in NAMES}
    full, half = (SensorInferencer(robust.checkpoint, amp=on)(frames) for on in (False, True))
    assert half["probabilities"].dtype == np.float32
    error = np.abs(half["probabilities"] - full["probabilities"]).mean()
    assert error < 0.01 and (error > 0) == half_is_fast("cpu")


def test_validation_sweeps_with_the_current_weights_and_can_pick_the_best(data, tmp_path):
    config = write_config(tmp_path / "config.py", data, epochs=3)
    options = [
        "default_hooks.robustness.validate=True",
        "default_hooks.checkpoint.save_best=zeroed/mean",
    ]
    checkpoint = train(config, tmp_path, "train_cfg.val_interval=1", *options)
    scalars = [
        line
        for line in next(tmp_path.glob("*/vis_data/scalars.json")).open()
        if "val/zeroed/mean" in line
    ]
    report = score(config, checkpoint, tmp_path, "test_dataloader.dataset.ann_file=val.txt")
    assert (
        len(scalars) == 3
        and f'"val/zeroed/mean": {report["failures"]["zeroed"]["mean"]}' in scalars[-1]
    )
    assert list(tmp_path.glob("best_zeroed_mean_*.pth"))


@pytest.mark.parametrize("mode", MODES)
def test_uncertainty_scores_match_independent_libraries(robust, tmp_path, mode):
    options, flags = MODES[mode]
    report = score(
        robust.config, robust.checkpoint, tmp_path, *options, sweeping("zeroed"), flags=flags
    )
    ours = report["failures"]["zeroed"]["subsets"]["rgb+depth+nir"]

    # The views are averaged here, from a model that knows nothing of TTA or of the sweep.
    config = Config.fromfile(next(tmp_path.glob("*/vis_data/config.py")))
    config.model = config.model.get("module", config.model)
    runner = Runner.from_cfg(config)
    runner.load_or_resume()
    columns = []
    for batch in runner.test_dataloader:
        views = [{k: v[i] for k, v in batch.items()} for i in range(6)] if flags else [batch]
        with torch.no_grad():
            samples = [runner.model.eval().test_step(view)[0] for view in views]
        planes = [
            torch.cat([s.seg_logits.data.exp(), s.ignorance.data, s.conflict.data.mean(0, True)])
            for s in samples
        ]
        columns.append(
            torch.cat([sum(planes) / len(planes), samples[0].gt_sem_seg.data]).flatten(1)
        )
    table = torch.cat(columns, dim=1).T.double()
    table = table[table[:, 5] != 255]
    p, label = table[:, :3] / table[:, :3].sum(1, True), table[:, 5].long()
    wrong = p.argmax(1) != label
    assert ours["nll"] == pytest.approx(log_loss(label, p), rel=1e-4)
    assert ours["brier"] == pytest.approx(brier_score_loss(label, p), rel=1e-4)
    assert ours["ece"] == pytest.approx(multiclass_calibration_error(p, label, 3).item(), abs=1e-3)
    signals = {"top_probability": -p.amax(1), "ignorance": table[:, 3], "conflict": table[:, 4]}
    for name, signal in signals.items():
        assert ours["auroc"][name] == pytest.approx(roc_auc_score(wrong, signal), abs=2e-3)


@pytest.mark.parametrize("absent", [None, 0])
def test_iou_equals_the_stock_metric(absent):
    torch.manual_seed(0)
    predicted, label = torch.randint(4, (2, 3, 1, 20, 30))
    label[..., :4] = 255
    samples = [
        dict(pred_sem_seg=dict(data=p), gt_sem_seg=dict(data=y))
        for p, y in zip(predicted, label, strict=True)
    ]
    results = []
    for metric in (IoUMetric(nan_to_num=absent), SensorIoUMetric(nan_to_num=absent)):
        metric.dataset_meta = dict(classes=list("abcdef"))
        metric.process({}, samples)
        results.append(metric.evaluate(3))
    assert results[1] == pytest.approx(results[0])
    assert mean_iou(confusion_matrix(predicted, label, 6), absent) == pytest.approx(
        results[0]["mIoU"], abs=0.005
    )


def test_out_and_show_dir_hold_the_plain_run(paper, tmp_path):
    flags = ["--out", tmp_path / "out", "--show-dir", tmp_path / "show", "--tta"]
    report = score(paper.config, paper.checkpoint, tmp_path, flags=flags)
    pairs = [
        (tmp_path / "out" / f"test{i}.png", paper.data / "labels" / f"test{i}.png")
        for i in range(5)
    ]
    predicted, label = torch.from_numpy(
        np.array([[*map(Image.open, pair)] for pair in pairs])
    ).unbind(1)
    assert (
        confusion_matrix(predicted, label, 3).tolist()
        == confusions(report)["zeroed", "rgb+depth+nir"]
    )
    assert len(list((tmp_path / "show").rglob("*_test?_0.png"))) == 5


@pytest.mark.parametrize("kind", ["EarlyFusion", "LateFusion"])
def test_baselines_go_through_the_same_hook(data, tmp_path, kind):
    config = write_config(tmp_path / "config.py", data, epochs=3, type=kind)
    checkpoint = train(config, tmp_path)
    swept = confusions(score(config, checkpoint, tmp_path))
    alone = score(
        config,
        checkpoint,
        tmp_path,
        "model.test_cfg.drop_modalities=rgb",
        flags=["--show-dir", "show"],
    )
    assert confusions(alone) == {("zeroed", "depth+nir"): swept["zeroed", "depth+nir"]}


@register_failure("inverted")
def inverted(frame, severity, context):
    return -severity * frame


def test_users_can_register_a_failure(paper, tmp_path):
    score(paper.config, paper.checkpoint, tmp_path, sweeping("inverted:0.5"))
    subsets = read_report(tmp_path)["failures"]["inverted:0.5"]["subsets"]
    assert subsets["nir"]["mIoU"] < subsets["rgb+depth+nir"]["mIoU"]


@pytest.mark.parametrize("failure", ["melted", "noise:-1", "noise:much", "rmm:1.5", "nm:2.5"])
def test_a_bad_failure_is_refused_before_any_data_is_read(paper, failure):
    message = refusal(
        "test", paper.config, paper.checkpoint, "--cfg-options", sweeping(failure),
        "test_dataloader.dataset.data_root=nowhere",
    )  # fmt: skip
    assert f"'{failure}'" in message


def test_nine_sensors_need_a_list_of_subsets():
    sensors = Modalities([dict(name=f"s{i}", channels=1) for i in range(9)])
    zeroed = Failure.parse("zeroed")
    with pytest.raises(InputError, match="511 subsets"):
        plan(sensors, Scenario(zeroed), [zeroed], None)
    assert (
        plan(sensors, Scenario(zeroed), [zeroed], ["s3+s1"])[zeroed][0].subset(sensors) == "s1+s3"
    )


def failed(text, kind="plain"):
    frame = torch.rand(2, 200, 200, generator=torch.Generator().manual_seed(0)) + 1
    sensor = Modality("s", 2, kind, mean=(0.5,), std=(0.25,))
    return frame, Failure.parse(text).apply(frame, FailureContext(sensor, "seed"))


def test_failures_have_their_stated_strength():
    assert (failed("black")[1] == -2).all() and (failed("saturated")[1] == 2).all()
    assert (failed("rmm:0.25")[1] == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert (failed("region:0.3")[1] == -2).float().mean() == pytest.approx(0.3)
    assert torch.sub(*failed("noise:0.5")).std() == pytest.approx(0.5, abs=0.01)
    frame, event = failed("nm:3", "event")
    assert (event == frame).float().mean() == pytest.approx(0.8, abs=0.01)
    assert (event == frame.max()).float().mean() == pytest.approx(0.1, abs=0.01)
    assert (failed("nm:3")[1] - event).std() == pytest.approx(0.5, abs=0.01)
    assert (event[0] == frame[0]).ne(event[1] == frame[1]).float().mean() == pytest.approx(
        2 * 0.2 * 0.8, abs=0.01
    )  # each channel is drawn on its own
