# ECOLAF_TRIAL is 1 to 10 for category recognition, or "instance".
trial = "{{$ECOLAF_TRIAL:1}}"
imagenet = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
modalities = [
    dict(name="rgb", channels=3, suffix="_crop.png", **imagenet),
    dict(name="depth", channels=3, suffix="_depthcrop.png", **imagenet),
]
dataset = dict(
    type="WashingtonRGBDDataset",
    data_root="{{$ECOLAF_DATA_ROOT:data/washington}}",
    modalities=modalities,
    trial=trial,
)
steps = [
    # The camera looks down on a turntable at 30 to 60 degrees, and objects are small.
    dict(type="EncodeCropHHA", focal=570.3, centre=(319, 239), tilt=45, near=0.4, max_height=0.3),
    dict(type="LoadSensors"),
    dict(type="FitSquare", side=227),
]
loader = dict(batch_size=128, num_workers=2, persistent_workers=False)
train_dataloader = dict(
    **loader,
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="TotalBatchSampler"),
    dataset=dict(
        **dataset,
        split="train",
        pipeline=[*steps, dict(type="RandomFlip", prob=0.5), dict(type="PackObject")],
    ),
)
test_dataloader = dict(
    **loader,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**dataset, split="test", pipeline=[*steps, dict(type="PackObject")]),
)
test_evaluator = dict(type="KnownAccuracy")
