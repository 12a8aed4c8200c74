_base_ = ["./ecolaf_demo.py"]
model = dict(health=dict(), calibrate=True)
custom_hooks = [dict(type="CalibrationHook")]
