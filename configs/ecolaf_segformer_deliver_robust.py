_base_ = ["./ecolaf_segformer_deliver.py"]
model = dict(health=dict(), calibrate=True)
custom_hooks = [dict(type="CalibrationHook")]
