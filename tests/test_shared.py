"""One frozen backbone for every sensor, and the cache of its features."""

import errno
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.deploy import OnnxInferencer
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.models import TimmBackbone
from mmseg_ecolaf.models.experts.feature_cache import FeatureCache
from mmseg_ecolaf.models.experts.shared_backbone import SharedBackbone
from mmseg_ecolaf.models.utils.folding import fold_batch_norm
from mmseg_ecolaf.models.utils.linear import use_onednn_for_linear_layers

from helpers import (
    BACKBONE,
    HEAD,
    SENSORS,
    SHARED,
    build_dataset,
    build_model,
    check_contract,
    check_onnx,
    confusions,
    ecolaf,
    score,
    train,
    write_config,
)

VIEWS = "train_dataloader.dataset.views=2"
BACKBONES = {
    "timm transformer": SHARED["backbone"],
    "timm convnet": dict(
        type="TimmBackbone", model_name="test_resnet", out_indices=[1, 2], pretrained=False
    ),
    "mmseg convnet": BACKBONE,
    "mmseg transformer": dict(type="MixVisionTransformer", embed_dims=4, num_layers=[1] * 4),
    "mmpretrain": dict(
        type="mmpretrain.VisionTransformer", img_size=32, patch_size=8, out_type="featmap",
        arch=dict(embed_dims=8, num_layers=1, num_heads=1, feedforward_channels=8),
    ),
}  # fmt: skip


def shared_model(sensors=SENSORS, backbone=SHARED["backbone"], **experts):
    settings = dict(backbone=backbone, experts=dict(type="SharedExperts", **experts))
    return build_model(sensors, **SHARED | settings)


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("name", BACKBONES)
def test_any_backbone_is_shared_frozen_and_adaptable(name, rank):
    sensors = [dict(name="rgb", channels=3), dict(name="bands", channels=5)]
    model = shared_model(sensors, BACKBONES[name], adapter_rank=rank, input_size=dict(rgb=1.3))
    model.init_weights()
    before = {k: v.clone() for k, v in model.experts.shared.backbone.state_dict().items()}
    check_contract(model, 8)
    assert_close(model.experts.shared.backbone.state_dict(), before)
    assert all(p.grad is None for p in model.experts.shared.backbone.parameters())


@pytest.mark.parametrize("name", ["timm transformer", "mmseg convnet"])
@torch.no_grad()
def test_an_adapter_changes_only_its_own_sensor_also_after_folding(name):
    model = shared_model(backbone=BACKBONES[name], adapter_rank=2).eval()
    pixels = {sensor["name"]: torch.randn(1, sensor["channels"], 32, 32) for sensor in SENSORS}
    before = model.experts(pixels)
    for up in model.experts.shared.adapters["depth"].up:
        up.normal_()
    after = model.experts(pixels)
    assert [torch.equal(after[n], before[n]) for n in pixels] == [True, False, True]
    fold_batch_norm(model)
    assert_close(model.experts(pixels), after, atol=1e-4, rtol=0)


@torch.no_grad()
def test_present_sensors_run_as_one_batch_and_stay_independent():
    model, batches = shared_model().eval(), []
    model.experts.shared.backbone.register_forward_hook(lambda m, x, y: batches.append(x[0].shape))
    pixels = {sensor["name"]: torch.randn(2, sensor["channels"], 45, 71) for sensor in SENSORS}
    together = model.experts(pixels)
    assert_close(model.experts({"nir": pixels["nir"]})["nir"], together["nir"])
    assert batches == [(6, 3, 48, 64), (2, 3, 48, 64)]  # whole patches of 16


def test_a_stock_head_works_on_the_shared_backbone():
    head = dict(HEAD, num_classes=3)
    check_contract(build_model(**SHARED | dict(backbone=BACKBONE, decode_head=head)))


def test_weights_come_from_a_file_and_a_failed_download_names_that_remedy(offline):
    source = TimmBackbone("test_vit", [0], pretrained=False)
    save_file(source.network.state_dict(), "model.safetensors")
    backbone = TimmBackbone("test_vit", [0], checkpoint_path="model.safetensors")
    backbone.init_weights()
    assert_close(backbone.state_dict(), source.state_dict())
    with pytest.raises(InputError, match=r"timm/test_vit.*checkpoint_path=model\.safetensors"):
        TimmBackbone("test_vit", [0]).init_weights()
    with pytest.raises(InputError, match=r"model\.safetensors holds only"):
        TimmBackbone("test_resnet", [0], checkpoint_path="model.safetensors").init_weights()


def test_dinov2_downloads_and_matches_timms_own_features():
    timm, backbone = pytest.importorskip("timm"), TimmBackbone().eval()
    try:
        backbone.init_weights()
    except InputError:
        pytest.skip("needs to download DINOv2-S")
    frame = torch.randn(1, 3, 28, 42)
    reference = timm.create_model(backbone.create.args[0], pretrained=True, dynamic_img_size=True)
    expected = reference.eval().forward_features(frame)[:, 1:]
    assert_close(backbone(frame)[-1].flatten(2).transpose(1, 2), expected)


@pytest.fixture(scope="module")
def shared(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("shared")
    experts = dict(type="SharedExperts", input_size=dict(rgb=1.5), adapter_rank=dict(depth=2))
    config = write_config(folder / "config.py", data, SENSORS[:2], **SHARED | dict(experts=experts))
    cache = f"default_hooks.feature_cache.folder={folder}/cache"
    return SimpleNamespace(config=config, checkpoint=train(config, folder, VIEWS, cache))


def test_the_checkpoint_holds_one_backbone_and_needs_no_network(shared, data, tmp_path, offline):
    keys = read_checkpoint(shared.checkpoint)["state_dict"]
    assert sum(key.endswith("pos_embed") for key in keys) == 1
    assert SensorInferencer(shared.checkpoint)(dict(depth=data / "depth/test0.png"))
    windows = ["mode=slide", "crop_size=(32,32)", "stride=(24,24)"]
    options = ["model.backbone.pretrained=True", *(f"model.test_cfg.{o}" for o in windows)]
    report = score(shared.config, shared.checkpoint, tmp_path, *options, flags=["--tta"])
    assert report["inference"] == "slide, TTA" and len(confusions(report)) == 6


def test_int8_quantises_a_shared_transformer_and_fuses_its_attention(data, tmp_path):
    path = train(
        write_config(tmp_path / "config.py", data, SENSORS[:1], **SHARED | dict(health=None)),
        tmp_path,
    )
    ecolaf("export", path, "--out", "low.onnx", "--int8", f"rgb={data / 'rgb'}")
    assert all(
        name in Path("low.onnx").read_bytes() for name in (b"MatMulInteger", b"MultiHeadAttention")
    )
    ours, theirs = (
        own(data / "rgb/test0.png") for own in (OnnxInferencer("low.onnx"), SensorInferencer(path))
    )
    np.testing.assert_allclose(ours["probabilities"], theirs["probabilities"], atol=0.05)


def test_onnx_agrees_with_a_shared_backbone_and_adapters(shared):
    check_onnx(shared.checkpoint, (45, 71))


def test_the_cache_changes_only_the_work(data, tmp_path, monkeypatch):
    frames, compute = Counter(), SharedBackbone._compute

    def counted(self, pixels):
        frames.update({name: len(x) for name, x in pixels.items() if self.training})
        return compute(self, pixels)

    monkeypatch.setattr(SharedBackbone, "_compute", counted)
    plain = SHARED | dict(calibrate=False, health=None)
    config = write_config(tmp_path / "config.py", data, SENSORS[:2], epochs=3, **plain)

    def run(*options):
        frames.clear()
        weights = read_checkpoint(train(config, tmp_path / "run", VIEWS, *options))["state_dict"]
        return weights, frames["rgb"]

    expected, computed = run("default_hooks.feature_cache.enable=False")
    assert computed == 3 * 8 and not Path("work_dirs/feature_cache").exists()
    for work in (2 * 8, 0):  # each view of each frame, and then nothing
        weights, computed = run()
        assert_close(weights, expected, atol=1e-3, rtol=0)
        assert computed == work
    for path in Path("work_dirs/feature_cache").iterdir():
        content = bytearray(path.read_bytes())
        content[-9] ^= 64
        path.write_bytes(content)
    assert run()[1] == 2 * 8
    assert run("randomness.seed=1")[1] == 2 * 8  # other random weights
    assert run("model.experts.input_size=1.5")[1] == 2 * 8


def test_the_cache_is_bounded_and_survives_a_full_disk(monkeypatch):
    def size():
        return sum(path.stat().st_size for path in Path("cache").iterdir())

    frames, maps = torch.randn(9, 1, 4, 4), [torch.randn(8, 5, 6)]
    old = FeatureCache("cache", 5000, "old")
    for frame in frames:
        old.put(old.key(frame, None), maps)
    assert 4000 < size() <= 5000 and old.full
    assert_close(old.get(old.key(frames[0], None)), maps)
    new = FeatureCache("cache", 5000, "new")
    key = new.key(frames[0], None)
    assert new.get(key) is None
    new.put(key, maps)
    assert size() <= 5000 and new.get(key) is not None

    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    new.put(other := new.key(frames[1], None), maps)
    assert new.get(other) is None and new.full


def test_a_frame_has_only_its_views_and_half_are_mirrored(data):
    crop = dict(type="LoadRandomCrop", crop_size=(16, 16))
    pipeline = [crop, dict(type="RandomFlip", prob=0.5), dict(type="PackSensors")]
    dataset = build_dataset(data, pipeline=pipeline, views=4)
    np.random.seed(0)
    drawn = [dataset[0] for _ in range(40)]
    flips = {item["inputs"].numpy().tobytes(): item["data_samples"].flip for item in drawn}
    assert sorted(flips.values()) == [False, False, True, True]


@torch.no_grad()
def test_linear_layers_give_the_same_values_as_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    layer, tokens = torch.nn.Linear(24, 40), torch.randn(3, 5, 24, 7).transpose(2, 3)
    expected = layer(tokens)
    use_onednn_for_linear_layers(layer)
    monkeypatch.setattr(torch.nn.functional, "linear", None)
    assert_close(layer(tokens), expected)
