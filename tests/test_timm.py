"""Any family of timm's networks gives feature maps that cover a frame of any size."""

import pytest
import torch
from mmengine.runner import runner

from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.models import TimmBackbone

from helpers import SENSORS, SHARED, build_model, random_batch

SMALL = {
    "resnet18": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "densenet121": dict(block_config=(1, 1, 1, 1)),
    "swin_tiny_patch4_window7_224": dict(embed_dim=24, depths=(1, 1, 1, 1)),
    "maxvit_pico_rw_256": {},
    "hiera_tiny_224": dict(embed_dim=16, stages=(1, 1, 1, 1)),
    "vit_relpos_small_patch16_224": dict(depth=2),
}


@pytest.mark.parametrize("name", SMALL)
def test_it_trains_as_the_shared_backbone_with_no_settings(name):
    backbone = dict(type="TimmBackbone", model_name=name, pretrained=False, **SMALL[name])
    model = build_model(SENSORS[:1], **SHARED | dict(backbone=backbone, health=None))
    inputs, samples = random_batch(3, (70, 110))
    assert sum(model(inputs, samples, "loss").values()).isfinite()
    height, width = model.experts.shared(dict(rgb=inputs))["rgb"][0].shape[2:]
    assert width / height == pytest.approx(110 / 70, rel=0.15)


def test_wrong_names_and_stages_are_refused():
    with pytest.raises(InputError, match="timm has no model"):
        TimmBackbone("resnet19")
    with pytest.raises(InputError, match="from 0 to 4"):
        TimmBackbone("resnet18", out_indices=[5])


def test_the_runners_syncbn_keeps_the_activations():
    network, frames = TimmBackbone("test_efficientnet").eval(), torch.randn(1, 3, 32, 32)
    before = network(frames)
    converted = runner.convert_sync_batchnorm(network, "torch").eval()
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in converted.modules())
    torch.testing.assert_close(converted(frames), before)
