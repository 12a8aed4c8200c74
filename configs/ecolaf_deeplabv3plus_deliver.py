_base_ = [
    "./_base_/models/deeplabv3plus.py",
    "./_base_/datasets/deliver.py",
    "./_base_/schedules/200_epochs.py",
]
model = dict(
    modalities=_base_.modalities,
    data_preprocessor=dict(size=(1024, 1024), pad_black=True),
    decode_head=dict(num_classes=25),
)
