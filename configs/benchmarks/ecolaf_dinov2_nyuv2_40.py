# For a GPU. The rank, rate and length are not tuned.
_base_ = ["../_base_/benchmark_dinov2.py"]

imagenet = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
modalities = [
    dict(name="rgb", channels=3, **imagenet),
    dict(name="depth", channels=1, kind="depth", scale=10000, mean=0.28, std=0.14),  # millimetres
]
model = dict(modalities=modalities, decode_head=dict(num_classes=40))
dataset = dict(
    type="NYUv2Dataset", data_root="{{$ECOLAF_DATA_ROOT:data/nyuv2_40}}", modalities=modalities
)

# The benchmark has no validation split, so a sixteenth of its training frames is set aside.
train_dataloader = dict(
    dataset=dict(**dataset, ann_file="train.txt", folds=dict(count=16, keep=list(range(15))))
)
val_dataloader = dict(
    dataset=dict(**dataset, ann_file="train.txt", folds=dict(count=16, keep=[15]))
)
test_dataloader = dict(dataset=dict(**dataset, ann_file="test.txt"))
test_evaluator = dict(nan_to_num=0)  # the mean is over all 40 classes
