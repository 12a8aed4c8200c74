# The robust recipe on a shared DINOv2-S. A config adds its sensors, folders and classes.
_base_ = ["./models/dinov2.py", "./datasets/common.py", "./runtime.py"]

# Each frame has four views, half of them mirrored. Their features are computed once.
train_dataloader = dict(
    dataset=dict(
        views=4,
        pipeline=[
            dict(type="LoadRandomCrop", crop_size=(512, 512)),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSensors"),
        ],
    )
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=50, val_interval=10)
default_hooks = dict(checkpoint=dict(save_best="mIoU"))
