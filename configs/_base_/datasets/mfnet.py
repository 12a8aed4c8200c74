# MFNet's layout: images/<stem>.png holds RGB, with thermal as its fourth channel.
_base_ = ["./common.py"]

imagenet = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
modalities = [
    dict(name="rgb", channels=3, folder="images", bands=[0, 1, 2], **imagenet),
    dict(name="thermal", channels=1, folder="images", bands=[3], mean=0.5, std=0.25),
]
dataset = dict(
    type="MFNetDataset", data_root="{{$ECOLAF_DATA_ROOT:data/mfnet}}", modalities=modalities
)
train_dataloader = dict(dataset=dict(**dataset, ann_file="train.txt"))
val_dataloader = dict(dataset=dict(**dataset, ann_file="val.txt"))
test_dataloader = dict(dataset=dict(**dataset, ann_file="test.txt"))
