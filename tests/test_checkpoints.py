"""What a checkpoint may do to a machine, and what it must agree with."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.compat.checkpoints import read_checkpoint
from mmseg_ecolaf.errors import InputError

from mmseg.apis import init_model

from helpers import BACKBONE, HEAD, altered, build_model, refusal, train

TIMM = dict(type="TIMMBackbone", model_name="test_resnet", out_indices=(0, 1))


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


def described(checkpoint, change):
    return altered(checkpoint, lambda stored: change(stored["meta"]["ecolaf"]))


def test_pickled_objects_and_config_text_do_not_run(paper):
    pickled = altered(paper.checkpoint, lambda stored: stored["meta"].update(extra=Payload()))
    assert "would run code" in refusal("test", paper.config, pickled)
    text = "open('ran', 'w')"
    scripted = altered(
        paper.checkpoint, lambda stored: stored["meta"].update(config=text, cfg=text)
    )
    SensorInferencer(scripted)
    options = [f"load_from={scripted}", "train_cfg.max_epochs=7"]
    train(paper.config, Path("resumed"), *options, flags=["--resume"])
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "part",
    [
        dict(type="io.open", file="ran", mode="w"),
        dict(type="mmpretrain.HuggingFaceClassifier"),
        dict(type="CrossEntropyLoss", class_weight="weights.pkl"),
        dict(type="VPD", class_embed_path="weights"),
        dict(type="FPN", _scope_="this"),
        dict(TIMM, norm_layer="this"),
        dict(TIMM, model_name="hf-hub:someone/model"),
        [("type", "this")],
        dict(cache=dict(type="io.open", file="ran", mode="w")),
        dict(units=dict(model_name="local-dir:models")),
    ],
)
def test_a_description_cannot_name_a_module_file_or_address(paper, part):
    with pytest.raises(InputError, match="not registered or not safe"):
        SensorInferencer(described(paper.checkpoint, lambda d: d["model"].update(neck=part)))
    assert not Path("ran").exists()


def test_a_description_cannot_add_an_entry_or_a_step_that_reads_files(paper):
    opener = dict(type="tarfile.open", name="ran", mode="w")
    with pytest.raises(InputError, match="entry 'visualizer'"):
        SensorInferencer(described(paper.checkpoint, lambda d: d.update(visualizer=opener)))
    step = dict(type="LoadImageFromFile")
    with pytest.raises(InputError, match="not safe"):
        SensorInferencer(described(paper.checkpoint, lambda d: d["pipeline"].append(step)))
    assert not Path("ran").exists()


def test_a_model_that_trained_with_synchronised_batch_norm_loads(paper):
    def synchronise(description):
        description["model"]["backbone"]["norm_cfg"] = dict(type="SyncBN")

    model = SensorInferencer(described(paper.checkpoint, synchronise)).model
    assert isinstance(model.experts["rgb"].backbone.norm1, torch.nn.modules.batchnorm._BatchNorm)


def test_what_only_training_reads_is_dropped_on_loading_too(paper):
    loss = dict(type="CrossEntropyLoss", class_weight="absent.pkl")
    odd = described(paper.checkpoint, lambda d: d["model"]["decode_head"].update(loss_decode=loss))
    assert "loss_decode" not in SensorInferencer(odd).cfg.model.decode_head


@pytest.mark.parametrize("pretrained", [{}, dict(pretrained=False), dict(pretrained=True)])
def test_timm_downloads_nothing_from_scratch(offline, pretrained):
    head = dict(HEAD, in_channels=[32, 32], num_classes=3)
    model = build_model(backbone={**TIMM, **pretrained}, decode_head=head, from_scratch=True)
    assert not model.experts["rgb"].backbone.is_init


def from_file(source):
    init_cfg = dict(type="Pretrained", checkpoint=str(source))
    model = build_model(backbone=dict(BACKBONE, init_cfg=init_cfg))
    model.init_weights()
    return model.experts["rgb"].backbone


def test_pretrained_weights_of_another_network_stop_the_run():
    weights = build_model().experts["rgb"].backbone.state_dict()
    save_file({f"encoder.{key}": value for key, value in weights.items()}, "other.safetensors")
    with pytest.raises(InputError, match=r"only 0% of the weights of ResNet.*'encoder\."):
        from_file("other.safetensors")
    save_file({k: v for k, v in weights.items() if ".1." not in k}, "shallow.safetensors")
    with pytest.raises(InputError, match=r"only 5\d% of the weights"):
        from_file("shallow.safetensors")


@pytest.mark.parametrize("name", ["resnet-0123abcd.pth", "weights.pth"])
def test_weights_in_torchs_cache_serve_an_offline_node(offline, monkeypatch, tmp_path, name):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    url = f"http://127.0.0.1/{name}"
    with pytest.raises(InputError, match=r"Could not download.*another machine"):
        from_file(url)
    weights = build_model().experts["nir"].backbone.state_dict()
    torch.save(weights, tmp_path / "hub" / "checkpoints" / name)
    assert torch.equal(from_file(url).conv1.weight, weights["conv1.weight"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["test_dataloader.dataset.metainfo.classes=[box,floor,wall]"], "made for the classes"),
        (["model.modalities.1.mean=0.1"], "mean=(0.5,) for sensor 'depth'"),
        (["model.modalities.1.scale=100"], "scale=None for sensor 'depth'"),
        (["test_dataloader.dataset.modalities.2.nodata=0"], "test dataset has nodata=0"),
        (["model.fusion.discount=False"], "model.fusion.discount=True"),
        (["model.backbone.dilations=(1,2)"], "model.backbone.dilations=[1, 1]"),
        (["model.calibrate=True"], "checkpoint has none"),
    ],
)
def test_settings_that_differ_from_the_checkpoints_are_refused(paper, options, message):
    assert message in refusal("test", paper.config, paper.checkpoint, "--cfg-options", *options)


def test_the_hosts_init_model_refuses_other_statistics_too(paper):
    with pytest.raises(InputError, match="std="):
        init_model(str(paper.config), str(paper.checkpoint), "cpu", {"model.modalities.0.std": 1})


def test_a_newer_or_damaged_checkpoint_is_refused(paper):
    newer = described(paper.checkpoint, lambda d: d.update(version=6))
    assert "Upgrade" in refusal("test", paper.config, newer)
    Path("cut.pth").write_bytes(paper.checkpoint.read_bytes()[:999])
    assert "cut.pth is damaged" in refusal("test", paper.config, "cut.pth")


def test_a_prediction_that_is_not_finite_is_an_error(paper):
    def spoil(stored):
        stored["state_dict"]["experts.nir.backbone.conv1.weight"].fill_(torch.nan)

    assert "'test0' is not finite" in refusal(
        "test", paper.config, altered(paper.checkpoint, spoil)
    )


def test_a_checkpoint_records_units_training_frames_and_label_values(paper):
    description = read_checkpoint(paper.checkpoint)["meta"]["ecolaf"]
    assert description["version"] == 5 and len(set(description["trained_on"])) == 3 * 8
    assert description["labels"] == dict(values=[0, 1, 2], ignore=[255])
    units = description["units"]["depth"]
    assert (units["types"], units["range"], units["size"]) == (("uint8",), (0, 1), (40, 56))
