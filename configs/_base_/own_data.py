# The robust recipe on ResNet-18. A config adds its sensors, folders and classes.
_base_ = ["./models/resnet18.py", "./datasets/common.py", "./runtime.py"]
model = dict(
    health=dict(),
    fusion=dict(type="CompanyFusion"),
    calibrate=True,
    decode_head=dict(loss_decode=dict(type="BalancedLoss")),
)
custom_hooks = [dict(type="CalibrationHook")]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=50, val_interval=5)
# It ends with the training, whatever `max_epochs` is.
param_scheduler = [dict(type="PolyLR", power=0.9, by_epoch=False)]
default_hooks = dict(checkpoint=dict(save_best="mIoU"))
