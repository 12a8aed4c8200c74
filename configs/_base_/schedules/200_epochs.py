_base_ = ["../runtime.py"]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=200, val_interval=10)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=10, convert_to_iter_based=True),
    dict(type="PolyLR", power=0.9, begin=10, end=200, convert_to_iter_based=True),
]
default_hooks = dict(checkpoint=dict(save_best="mIoU"))
