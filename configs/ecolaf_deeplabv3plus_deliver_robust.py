_base_ = ["./ecolaf_deeplabv3plus_deliver.py"]
model = dict(health=dict(), calibrate=True)
custom_hooks = [dict(type="CalibrationHook")]
