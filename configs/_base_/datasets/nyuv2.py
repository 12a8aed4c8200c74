# The small NYUv2 set, 192 x 144, that `ecolaf convert-nyuv2` builds.
_base_ = ["./common.py"]

modalities = [
    dict(name="rgb", channels=3, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
    dict(name="depth", channels=1, kind="depth", mean=0.28, std=0.14),
    dict(name="normals", channels=3, mean=0.5, std=0.25, mirror_x=[0], mirror_origin=0.5),
]
classes = [
    "bed", "books", "ceiling", "chair", "floor", "furniture", "objects", "picture", "sofa",
    "table", "tv", "wall", "window",
]  # fmt: skip
dataset = dict(
    data_root="{{$ECOLAF_DATA_ROOT:data/nyuv2}}",
    modalities=modalities,
    metainfo=dict(classes=classes),
    reduce_zero_label=True,
)
train_pipeline = [
    dict(type="LoadSensors"),
    dict(type="LoadLabels"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSensors"),
]

# The frames are so small that workers would only take cores from the model.
train_dataloader = dict(
    num_workers=0, dataset=dict(**dataset, ann_file="train.txt", pipeline=train_pipeline)
)
# val.txt is part of the official test split. It is for reporting: pick no checkpoint on it.
val_dataloader = dict(batch_size=6, num_workers=0, dataset=dict(**dataset, ann_file="val.txt"))
test_dataloader = dict(
    batch_size=6, num_workers=0, dataset=dict(**dataset, ann_file="val.txt", split="val")
)
