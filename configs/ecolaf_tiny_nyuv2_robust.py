_base_ = ["./ecolaf_tiny_nyuv2.py"]
model = dict(health=dict(), expert_loss=1.0, calibrate=True)
custom_hooks = [dict(type="CalibrationHook")]

# The calibrator is fitted on the validation split, so that is a tenth of train.txt, set aside.
train_dataloader = dict(dataset=dict(folds=dict(count=10, keep=list(range(9)))))
val_dataloader = dict(
    dataset=dict(ann_file="train.txt", split="calibration", folds=dict(count=10, keep=[9]))
)
