_base_ = ["./ecolaf_tiny_nyuv2.py"]
model = dict(
    health=dict(),
    fusion=dict(type="CompanyFusion"),
    calibrate=True,
    decode_head=dict(loss_decode=dict(type="BalancedLoss")),
)
custom_hooks = [dict(type="CalibrationHook")]

# The calibrator is fitted on the validation split, so that is a sixteenth of train.txt, set aside.
train_dataloader = dict(dataset=dict(folds=dict(count=16, keep=list(range(15)))))
val_dataloader = dict(
    dataset=dict(ann_file="train.txt", split="calibration", folds=dict(count=16, keep=[15]))
)
# Three views in ten are damaged, so it needs more epochs than the paper's recipe.
train_cfg = dict(max_epochs=27, val_interval=27)
param_scheduler = [_base_.param_scheduler[0], dict(_base_.param_scheduler[1], end=27)]
