# The robust recipe on one frozen DINOv2-S, with a light head for each sensor.
model = dict(
    type="ECoLaF",
    experts=dict(type="SharedExperts"),
    backbone=dict(type="TimmBackbone", model_name="vit_small_patch14_dinov2.lvd142m"),
    decode_head=dict(type="FineHead", loss_decode=dict(type="BalancedLoss")),
    health=dict(),
    fusion=dict(type="CompanyFusion"),
    expert_loss=1.0,  # the heads cannot change the backbone, so they need less of it
    calibrate=True,
    test_cfg=dict(mode="whole", failure="zeroed"),
)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.05, fused=True)
)
# It ends with the training, whatever `max_epochs` is.
param_scheduler = [dict(type="PolyLR", power=0.9, by_epoch=False)]
