_base_ = ["./ecolaf_deeplabv3plus_mcubes.py"]
model = dict(fusion=dict(discount=False))
