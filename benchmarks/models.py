"""Fusion, training and inference, beside the authors' package around the same experts."""

import copy
from functools import partial

import torch
from ecolaf import ECOLAF
from mmengine.registry import MODELS
from torch import nn
from torch.nn.functional import nll_loss

from mmseg_ecolaf import belief
from mmseg_ecolaf.compat.precision import half_is_fast
from mmseg_ecolaf.models.utils.folding import fold_batch_norm
from mmseg_ecolaf.models.utils.inputs import repeat_channels
from mmseg_ecolaf.models.utils.weights import without_pretrained
from mmseg_ecolaf.sensors.modality import Modalities

from common import DEVICE, bf16, labelled, measure, row, shipped, stepper

BASELINE = "`ecolaf`"


def _saved_bytes(loss):
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss()
    return sum(storages.values())


def _fusion(classes, experts, compiled):
    logits = [
        torch.randn(2, classes + 1, 128, 128, device=DEVICE).requires_grad_()
        for _ in range(experts)
    ]
    label = torch.randint(classes, (2, 1, 32, 32), device=DEVICE).float()
    label = nn.functional.interpolate(label, 512)[:, 0].long()
    reference = ECOLAF([nn.Identity()] * experts, classes).to(DEVICE)
    reference.models = nn.ModuleList(nn.Module() for _ in logits)
    for model, output in zip(reference.models, logits, strict=True):
        model.forward = lambda _, output=output: output

    def ours(stacked=False):
        masses = [belief.from_logits(x) for x in logits]
        return belief.dsmp_nll(belief.fuse(masses, stacked=stacked).mass, label)

    def theirs():
        return nll_loss(reference([label[:, None]] * experts, interpolation=True).log(), label)

    def cost(loss):
        return measure(lambda: torch.autograd.grad(loss(), logits), budget=2, warm_up=3)

    name, baseline = f"fusion and loss, K = {classes}, M = {experts}", cost(theirs)
    saved = _saved_bytes(ours) / _saved_bytes(theirs)
    row(f"{name} ({saved:.2f}x the saved tensors)", cost(ours), BASELINE, baseline)
    if DEVICE == "cuda":
        row(f"{name}, stacked", cost(partial(ours, True)), BASELINE, baseline)
    for mode in ("default", "reduce-overhead") if compiled else ():
        row(f"{name}, compiled: {mode}", cost(torch.compile(ours, mode=mode)), BASELINE, baseline)


def fusion(setting):
    for index, sizes in enumerate([(20, 4), (2, 4), (25, 4), (150, 4), (20, 2), (20, 8)]):
        _fusion(*sizes, setting.compiled and index == 0)


def their_model(setting, inputs):
    """The authors' model on the same stock backbones and heads, and its inputs."""
    config = without_pretrained(setting.config().model)
    sensors, head = Modalities(config["modalities"]), {**config["decode_head"], "num_classes": 21}
    experts = [nn.Sequential(MODELS.build(config["backbone"]), MODELS.build(head)) for _ in sensors]
    frames = [repeat_channels(inputs[:, sensors.span(s)], 3).contiguous() for s in sensors]
    return ECOLAF(experts, 20).to(DEVICE), frames


def _compare(name, ours, theirs):
    """``ours`` gives a function to time for each variant, and ``theirs`` for each precision."""
    plain, half = measure(theirs(False)), half_is_fast(DEVICE) and measure(theirs(True))
    for variant, (amp, build) in ours.items():
        cost = measure(build(), warm_up=3 if "compiled" in variant or "graphs" in variant else 1)
        row(f"{name}, {variant}", cost, f"{BASELINE}, float32", plain)
        if amp:
            row(f"{name}, {variant}", cost, f"{BASELINE}, bf16", half)


def _variants(setting, build):
    ways = {"": {}}
    if DEVICE == "cuda":
        ways[", batched"] = dict(experts=dict(batched=True), fusion=dict(stacked=True))
    if setting.compiled:
        ways |= {", compiled": dict(compiled=True), ", graphs": dict(compiled="graphs")}
    precisions = {"float32": False} | ({"bf16": True} if half_is_fast(DEVICE) else {})
    return {
        precision + way: (amp, partial(build, amp, **changes))
        for precision, amp in precisions.items()
        for way, changes in ways.items()
    }


def training(setting):
    batch, side = 8 if DEVICE == "cuda" else 2, setting.side // 2
    inputs = torch.randn(batch, 7, side, side, device=DEVICE)
    label = torch.randint(20, (batch, side, side), device=DEVICE)
    samples = labelled(label)

    def ours(amp, **changes):
        model = setting.build(**changes)
        return stepper(
            setting.config(), model, lambda: sum(model(inputs, samples, "loss").values()), amp, True
        )

    def theirs(amp):
        model, frames = their_model(setting, inputs)
        return stepper(
            setting.config(),
            model,
            lambda: nll_loss(model(frames, interpolation=True).log(), label),
            amp,
            None,
        )

    _compare(f"training step, batch {batch}", _variants(setting, ours), theirs)


def predictor(forward, amp=False):
    def run():
        with torch.no_grad(), bf16(enabled=amp):
            return forward()

    return run


def _our_inference(setting, inputs, amp=False, verdict=None, **changes):
    model = setting.build(**changes).eval()
    for gate in (
        model.check.gates.values() if verdict else ()
    ):  # untrained, they would answer at random
        nn.init.constant_(gate.verdict[-1].bias, verdict)
    fold_batch_norm(model, torch.bfloat16 if amp else None)
    return predictor(lambda: model.predict(inputs), amp)


def their_inference(setting, inputs, amp=False):
    model, frames = their_model(setting, inputs)
    return predictor(lambda: model.eval()(frames, interpolation=True).max(1), amp)


def frame_of(setting):
    return torch.rand(1, 7, setting.side, setting.side, device=DEVICE)


def inference(setting):
    ours, theirs = (
        partial(f, setting, frame_of(setting)) for f in (_our_inference, their_inference)
    )
    _compare("inference", _variants(setting, ours), theirs)


def robust(setting):
    recipes = [dict(health={}, calibrate=True, verdict=logit) for logit in (50, -50)] + [{}]
    functions = [_our_inference(setting, frame_of(setting), **recipe) for recipe in recipes]
    rounds = [[measure(f, budget=1, warm_up=0) for f in functions] for _ in range(3)]
    healthy, damaged, plain = map(min, zip(*rounds, strict=True))
    row("inference, robust recipe", healthy, "the paper's recipe", plain)
    row("the same, every sensor damaged", damaged, "the paper's recipe", plain)


def classifier(setting):
    config = shipped("recognition/emdl_ecolaf_washington")
    model, inputs = (
        MODELS.build(config.model).to(DEVICE).eval(),
        torch.randn(32, 6, 227, 227, device=DEVICE),
    )
    streams = []
    for name, head in model.experts.heads.items():
        stream = copy.deepcopy(model.experts[name])
        stream.backbone._forward_pre_hooks.clear()  # ours, for the memory layout
        to_map = nn.Sequential(stream.neck, head, nn.Unflatten(1, (-1, 1, 1)))
        streams.append(nn.Module())
        streams[-1].forward = lambda x, stream=stream, to_map=to_map: to_map(stream.backbone(x)[-1])
    reference = ECOLAF(streams, model.num_classes).to(DEVICE)
    frames = [part.contiguous() for part in inputs.split(3, dim=1)]
    fold_batch_norm(model)
    ours, theirs = predictor(lambda: model(inputs)), predictor(lambda: reference(frames))
    row("classifier, batch 32", measure(ours), BASELINE, measure(theirs))
