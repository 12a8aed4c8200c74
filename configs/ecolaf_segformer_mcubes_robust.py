_base_ = ["./ecolaf_segformer_mcubes.py"]
model = dict(
    health=dict(),
    fusion=dict(type="CompanyFusion"),
    calibrate=True,
    decode_head=dict(loss_decode=dict(type="BalancedLoss")),
)
custom_hooks = [dict(type="CalibrationHook")]
