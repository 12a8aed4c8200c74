# Sized for 2 CPU cores. The data and the test split are those of the tiny configs.
_base_ = ["./_base_/models/dinov2.py", "./_base_/datasets/nyuv2.py", "./_base_/runtime.py"]
model = dict(
    modalities=_base_.modalities,
    # The frames are small, so the backbone gets them enlarged. Colour gains the most from that.
    experts=dict(input_size=dict(rgb=2.04, depth=1.17, normals=1.17)),
    decode_head=dict(num_classes=13, rows=True),
)

# The calibrator is fitted on the validation split, so that is a sixteenth of train.txt, set aside.
train_dataloader = dict(dataset=dict(views=1, folds=dict(count=16, keep=list(range(15)))))
val_dataloader = dict(
    dataset=dict(ann_file="train.txt", split="calibration", folds=dict(count=16, keep=[15]))
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=12, val_interval=12)
