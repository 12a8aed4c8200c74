# What every dataset shares. Each adds its `dataset` settings to the three dataloaders.
train_dataloader = dict(
    batch_size=8,  # the total over all GPUs
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="TotalBatchSampler"),
    dataset=dict(
        type="MultiSensorDataset",
        split="train",
        pipeline=[
            dict(type="LoadRandomCrop", crop_size=(512, 512), ratio_range=(0.75, 1.5)),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSensors"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="MultiSensorDataset",
        split="val",
        test_mode=True,
        pipeline=[dict(type="LoadSensors"), dict(type="LoadLabels"), dict(type="PackSensors")],
    ),
)
test_dataloader = {**val_dataloader, "dataset": {**val_dataloader["dataset"], "split": "test"}}
val_evaluator = dict(type="SensorIoUMetric")
test_evaluator = dict(type="SensorIoUMetric")

tta_pipeline = [
    dict(type="LoadSensors"),
    dict(
        type="TestTimeAug",
        transforms=[
            [dict(type="Resize", scale_factor=ratio) for ratio in (1.0, 0.75, 1.25)],
            [dict(type="RandomFlip", prob=prob) for prob in (0.0, 1.0)],
            [dict(type="LoadLabels")],
            [dict(type="PackSensors")],
        ],
    ),
]
