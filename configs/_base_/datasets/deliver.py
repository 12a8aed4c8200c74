_base_ = ["./common.py"]

modalities = [
    dict(
        name="rgb",
        channels=3,
        folder="img",
        suffix="_rgb_front.png",
        mean=[0.485, 0.456, 0.406],
        std=[0.229, 0.224, 0.225],
    ),
    dict(name="depth", channels=3, folder="hha", suffix="_depth_front.png"),
    dict(name="event", channels=3, kind="event", suffix="_event_front.png", enlarge=True),
    dict(name="lidar", channels=3, suffix="_lidar_front.png"),
]
dataset = dict(
    type="DeLiVERDataset",
    data_root="{{$ECOLAF_DATA_ROOT:data/deliver}}",
    modalities=modalities,
)

size = (1024, 1024)
train_pipeline = [
    dict(type="LoadRandomCrop", crop_size=size, ratio_range=(0.5, 2.0)),
    dict(type="RandomColorJitter", prob=0.2),
    dict(type="RandomColorBlur", prob=0.2),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSensors"),
]
test_pipeline = [
    dict(type="LoadSensors"),
    dict(type="Resize", scale=size),
    dict(type="LoadLabels", size=size),
    dict(type="PackSensors"),
]
tta_pipeline = [
    dict(type="LoadSensors"),
    dict(
        type="TestTimeAug",
        transforms=[
            [dict(type="Resize", scale=(side, side)) for side in (1024, 768, 1280)],
            [dict(type="RandomFlip", prob=prob) for prob in (0.0, 1.0)],
            [dict(type="LoadLabels", size=size)],
            [dict(type="PackSensors")],
        ],
    ),
]

# A device takes two frames at a time, so that 24 GB are enough.
train_dataloader = dict(
    batch_size=16,
    batch_sampler=dict(per_device=2),
    dataset=dict(**dataset, pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(**dataset, pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(**dataset, pipeline=test_pipeline))
val_evaluator = dict(nan_to_num=0)  # the mean is over all classes
test_evaluator = dict(nan_to_num=0)
