# RGB and thermal in MFNet's layout, sized for 2 CPU cores and a hundred frames. It trains on
# train.txt and reports on val.txt.
_base_ = ["./_base_/models/dinov2.py", "./_base_/datasets/mfnet.py", "./_base_/runtime.py"]
model = dict(
    modalities=_base_.modalities,
    experts=dict(input_size=(420, 560)),
    decode_head=dict(num_classes=9, channels=64, fine_channels=24, dropout_ratio=0.6),
)

# The calibrator is fitted on the validation split, so that is a tenth of train.txt, set aside.
# These two folds hold few pixels of the rarest classes, which training cannot spare.
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    dataset=dict(
        views=4,
        folds=dict(count=20, keep=[k for k in range(20) if k not in (1, 16)]),
        pipeline=[
            dict(type="LoadRandomCrop", crop_size=(240, 320), short_side=(240, 360)),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSensors"),
        ],
    ),
)
test_pipeline = [
    dict(type="LoadSensors"),
    dict(type="Resize", scale=(320, 240)),
    dict(type="LoadLabels"),
    dict(type="PackSensors"),
]
val_dataloader = dict(
    num_workers=0,
    dataset=dict(
        pipeline=test_pipeline,
        ann_file="train.txt",
        split="calibration",
        folds=dict(count=20, keep=[1, 16]),
    ),
)
test_dataloader = dict(
    num_workers=0, dataset=dict(pipeline=test_pipeline, ann_file="val.txt", split="val")
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=20, val_interval=20)
