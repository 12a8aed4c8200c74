import pytest
import torch
from mmengine.config import Config
from mmengine.runner import CheckpointLoader
from safetensors.torch import load_file
from torch.testing import assert_close

from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.models import AverageFusion
from mmseg_ecolaf.models.utils.folding import fold_batch_norm
from mmseg_ecolaf.models.utils.maps import top_class, upsample

from mmseg.registry import MODELS

from helpers import BACKBONE, HEAD, ROBUST, SENSORS, build_model, check_contract, random_batch

RESNET18 = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors"
BN = dict(type="BN")
# Each backbone, and the channels of its last output.
BACKBONES = {
    "resnet": (BACKBONE, 16),
    "resnet_v1c": (dict(type="ResNetV1c", depth=50, stem_channels=8, base_channels=2), 64),
    "mit": (dict(type="MixVisionTransformer", embed_dims=4, num_layers=[1] * 4), 32),
    "swin": (
        dict(
            type="SwinTransformer", embed_dims=6, depths=[1] * 4, num_heads=[1] * 4,
            out_indices=(3,),
        ),
        48,
    ),
    "cgnet": (dict(type="CGNet", num_channels=(8, 32, 32), num_blocks=(1, 1)), 64),
    "unet": (
        dict(
            type="UNet", base_channels=4, num_stages=2, strides=(1, 1), enc_num_convs=(1, 1),
            dec_num_convs=(1,), downsamples=(True,), enc_dilations=(1, 1), dec_dilations=(1,),
        ),
        4,
    ),
    "convnext": (
        dict(
            type="mmpretrain.ConvNeXt", arch=dict(depths=[1] * 4, channels=[4, 8, 8, 16]),
            gap_before_final_norm=False,
        ),
        16,
    ),
}  # fmt: skip
ONE, BOTH = dict(in_channels=16), dict(in_channels=[8, 16], in_index=[0, 1])
HEADS = {
    "FCNHead": ONE,
    "PSPHead": ONE,
    "ASPPHead": ONE,
    "NLHead": ONE,
    "GCHead": ONE,
    "DepthwiseSeparableASPPHead": dict(ONE, c1_in_channels=8, c1_channels=4),
    "UPerHead": BOTH,
    "SegformerHead": BOTH,
    "FPNHead": dict(BOTH, feature_strides=[4, 8]),
}


def head(kind="FCNHead", **settings):
    return {**dict(type=kind, in_channels=16, channels=8, num_classes=3, norm_cfg=BN), **settings}


@pytest.mark.parametrize("name", BACKBONES)
def test_any_backbone_trains_predicts_and_folds(name):
    backbone, width = BACKBONES[name]
    sensors = [dict(name="rgb", channels=3), dict(name="bands", channels=5)]
    model = build_model(sensors, backbone=backbone, decode_head=head(in_channels=width), **ROBUST)
    check_contract(model, 8)
    inputs = random_batch(8, (64, 64))[0]
    with torch.no_grad():
        expected = model(inputs).exp()
        fold_batch_norm(model)
        assert_close(model(inputs).exp(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", HEADS)
def test_any_head_trains_and_predicts(kind):
    check_contract(build_model(decode_head=head(kind, **HEADS[kind])))


@pytest.mark.parametrize("kind", ["EarlyFusion", "LateFusion"])
def test_baselines_train_and_predict(kind):
    check_contract(build_model(type=kind))


@pytest.mark.parametrize(
    "segmentor",
    [
        dict(type="EncoderDecoder", decode_head=head("DAHead", pam_channels=4)),
        dict(
            type="CascadeEncoderDecoder",
            num_stages=2,
            decode_head=[head(), head("OCRHead", ocr_channels=4)],
            data_preprocessor=dict(type="SegDataPreProcessor", mean=[9] * 3, std=[9] * 3),
        ),
    ],
)
def test_any_stock_segmentor_takes_the_stacked_channels(segmentor):
    build_model()
    stock = dict(segmentor, backbone=BACKBONE)
    check_contract(MODELS.build(dict(type="StackedSegmentor", modalities=SENSORS, segmentor=stock)))


@pytest.mark.parametrize("kind", ["ECoLaF", "EarlyFusion", "LateFusion"])
@torch.no_grad()
def test_the_inherited_methods_agree_with_each_other(kind):
    model, (inputs, samples) = build_model(type=kind).eval(), random_batch()
    expected = torch.stack([s.seg_logits.data for s in model(inputs, samples, mode="predict")])
    assert_close(model.encode_decode(inputs, [s.metainfo for s in samples]), expected)
    assert_close(model.postprocess_result(model(inputs))[1].seg_logits.data, expected[1])
    widths = dict(ECoLaF=[8, 16] * 3, EarlyFusion=[8, 16], LateFusion=[3])[kind]
    assert [feature.shape[1] for feature in model.extract_feat(inputs)] == widths


def test_averaging_matches_a_worked_example():
    masses = [torch.tensor([[0.8, 0.0, 0.2]]), torch.tensor([[0.2, 0.6, 0.2]])]
    rule = AverageFusion(["a", "b"], 2)
    assert_close(rule.combine(masses, torch.tensor([[1.0, 0.5]])), torch.tensor([[0.6, 0.2, 0.2]]))
    assert_close(rule.combine(masses, torch.tensor([[0.5, 0.0]])), torch.tensor([[0.4, 0.0, 0.6]]))


def test_a_backbone_made_for_rgb_alone_refuses_a_wider_sensor():
    with pytest.raises(InputError, match="MobileNetV2 takes only 3 channels"):
        build_model([dict(name="bands", channels=5)], backbone=dict(type="MobileNetV2"))


def test_experts_may_differ_in_architecture_and_stride():
    overrides = dict(
        depth=dict(backbone=dict(strides=(2, 2))),
        nir=dict(
            backbone=dict(BACKBONES["mit"][0], _delete_=True),
            neck=dict(type="FPN", in_channels=[4, 8, 16, 32], out_channels=8, num_outs=4),
            decode_head=dict(in_channels=[8] * 4, in_index=[0, 1, 2, 3]),
        ),
    )
    model = build_model(overrides=overrides, auxiliary_head=head(in_channels=8, in_index=0))
    assert check_contract(model).conflict.data.shape == (3, 64, 64)
    assert type(model.experts["nir"].backbone).__name__ == "MixVisionTransformer"


@pytest.mark.parametrize(
    "test_cfg", [dict(mode="whole"), dict(mode="slide", crop_size=(32, 32), stride=(24, 24))]
)
def test_the_head_works_alone_in_a_stock_segmentor(test_cfg):
    build_model()
    evidential = dict(type="EvidentialHead", head=head())
    config = dict(
        type="EncoderDecoder", backbone=BACKBONE, decode_head=evidential, test_cfg=test_cfg
    )
    model = MODELS.build(Config(config)._cfg_dict)
    inputs, samples = random_batch(3, (64, 64))
    assert model(inputs, samples, mode="loss")["decode.loss_ce"].isfinite()
    assert model.decode_head.head.conv_seg.out_channels == 4
    assert model.eval()(inputs, samples, mode="predict")[0].seg_logits.data.shape == (3, 64, 64)


@pytest.mark.parametrize(
    "settings",
    [
        dict(loss_decode=dict(type="CrossEntropyLoss", loss_weight=0.4)),
        dict(loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=False)),
        dict(loss_decode=dict(type="CrossEntropyLoss", reduction="sum")),
        dict(sampler=dict(type="OHEMPixelSampler", thresh=0.3, min_kept=100)),
        dict(loss_decode=dict(type="LovaszLoss", reduction="none")),
        dict(loss_decode=dict(type="DiceLoss", use_sigmoid=False)),
    ],
)
def test_losses_equal_the_stock_ones_on_the_logits(settings):
    model = build_model(decode_head=head(**settings)).eval()
    inputs, samples = random_batch()
    stock = model.experts["rgb"].decode_head.head
    expected = stock.loss_by_feat(model(inputs), samples)
    del expected["acc_seg"]
    assert_close([*model(inputs, samples, mode="loss").values()], [*expected.values()])


def test_class_weights_act_as_in_torch():
    weights = [0.2, 1.0, 3.0]
    loss = dict(type="CrossEntropyLoss", class_weight=weights)
    model, (inputs, samples) = (
        build_model(decode_head=head(loss_decode=loss)).eval(),
        random_batch(),
    )
    label = torch.cat([sample.gt_sem_seg.data for sample in samples])
    expected = torch.nn.functional.nll_loss(
        model(inputs), label, torch.tensor(weights), ignore_index=255
    )
    assert_close(model(inputs, samples, mode="loss")["decode.loss_ce"], expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(decode_head=head(loss_decode=dict(type="FocalLoss"))), "softmax loss"),
        (dict(decode_head=head(loss_decode=dict(type="DiceLoss"))), "use_sigmoid=False"),
        (dict(decode_head=head("DAHead", pam_channels=4)), "its own way"),
        (dict(test_cfg=dict(drop_modalities="lidar")), "rgb, depth, nir"),
        (dict(test_cfg=dict(drop_modalities=["rgb", "depth", "nir"])), "leaves no sensor"),
        (dict(test_cfg=dict(failure="melted")), "Choose from: zeroed"),
        (dict(test_cfg=dict(drop_modality="rgb")), "drop_modalities"),
        (dict(overrides=dict(lidar={})), "no sensor 'lidar'"),
        (dict(fusion=dict(lamda=1)), "discount, lam, eps"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_remedy(changes, message):
    with pytest.raises(InputError, match=message):
        build_model(**changes)


def test_imagenet_weights_are_downloaded_once_and_reach_every_expert(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    try:
        weights = CheckpointLoader.load_checkpoint(RESNET18)
    except InputError:
        pytest.skip("needs to download timm/resnet18.a1_in1k")
    monkeypatch.setattr(torch.hub, "download_url_to_file", None)
    assert_close(weights, load_file(next(tmp_path.rglob("*.safetensors"))))
    init_cfg = dict(type="Pretrained", checkpoint=RESNET18)
    sensors = [dict(name=f"s{channels}", channels=channels) for channels in (1, 2, 3, 6)]
    parts = dict(
        backbone=dict(type="ResNet", depth=18, init_cfg=init_cfg), decode_head=head(in_channels=512)
    )
    model, scratch = build_model(sensors, **parts), build_model(sensors, **parts, from_scratch=True)
    model.init_weights()
    scratch.init_weights()
    for name, expert in model.experts.items():
        stem = weights["conv1.weight"]
        assert_close(
            expert.backbone.conv1.weight, stem.repeat(1, 2, 1, 1) / 2 if name == "s6" else stem
        )
        assert_close(expert.backbone.layer4[1].conv2.weight, weights["layer4.1.conv2.weight"])
    assert not torch.allclose(scratch.experts["s3"].backbone.conv1.weight, weights["conv1.weight"])


@torch.no_grad()
def test_dropping_equals_editing_the_input_or_the_model():
    model, inputs = build_model().eval(), random_batch()[0]
    for failure, level in (("zeroed", 0.0), ("black", -2.0)):
        model.test_cfg.update(drop_modalities=None)
        expected = model(inputs.index_fill(1, torch.tensor(3), level))
        model.test_cfg.update(drop_modalities="depth", failure=failure)
        assert_close(model(inputs), expected)

    smaller = build_model([SENSORS[0], SENSORS[2]]).eval()
    smaller.load_state_dict({k: v for k, v in model.state_dict().items() if ".depth." not in k})
    model.test_cfg.update(failure="removed")
    model.experts["depth"].backbone.forward = None  # it must not run
    assert_close(model(inputs), smaller(inputs[:, [0, 1, 2, 4]]))


@pytest.mark.parametrize("kind", ["ECoLaF", "LateFusion"])
def test_a_sample_that_lacks_a_sensor_is_predicted_without_it(kind):
    model, (inputs, samples) = build_model(type=kind).eval(), random_batch()
    samples[0].set_metainfo(dict(missing_modalities=["nir"]))
    mixed = [s.seg_logits.data for s in model(inputs, samples, mode="predict")]
    assert_close(mixed[1], model(inputs)[1])
    model.test_cfg.update(drop_modalities="nir", failure="removed")
    assert_close(mixed[0], model(inputs)[0])


@pytest.mark.parametrize("lacking", [[0], [0, 1]])
def test_training_never_reads_an_absent_sensor_yet_reaches_every_parameter(lacking):
    losses = []
    for filler in (0.0, 50.0):
        model, (inputs, samples) = build_model(**ROBUST), random_batch()
        for index in lacking:
            samples[index].set_metainfo(dict(missing_modalities=["nir"]))
            inputs[index, 4] = filler
        losses.append(model.parse_losses(model(inputs, samples, mode="loss"))[0])
    losses[1].backward()
    assert losses[0] == losses[1]
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)


@torch.no_grad()
def test_slide_inference_averages_probabilities_and_maps_over_windows():
    model, (inputs, _) = build_model(**ROBUST).eval(), random_batch(shape=(32, 48))
    left, right = (model.predict(inputs[..., start : start + 32])[0] for start in (0, 16))
    model.test_cfg.update(mode="slide", crop_size=(32, 32), stride=(16, 16))
    slid = model.predict(inputs)[0]
    for name in ("seg_logits", "ignorance", "uncertainty", "conflict", "reliability", "health"):
        a, b, both = (s.get(name).data for s in (left, right, slid))
        if name == "seg_logits":
            a, b, both = a.exp(), b.exp(), both.exp()
        expected = torch.cat([a[..., :16], (a[..., 16:] + b[..., :16]) / 2, b[..., 16:]], dim=2)
        assert_close(both, expected)


def test_fusion_stays_in_float32_under_autocast():
    model, (inputs, samples) = build_model(**ROBUST), random_batch()
    with torch.autocast("cpu", torch.bfloat16):
        losses = model(inputs, samples, mode="loss")
        probabilities = model.eval()(inputs).exp()
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
    assert_close(probabilities.sum(1), torch.ones(2, 32, 48))


def test_unfolding_restores_training():
    model, inputs = build_model().eval(), random_batch()[0]
    before = model(inputs)
    fold_batch_norm(model)()
    assert torch.equal(model(inputs), before)
    assert not any("forward" in vars(module) for module in model.modules())


def test_compiled_parts_have_no_graph_break(monkeypatch):
    stock = torch.compile
    monkeypatch.setattr(torch._dynamo.config, "cache_size_limit", 32)
    monkeypatch.setattr(torch, "compile", lambda f, **_: stock(f, backend="eager", fullgraph=True))
    inputs, samples = random_batch()
    results = []
    for compiled in (False, True):
        model = build_model(SENSORS[1:], compiled=compiled, **ROBUST)
        results.append([model(inputs[:, 3:], samples, mode="loss"), model.eval()(inputs[:, 3:])])
    assert_close(*results)

    # As between two validations: compiled code must not keep the first one's folded weights.
    with torch.no_grad():
        for _ in range(2):
            model.experts["nir"].backbone.conv1.weight.neg_()
            expected, undo = model(inputs[:, 3:]), fold_batch_norm(model)
            assert_close(model(inputs[:, 3:]), expected, atol=1e-4, rtol=0)
            undo()


@pytest.mark.parametrize("name", ["resnet", "mit"])
def test_activation_checkpointing_gives_the_same_gradients(name):
    backbone, width = BACKBONES[name]
    gradients = []
    for with_cp in (False, True):
        model = build_model(
            backbone=dict(backbone, with_cp=with_cp), decode_head=head(in_channels=width)
        )
        model(*random_batch(shape=(64, 64)), mode="loss")["decode.loss_ce"].backward()
        gradients.append([p.grad for p in model.parameters()])
    assert_close(*gradients)


@pytest.mark.parametrize("width", [4, 12, 16])
def test_gradients_of_narrow_experts_equal_those_without_onednn(monkeypatch, width):
    gradients = []
    for enabled in (False, True):
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", enabled)
        model = build_model(
            backbone=dict(BACKBONE, stem_channels=width, base_channels=width),
            decode_head=head(in_channels=2 * width),
        )
        model(*random_batch(shape=(64, 64), count=4), mode="loss")["decode.loss_ce"].backward()
        gradients.append([p.grad for p in model.parameters()])
    assert_close(*gradients, atol=5e-3, rtol=0.05)


def test_a_checkpoint_for_other_sensors_or_classes_is_refused():
    weights = build_model().state_dict()
    with pytest.raises(InputError, match=r"other sensors: it also has experts\.nir"):
        build_model(SENSORS[:2]).load_state_dict(weights, strict=False)
    with pytest.raises(InputError, match="other classes"):
        build_model(decode_head=dict(HEAD, num_classes=4)).load_state_dict(weights, strict=False)


@pytest.mark.parametrize(("pad_black", "level"), [(False, 0), (True, -2)])
def test_training_samples_are_padded_with_the_mean_or_with_black(pad_black, level):
    model = build_model(data_preprocessor=dict(size=(40, 50), pad_black=pad_black))
    inputs, samples = random_batch()
    padded = model.data_preprocessor(dict(inputs=list(inputs), data_samples=samples), True)[
        "inputs"
    ]
    assert (padded[..., 32:, :] == level).all() and (padded[..., 48:] == level).all()
    assert_close(padded[..., :32, :48], (inputs - 0.5) / 0.25)


def test_batched_experts_and_stacked_fusion_train_and_predict_as_the_plain_ones():
    changes = dict(experts=dict(batched=True), fusion=dict(stacked=True))
    models, (inputs, samples), found = (build_model(), build_model(**changes)), random_batch(), []
    calls = []
    models[1].experts["nir"].backbone.register_forward_hook(lambda *_: calls.append(1))
    for model in models:
        sum(model(inputs, samples, mode="loss").values()).backward()
        gradients = {name: p.grad for name, p in model.named_parameters()}
        fold_batch_norm(model.eval())
        found.append((gradients, model.state_dict(), model(inputs)))
    assert not calls
    assert_close(*found, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("align_corners", [False, True])
def test_the_cpus_shortcuts_give_pytorchs_values(align_corners):
    values = torch.randint(4, (2, 5, 9, 23), generator=torch.Generator().manual_seed(0)).float()
    expected = torch.nn.functional.interpolate(
        values, (31, 77), mode="bilinear", align_corners=align_corners
    )
    assert_close(upsample(values, (31, 77), align_corners), expected)
    smaller = torch.nn.functional.interpolate(expected, (9, 65), mode="bilinear")
    assert_close(upsample(expected, (9, 65)), smaller, atol=1e-4, rtol=0)
    assert torch.equal(top_class(values, 1), values.argmax(1, keepdim=True))  # with many ties


def test_the_settings_for_cuda_graphs_trace_and_give_the_plain_results(monkeypatch):
    """The graphs themselves need a GPU. This stops before the compiler's back end."""
    compile_, modes = torch.compile, set()

    def traced_only(function, mode=None):
        modes.add(mode)
        return compile_(function, backend="eager")

    monkeypatch.setattr(torch, "compile", traced_only)
    inputs, samples = random_batch(channels=4)
    found = []
    for compiled in (False, "graphs"):
        model = build_model(SENSORS[:2], compiled=compiled)
        loss = model(inputs, samples, mode="loss")
        with torch.no_grad():
            found.append((loss, model.eval()(inputs)))
    assert modes == {"reduce-overhead"}
    assert_close(*found, atol=1e-5, rtol=1e-4)
