# What `ecolaf demo` trains: its synthetic scenes, which are laid out as MCubeS is.
_base_ = ["./_base_/models/tiny.py", "./_base_/datasets/mcubes.py", "./_base_/runtime.py"]
model = dict(modalities=_base_.modalities, decode_head=dict(num_classes=6))

metainfo = dict(
    classes=["sky", "asphalt", "grass", "water", "metal", "plastic"],
    palette=[
        [150, 205, 240], [95, 95, 105], [70, 165, 80], [20, 85, 185], [215, 85, 50], [240, 205, 60]
    ],
)  # fmt: skip
pipeline = [dict(type="LoadSensors"), dict(type="LoadLabels"), dict(type="PackSensors")]
train_dataloader = dict(num_workers=0, dataset=dict(metainfo=metainfo, pipeline=pipeline))
val_dataloader = dict(num_workers=0, dataset=dict(metainfo=metainfo, pipeline=pipeline))
test_dataloader = dict(
    batch_size=8, num_workers=0, dataset=dict(metainfo=metainfo, pipeline=pipeline)
)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=8, val_interval=8)
param_scheduler = [dict(type="PolyLR", power=0.9, end=8, convert_to_iter_based=True)]
default_hooks = dict(robustness=dict(failures=["zeroed", "removed", "noise"]))
