# The robust recipe on DINOv2-S with adapters, for a GPU. A config adds its dataset.
_base_ = ["./models/dinov2.py", "./datasets/common.py", "./runtime.py"]
model = dict(experts=dict(adapter_rank=16), data_preprocessor=dict(size=(476, 476)))
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadRandomCrop", crop_size=(476, 476), ratio_range=(0.75, 1.5), focus=0.33),
            dict(type="RandomColorJitter", prob=0.2),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSensors"),
        ]
    )
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(adapters=dict(lr_mult=0.1))))
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=100, val_interval=10)
default_hooks = dict(checkpoint=dict(save_best="mIoU"))
