_base_ = ["./ecolaf_deeplabv3plus_deliver.py"]
model = dict(fusion=dict(discount=False))
