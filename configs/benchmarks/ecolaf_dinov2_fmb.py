# For a GPU. The rank, rate and length are not tuned.
_base_ = ["../_base_/benchmark_dinov2.py"]

imagenet = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
modalities = [
    dict(name="rgb", channels=3, folder="{split}/Visible", **imagenet),
    # The files have one channel or three. One is repeated.
    dict(name="infrared", channels=3, folder="{split}/Infrared", mean=0.5, std=0.25),
]
model = dict(modalities=modalities, decode_head=dict(num_classes=14))
dataset = dict(type="FMBDataset", data_root="{{$ECOLAF_DATA_ROOT:data/fmb}}", modalities=modalities)

# The benchmark has no validation split, so a sixteenth of its training frames is set aside.
train_dataloader = dict(dataset=dict(**dataset, folds=dict(count=16, keep=list(range(15)))))
val_dataloader = dict(dataset=dict(**dataset, split="train", folds=dict(count=16, keep=[15])))
test_dataloader = dict(dataset=dataset)
# The test split has no bicycle, so the mean is over the classes that its labels have.
test_evaluator = dict(labelled_only=True)
