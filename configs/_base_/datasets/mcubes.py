_base_ = ["./common.py"]

modalities = [
    dict(
        name="rgb",
        channels=3,
        folder="polL_color",
        mean=[0.485, 0.456, 0.406],
        std=[0.229, 0.224, 0.225],
    ),
    # The official loaders only mirror AoLP's pixels, so no channel changes sign here.
    dict(
        name="aolp",
        channels=2,
        kind="angle",
        files=[dict(folder="polL_aolp_sin"), dict(folder="polL_aolp_cos")],
    ),
    dict(name="dolp", channels=1, folder="polL_dolp"),
    dict(name="nir", channels=1, folder="NIR_warped"),
]
dataset = dict(
    type="MCubeSDataset",
    data_root="{{$ECOLAF_DATA_ROOT:data/mcubes}}",
    modalities=modalities,
)

# Of the 1224 columns, the left 192 are never used, and the middle 1024 of the rest are scored.
train_pipeline = [
    dict(
        type="LoadRandomCrop", crop_size=(512, 512), short_side=(256, 1024), columns=(192 / 1224, 1)
    ),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSensors"),
]
test_pipeline = [
    dict(type="LoadSensors", columns=(196 / 1224, 1220 / 1224)),
    dict(type="LoadLabels"),
    dict(type="PackSensors"),
]
tta_pipeline = [test_pipeline[0], _base_.tta_pipeline[1]]

train_dataloader = dict(batch_size=8, dataset=dict(**dataset, pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(**dataset, pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(**dataset, pipeline=test_pipeline))
val_evaluator = dict(nan_to_num=0)  # the mean is over all classes
test_evaluator = dict(nan_to_num=0)
