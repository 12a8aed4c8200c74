# Raw depth in millimetres, 0 where there is no reading, and no split lists:
# <split>/rgb/<stem>.jpg, <split>/depth/<stem>.png and <split>/labels/<stem>.png.
_base_ = ["../_base_/own_data.py"]

imagenet = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
metres = dict(scale=1000, nodata=0, mean=2.8, std=1.4)
modalities = [
    dict(name="rgb", channels=3, folder="{split}/rgb", **imagenet),
    dict(name="depth", channels=1, kind="depth", folder="{split}/depth", **metres),
]
classes = ["floor", "wall", "obstacle"]
dataset = dict(
    data_root="{{$ECOLAF_DATA_ROOT:data/rgbd}}",
    modalities=modalities,
    labels=dict(folder="{split}/labels"),
    metainfo=dict(classes=classes),
)
train_dataloader = dict(dataset=dataset)
val_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)
model = dict(modalities=modalities, decode_head=dict(num_classes=len(classes)))
