_base_ = ["./ecolaf_segformer_deliver.py"]
model = dict(health=dict(), expert_loss=1.0, calibrate=True)
custom_hooks = [dict(type="CalibrationHook")]
