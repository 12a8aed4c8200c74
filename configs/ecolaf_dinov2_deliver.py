# For a GPU. It has run only on generated files: the rank, rate and length are not tuned.
_base_ = ["./_base_/models/dinov2.py", "./_base_/datasets/deliver.py", "./_base_/runtime.py"]
model = dict(
    modalities=_base_.modalities,
    data_preprocessor=dict(size=(1024, 1024), pad_black=True),
    experts=dict(adapter_rank=16),
    decode_head=dict(num_classes=25),
)
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(adapters=dict(lr_mult=0.1))),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=40, val_interval=5)
default_hooks = dict(checkpoint=dict(save_best="mIoU"))
