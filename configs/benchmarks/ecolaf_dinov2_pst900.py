# For a GPU. The rank, rate and length are not tuned.
_base_ = ["../_base_/benchmark_dinov2.py"]

imagenet = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
modalities = [
    dict(name="rgb", channels=3, folder="{split}/rgb", **imagenet),
    dict(name="thermal", channels=1, folder="{split}/thermal", mean=0.25, std=0.25),
]
model = dict(modalities=modalities, decode_head=dict(num_classes=5))
dataset = dict(
    type="PST900Dataset", data_root="{{$ECOLAF_DATA_ROOT:data/pst900}}", modalities=modalities
)

# The benchmark has no validation split, so a sixteenth of its training frames is set aside.
train_dataloader = dict(dataset=dict(**dataset, folds=dict(count=16, keep=list(range(15)))))
val_dataloader = dict(dataset=dict(**dataset, split="train", folds=dict(count=16, keep=[15])))
test_dataloader = dict(dataset=dataset)
test_evaluator = dict(nan_to_num=0)  # the mean is over all 5 classes, with the background
