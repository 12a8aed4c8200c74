# The recommended classifier: nearest neighbours in frozen DINOv2-S features, with health gates.
_base_ = ["./_base_/emdl.py"]
model = dict(
    _delete_=True,
    type="NeighbourClassifier",
    modalities=_base_.modalities,
    num_classes=_base_.model.num_classes,
    backbone=dict(type="TimmBackbone", out_indices=[11], class_token=True),
    health=dict(),
    fusion=dict(discount=False),  # each head already knows how far it can be believed
)
default_hooks = dict(
    memory=dict(type="MemoryHook"),
    checkpoint=dict(by_epoch=False, interval=100),
    logger=dict(log_metric_by_epoch=False),
    robustness=dict(failures=["zeroed", "removed", "black", "noise"]),
)

# Only the trust trains in this loop, and it needs few steps on any number of classes.
train_dataloader = dict(batch_size=8, sampler=dict(type="InfiniteSampler"))
test_dataloader = dict(batch_size=8)
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=50)
log_processor = dict(by_epoch=False)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.01))
param_scheduler = [dict(type="PolyLR", power=0.9, by_epoch=False)]
