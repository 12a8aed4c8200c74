# For a GPU. The rank, rate and length are not tuned.
_base_ = ["../_base_/benchmark_dinov2.py"]
work_dir = "work_dirs/ecolaf_dinov2_mfnet_full"  # the config for two cores has this file's name too

imagenet = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
modalities = [
    dict(name="rgb", channels=3, folder="images", bands=[0, 1, 2], **imagenet),
    dict(name="thermal", channels=1, folder="images", bands=[3], mean=0.5, std=0.25),
]
model = dict(modalities=modalities, decode_head=dict(num_classes=9))
dataset = dict(
    type="MFNetDataset", data_root="{{$ECOLAF_DATA_ROOT:data/mfnet}}", modalities=modalities
)
train_dataloader = dict(dataset=dict(**dataset, ann_file="train.txt"))
val_dataloader = dict(dataset=dict(**dataset, ann_file="val.txt"))
test_dataloader = dict(dataset=dict(**dataset, ann_file="test.txt"))
test_evaluator = dict(nan_to_num=0)  # the mean is over all 9 classes, with `unlabeled`
