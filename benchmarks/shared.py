"""The shared backbone: training from its cache, and inference beside the authors' package."""

import copy

import torch

from mmseg_ecolaf.models.experts.feature_cache import FeatureCache
from mmseg_ecolaf.models.utils.folding import fold_batch_norm

from mmseg.registry import MODELS

from common import DEVICE, Setting, labelled, measure, row, shipped, stepper
from models import BASELINE, predictor, their_model


def cached_epoch(setting):
    """One batch of the NYUv2 recipe stands for its epoch. The cache is read from the disk."""
    config = shipped("ecolaf_dinov2_nyuv2")
    inputs, label = torch.randn(8, 7, 144, 192, device=DEVICE), torch.randint(13, (8, 144, 192))
    samples = labelled(label.to(DEVICE))
    model = MODELS.build(config.model).to(DEVICE)
    shared = model.experts.shared
    if DEVICE == "cpu":  # as in training
        shared.cache = FeatureCache(setting.folder / "features", 2**30, shared.identity())

    def loss():
        return sum(model(inputs, samples, "loss").values())

    ours = measure(stepper(config, model, loss))
    # The same heads and sizes, with a backbone for each sensor that trains.
    backbones = {s.name: copy.deepcopy(shared.backbone) for s in model.modalities}
    model.backbones = torch.nn.ModuleDict(backbones).requires_grad_(True)
    shared.forward = lambda pixels: {
        name: backbones[name](shared.backbone_input(name, x)) for name, x in pixels.items()
    }
    tuned = measure(stepper(config, model, loss), warm_up=int(DEVICE == "cuda"))
    row("DINOv2 on NYUv2, a batch from the cache", ours, "fine-tuning three backbones", tuned)


def shared_inference(setting):
    inputs = torch.rand(1, 7, 512, 512, device=DEVICE)
    model = MODELS.build(shipped("ecolaf_dinov2_mcubes").model).to(DEVICE).eval()
    fold_batch_norm(model)
    reference, frames = their_model(Setting(setting.folder, "deeplabv3plus", 1), inputs)
    ours = measure(predictor(lambda: model.predict(inputs)))
    theirs = measure(predictor(lambda: reference.eval()(frames, interpolation=True).max(1)))
    own, other = (sum(p.numel() for p in m.parameters()) / 1e6 for m in (model, reference))
    name = f"DINOv2 with adapters, 512², four sensors, {own:.1f} M parameters"
    row(name, ours, f"{BASELINE} on DeepLabV3+, {other:.1f} M", theirs)
