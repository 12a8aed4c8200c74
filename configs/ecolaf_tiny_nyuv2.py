_base_ = ["./_base_/models/tiny.py", "./_base_/datasets/nyuv2.py", "./_base_/runtime.py"]
model = dict(modalities=_base_.modalities, decode_head=dict(num_classes=13))

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=20, val_interval=20)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=1, convert_to_iter_based=True),
    dict(type="PolyLR", power=0.9, begin=1, end=20, convert_to_iter_based=True),
]
