_base_ = ["./ecolaf_deeplabv3plus_mcubes.py"]
model = dict(health=dict(), calibrate=True)
custom_hooks = [dict(type="CalibrationHook")]
