_base_ = [
    "./_base_/models/deeplabv3plus.py",
    "./_base_/datasets/mcubes.py",
    "./_base_/schedules/500_epochs.py",
]
model = dict(
    modalities=_base_.modalities,
    data_preprocessor=dict(size=(512, 512), pad_black=True),
    decode_head=dict(num_classes=20),
)
