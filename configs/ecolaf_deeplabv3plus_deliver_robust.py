_base_ = ["./ecolaf_deeplabv3plus_deliver.py"]
model = dict(health=dict(), expert_loss=1.0, calibrate=True)
custom_hooks = [dict(type="CalibrationHook")]
